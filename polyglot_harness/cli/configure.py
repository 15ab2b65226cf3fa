"""Lay the options over earlier settings, or over the defaults."""

from dataclasses import fields, replace

from polyglot_harness import credentials
from polyglot_harness.cli.agents import with_agent
from polyglot_harness.cli.options import Options, given
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.declarations import read_toolchains
from polyglot_harness.exercises.selection import language_list
from polyglot_harness.models import full_name, new_model, resolve_model
from polyglot_harness.settings import JudgeSettings, ModelSettings, Settings
from polyglot_harness.solving import formats
from polyglot_harness.solving.agents import aider
from polyglot_harness.solving.architect import ARCHITECT, default_editor_format
from polyglot_harness.userfiles import user_path

# An option reaches the model's settings by having the same name.
_MODEL_OPTIONS = {field.name for field in fields(ModelSettings)} & {field.name for field in fields(Options)}
_MODEL_OPTIONS -= {"edit_format", "editor_edit_format"}  # there they are only what a settings file suggests
_SHARED_WITH_EDITOR = ("temperature", "max_tokens")
_KEPT_FOR_ANOTHER_MODEL = (*_SHARED_WITH_EDITOR, "reasoning_effort", "thinking_tokens", "request_timeout", "streaming")


def configure(options: Options, base: Settings) -> Settings:
    """`options` is one cell of the grid, so each repeatable option has at most one value."""
    for command in (options.agent or "", *(options.test_command or ())):
        if credentials.mask(command) != command:
            raise BadInput("A command holds a key, and commands are saved. Put it in single quotes, as '$NAME'.")
    model = _main_model(options, base.model)
    is_new = model and not (base.model and base.model.name == model.name)
    changes = given(
        agent_timeout=options.agent_timeout,
        agent_env=tuple(options.agent_env or ()) or None,
        agent_read=tuple(str(user_path(path).resolve()) for path in options.agent_read or ()) or None,
        aider_path=options.aider_path and str(user_path(options.aider_path).absolute()),
        tries=options.tries,
    )
    settings = replace(
        base,
        model=model,
        leaderboard=base.leaderboard or options.leaderboard,
        lint=base.lint and not options.no_lint,
        fair=base.fair or options.fair,
        solve=base.solve and not options.no_aider,
        test=base.test and not options.no_unit_tests,
        judge=judge_settings(options, base.judge),
        **changes,
    )
    settings = with_agent(options, settings)
    settings = _for_leaderboard(options, settings, base) if settings.leaderboard and not settings.rejudge else settings
    if not settings.gateway:
        suggested = settings.model.edit_format if settings.model and is_new else None
        settings = replace(settings, edit_format=options.value("edit_format") or suggested or base.edit_format)
    settings = _with_editor(options, settings, base)
    _check(settings)
    if settings.agent != aider.AIDER or settings.rejudge:
        return settings
    return replace(settings, aider_inputs=aider.aider_inputs(settings))


def _for_leaderboard(options: Options, settings: Settings, base: Settings) -> Settings:
    if settings.agent != aider.AIDER:
        raise BadInput("--leaderboard goes with --agent aider.")
    if options.prompts:
        raise BadInput("--leaderboard uses the checkout's own prompts, so it cannot go with --prompts.")
    settings, model = aider.for_leaderboard(settings), settings.model
    if not model or (base.model and base.model.name == model.name):
        return settings
    return replace(settings, model=aider.with_aiders_defaults(model, options.editor_model, settings))


def judge_settings(options: Options, base: JudgeSettings | None = None) -> JudgeSettings:
    base = base or JudgeSettings()
    commands = dict(base.test_commands)
    for text in options.test_command or ():
        language, _, command = text.partition("=")
        if not (language.strip() and command.strip()):
            raise BadInput(f"--test-command takes LANG=COMMAND, not {text}.")
        commands |= dict.fromkeys(language_list(language), command.strip())
    changes = given(all_tests=options.all_tests or options.fair or None, test_timeout=options.test_timeout)
    toolchains = base.toolchains | (read_toolchains(user_path(options.toolchain)) if options.toolchain else {})
    return replace(base, test_commands=commands, toolchains=toolchains, **changes)


def _main_model(options: Options, earlier: ModelSettings | None) -> ModelSettings | None:
    model, name = earlier, options.value("model")
    if name and not (earlier and earlier.name in (name, full_name(name))):
        model = _asked_like(earlier, name, _KEPT_FOR_ANOTHER_MODEL)
    flags = {name: options.value(name) for name in sorted(_MODEL_OPTIONS)}
    return model and resolve_model(model, options.read_model_settings, **flags)


def _asked_like(earlier: ModelSettings | None, name: str, kept: tuple[str, ...]) -> ModelSettings:
    """A new model with these choices of an earlier one, and with its server if they have one provider."""
    if earlier is None:
        return new_model(name)
    kept += ("api_base", "num_ctx") if _provider(earlier.name) == _provider(full_name(name)) else ()
    chosen = [key for key in kept if getattr(earlier, key) != getattr(new_model(earlier.name), key)]
    return replace(new_model(name), **{key: getattr(earlier, key) for key in chosen})


def _with_editor(options: Options, settings: Settings, base: Settings) -> Settings:
    model, editor = settings.model, settings.editor
    if settings.edit_format != ARCHITECT or model is None:
        return replace(settings, editor=None, editor_edit_format=None)
    # An editor that was the main model follows it when --against names another.
    stays = editor and base.model and (editor.name != base.model.name or model.name == base.model.name)
    name = (options.editor_model or (editor.name if editor and stays else model.editor_model_name) or "").strip()
    name = name if editor and editor.name == name else full_name(name)
    if name in ("", model.name):
        editor = model
    else:
        earlier = base.model if editor and editor.name == name else None
        # Only where the option is new: a continued run's editor stays as it was, and its own settings file wins.
        shared = {
            key: getattr(model, key)
            for key in _SHARED_WITH_EDITOR
            if options.value(key) is not None and not (earlier and getattr(earlier, key) == getattr(model, key))
        }
        if not (editor and earlier):  # a baseline's options reach a new editor, as if they were given again
            editor = _asked_like(None if model.settings_file else base.model, name, _SHARED_WITH_EDITOR)
        editor = resolve_model(
            replace(editor, **shared),
            options.read_model_settings,
            # A local server is shared only with a model of the same provider.
            api_base=options.value("api_base") if _provider(name) == _provider(model.name) else None,
            request_timeout=options.request_timeout,
            streaming=options.streaming,
        )
    chosen = (options.editor_edit_format or "").strip().lower() or settings.editor_edit_format
    chosen = chosen or model.editor_edit_format or default_editor_format(editor.edit_format)
    return replace(settings, editor=editor, editor_edit_format=chosen)


def _check(settings: Settings) -> None:
    needs_model = settings.agent in (None, aider.AIDER) and settings.solve and not settings.custom_solver
    if needs_model and settings.model is None:
        raise BadInput("Name a model with --model, such as gpt-4o, or reference for a self-check.")
    for name, known in (
        (settings.edit_format, [*formats.FORMATS, ARCHITECT]),
        (settings.editor_edit_format, [*formats.FORMATS]),
    ):
        if name and name not in known:
            hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
            raise BadInput(f"There is no edit format {name}.{hint}")
    if settings.aider_path and settings.agent != aider.AIDER:
        raise BadInput("--aider-path goes with --agent aider.")


def _provider(model_name: str) -> str:
    return model_name.partition("/")[0] if "/" in model_name else "openai"
