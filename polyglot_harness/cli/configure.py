"""Split the options into the cells of a grid, and lay each over earlier settings or the defaults."""

import math
import re
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import structs

from polyglot_harness import credentials
from polyglot_harness.cli.options import Options, chosen, flag
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.selection import language_list
from polyglot_harness.exercises.task_file import read_toolchains
from polyglot_harness.exercises.workspace import BUILD, FILES, SHOWN
from polyglot_harness.models.settings_file import full_name, new_model, resolve_model
from polyglot_harness.settings import REFERENCE, Agent, Aider, Chat, Custom, Editing, ModelSettings, NoSolver, Settings
from polyglot_harness.solving import formats
from polyglot_harness.solving.agents import aider, setup
from polyglot_harness.solving.agents.aider import AIDER
from polyglot_harness.solving.agents.presets import PRESETS, preset_name
from polyglot_harness.solving.formats import ARCHITECT, default_editor_format
from polyglot_harness.userfiles import user_path
from polyglot_harness.views.text import tell

# An option reaches the model's settings by having the same name.
_MODEL_OPTIONS = {field.name for field in fields(ModelSettings)} & {field.name for field in fields(Options)}
_MODEL_OPTIONS -= {"edit_format", "editor_edit_format"}  # there they are only what a settings file suggests
_SHARED_WITH_EDITOR = ("temperature", "max_tokens")
_KEPT_FOR_ANOTHER_MODEL = (*_SHARED_WITH_EDITOR, "reasoning_effort", "thinking_tokens", "request_timeout", "streaming")
MAX_RUNS = 1000
_LONGEST_LABEL = 100
_PRICES = ("input_price", "output_price")
# How each option's value reads in the name of a run.
_AXES: dict[str, Any] = {
    "agent": lambda command: command.split()[0].rpartition("/")[2],
    "agent_files": lambda path: Path(path).name,
    "agent_home": lambda path: Path(path).name,
    "model": lambda name: name.rpartition("/")[2],
    "edit_format": str,
    "prompts": lambda path: path.stem,
    "api_base": lambda url: re.split("[/?]", url.partition("//")[2])[0].rpartition("@")[2],
    "temperature": "t{:g}".format,
    "reasoning_effort": str,
    "thinking_tokens": "think{}".format,
    "max_tokens": "max{}".format,
}
_FOR_AN_AGENT = ("gateway", "agent_workspace", "agent_files", "agent_home", "repo_setup")
_FOR_THE_CHAT = ("edit_format", "no_lint")
_FOR_A_CALL = (
    *("api_base", "temperature", "max_tokens", "reasoning_effort", "thinking_tokens", "num_ctx"),
    *("read_model_settings", "request_timeout"),
)


def grid_cells(options: Options) -> dict[str, Options]:
    """Each combination, under a label made of the values that set it apart."""
    axes = {name: values for name in _AXES if len(values := options.values(name)) > 1}
    if math.prod(map(len, axes.values())) * (options.repeat or 1) > MAX_RUNS:
        raise BadInput(f"The grid has more than {MAX_RUNS} runs.")
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    labels = ["-".join(_AXES[name](value) for name, value in choice.items()) for choice in choices]
    labels = [re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-")[-_LONGEST_LABEL:] for label in labels]
    if len({label.lower() for label in labels}) < len(labels):
        labels = [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    narrowed: list[dict[str, Any]] = [{name: [value] for name, value in choice.items()} for choice in choices]
    for name in _PRICES:
        for choice, price in zip(narrowed, _prices(options, name, choices), strict=True):
            choice[name] = price
    return {label: replace(options, **choice) for label, choice in zip(labels, narrowed, strict=True)}


def _prices(options: Options, name: str, choices: list[dict[str, Any]]) -> list[float | None]:
    """Each cell's price: the one for all, or the one that was given for its model."""
    prices, models = getattr(options, name), [model.strip() for model in options.model or ()]
    if len(options.values(name)) < 2:
        return [options.value(name)] * len(choices)
    if not len(prices) == len(models) == len(set(models)):
        raise BadInput(f"Give {flag(name)} once, or once for each --model, in the models' order.")
    return [prices[models.index(choice["model"])] for choice in choices]


def configure(options: Options, base: Settings, custom: str | None = None) -> Settings:
    """`options` is one cell of the grid, so each repeatable option has at most one value."""
    for command in (*options.values("agent"), *(options.test_command or ())):
        if credentials.mask(command) != command:
            raise BadInput("A command holds a key, and commands are saved. Put it in single quotes, as '$NAME'.")
    author = _author(options, base, custom)
    solver = structs.replace(base.solver, author=author) if base.rejudge else author
    settings = replace(with_rules(options, base), solver=solver)
    check_agent_options(options, settings)
    if settings.aider and settings.leaderboard and not settings.rejudge:
        return aider.for_leaderboard(settings, settings.aider)
    return settings


def _author(options: Options, base: Settings, custom: str | None) -> Chat | Agent | Custom | NoSolver:
    if options.no_aider or not (base.solves or options.asks_for_edits or custom):
        return NoSolver()
    model = _main_model(options, base.model)
    if custom := base.author.name if base.rejudge and isinstance(base.author, Custom) else custom:
        return Custom(custom, model)
    agent = configure_agent(options, base.agent, model)
    if agent and agent.command != AIDER:
        return agent
    if model is None:
        raise BadInput("Name a model with --model, such as openai/gpt-5.4, or reference for a self-check.")
    if agent is None:
        return Chat(model, _editing(options, model, base), base.replay)
    old = base.aider or Aider()
    path = options.aider_path and str(user_path(options.aider_path).absolute())
    new = replace(old, aider_path=path or old.aider_path, leaderboard=chosen(options.leaderboard, old.leaderboard))
    if new.leaderboard and not (base.model and base.model.name == model.name):
        model = aider.with_aiders_defaults(model, options.editor_model, new)
    new = replace(new, editing=_editing(options, model, base))
    new = new if base.rejudge else replace(new, aider_inputs=aider.aider_inputs(new, model))
    return structs.replace(agent, model=model, aider=new)


def _editing(options: Options, model: ModelSettings, base: Settings) -> Editing:
    old = base.editing or Editing()
    suggested = None if base.editing and base.model and base.model.name == model.name else model.edit_format
    edit_format = options.value("edit_format") or suggested or old.edit_format
    _require_known(edit_format, [*formats.FORMATS, ARCHITECT])
    editing = Editing(edit_format=edit_format, lint=old.lint if options.no_lint is None else not options.no_lint)
    if edit_format != ARCHITECT:
        return editing
    editor = _editor(options, model, base)
    editor_format = (options.editor_edit_format or "").strip().lower() or old.editor_edit_format
    editor_format = editor_format or model.editor_edit_format or default_editor_format(editor.edit_format)
    _require_known(editor_format, [*formats.FORMATS])
    return replace(editing, editor=editor, editor_edit_format=editor_format)


def with_rules(options: Options, base: Settings) -> Settings:
    """The settings that decide a verdict, whoever the solver is."""
    fair = chosen(options.fair, base.fair and not options.leaderboard)
    all_tests = chosen(options.all_tests, base.judge.all_tests if fair == base.fair else fair)
    if fair and not all_tests:
        raise BadInput("--no-all-tests goes with --no-fair.")
    commands = dict(base.judge.test_commands)
    for text in options.test_command or ():
        language, _, command = text.partition("=")
        if not (language.strip() and command.strip()):
            raise BadInput(f"--test-command takes LANG=COMMAND, not {text}.")
        commands |= dict.fromkeys(language_list(language), command.strip())
    declared = base.judge.toolchains | (read_toolchains(user_path(options.toolchain)) if options.toolchain else {})
    timeout = chosen(options.test_timeout, base.judge.test_timeout)
    judge = replace(base.judge, all_tests=all_tests, test_timeout=timeout, test_commands=commands, toolchains=declared)
    test = base.test if options.no_unit_tests is None else not options.no_unit_tests
    return replace(base, tries=chosen(options.tries, base.tries), fair=fair, test=test, judge=judge)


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
    keys = [key for key in kept if getattr(earlier, key) != getattr(new_model(earlier.name), key)]
    return replace(new_model(name), **{key: getattr(earlier, key) for key in keys})


def _editor(options: Options, model: ModelSettings, base: Settings) -> ModelSettings:
    editor = base.editor
    # An editor that was the main model follows it when --against names another.
    stays = editor and base.model and (editor.name != base.model.name or model.name == base.model.name)
    name = (options.editor_model or (editor.name if editor and stays else model.editor_model_name) or "").strip()
    name = name if editor and editor.name == name else full_name(name)
    if name in ("", model.name):
        return model
    earlier = base.model if editor and editor.name == name else None
    # Only where the option is new: a continued run's editor stays as it was, and its own settings file wins.
    shared = {
        key: getattr(model, key)
        for key in _SHARED_WITH_EDITOR
        if options.value(key) is not None and not (earlier and getattr(earlier, key) == getattr(model, key))
    }
    if not (editor and earlier):  # a baseline's options reach a new editor, as if they were given again
        editor = _asked_like(None if model.settings_file else base.model, name, _SHARED_WITH_EDITOR)
    return resolve_model(
        replace(editor, **shared),
        options.read_model_settings,
        # A local server is shared only with a model of the same provider.
        api_base=options.value("api_base") if _provider(name) == _provider(model.name) else None,
        request_timeout=options.request_timeout,
        streaming=options.streaming,
    )


def _require_known(edit_format: str, known: list[str]) -> None:
    if edit_format not in known:
        hint = did_you_mean(edit_format, known) or f" There are: {', '.join(known)}."
        raise BadInput(f"There is no edit format {edit_format}.{hint}")


def _provider(model_name: str) -> str:
    return model_name.partition("/")[0] if "/" in model_name else "openai"


def configure_agent(options: Options, earlier: Agent | None, model: ModelSettings | None) -> Agent | None:
    """None for a chat. The reference model, or an edit format that no agent but aider has, asks for one."""
    command = options.value("agent")
    if not command:
        for_chat = options.value("model") == REFERENCE or (options.edit_format and earlier and not earlier.aider)
        if options.no_agent or earlier is None or (for_chat and options.against):
            return None
        command = earlier.command
    command = command.lower() if command.lower() in (*PRESETS, AIDER) else command
    if options.prompts and chosen(options.leaderboard, bool(earlier and earlier.aider and earlier.aider.leaderboard)):
        raise BadInput("--leaderboard uses the checkout's own prompts, so it cannot go with --prompts.")
    usual = Agent(command, gateway=True, workspace=FILES if command == AIDER else BUILD)
    old = earlier or usual
    # Another agent takes over the earlier one's choices, but not what was only the default then, or only aider's.
    rules = usual if command != old.command and (old.earlier_rules or old.aider or command == AIDER) else old
    return Agent(
        command,
        model if command == AIDER or rules.earlier_rules else model and _as_the_agent_samples(model, options, earlier),
        gateway=chosen(options.gateway, rules.gateway),
        workspace=(options.value("agent_workspace") or rules.workspace).lower(),
        timeout=chosen(options.agent_timeout, old.timeout),
        env=tuple(options.agent_env or old.env),
        read=tuple(str(user_path(path).resolve()) for path in options.agent_read or ()) or old.read,
        earlier_rules=rules.earlier_rules,
        setup=_setup(options, old),
        repo_setup=chosen(options.repo_setup, old.repo_setup),
    )


def _as_the_agent_samples(model: ModelSettings, options: Options, earlier: Agent | None) -> ModelSettings:
    """A temperature of 0 is only the chat's default. An agent gets one if the user asks for it."""
    before = earlier.model if earlier and not (earlier.aider or earlier.earlier_rules) else None
    if model.temperature != 0 or options.values("temperature") or (before and before.temperature == 0):
        return model
    from_file = resolve_model(replace(model, temperature=None), options.read_model_settings)
    return replace(model, temperature=from_file.temperature)


def _setup(options: Options, old: Agent) -> dict[str, str]:
    """Each option replaces its half of an earlier set-up."""
    texts = dict(old.setup)
    for name, prefix in (("agent_files", setup.FILES_PREFIX), ("agent_home", setup.HOME_PREFIX)):
        if (folder := options.value(name)) is not None:
            found = {} if folder == Path("none") else setup.read_folder(user_path(folder), flag(name), tell)
            texts = {path: text for path, text in texts.items() if not path.startswith(prefix)}
            texts |= {prefix + path: text for path, text in found.items()}
    return texts


def check_agent_options(options: Options, settings: Settings) -> None:
    agent, workspace = settings.agent, options.value("agent_workspace")
    if workspace and workspace.lower() not in SHOWN:
        raise BadInput(f"--agent-workspace takes {', '.join(SHOWN)}, not {workspace}.{did_you_mean(workspace, SHOWN)}")
    if agent is None and (flags := _given(options, _FOR_AN_AGENT)):
        raise BadInput(f"{flags} goes with --agent.")
    if agent and agent.aider and (agent.workspace != FILES or agent.setup):
        raise BadInput(
            "aider sees only the files to edit, so --agent-workspace and a set-up go with an agent other than aider."
        )
    has_model = agent and agent.model and agent.model.name != REFERENCE
    if agent and not has_model and (options.gateway or preset_name(agent) or (agent.gateway and agent.model)):
        raise BadInput("Name the model that the agent's calls go to, with --model.")
    if not settings.aider and (options.leaderboard or options.aider_path):
        raise BadInput(f"{'--leaderboard' if options.leaderboard else '--aider-path'} goes with --agent aider.")


def agent_warnings(options: Options, settings: Settings) -> Iterator[str]:
    if not settings.agent or settings.aider or settings.rejudge:
        return
    if flags := _given(options, _FOR_THE_CHAT):
        yield f"An agent edits in its own way, so these have no effect: {flags}."
    if not settings.agent.gateway and (flags := _given(options, _FOR_A_CALL)):
        yield f"Under --no-gateway the command makes its own calls, so these do not reach it: {flags}."
    if not settings.model and (flags := _given(options, (*_PRICES, *_FOR_A_CALL * settings.agent.gateway))):
        yield f"These belong to a model, so they have no effect without --model: {flags}."


def _given(options: Options, names: tuple[str, ...]) -> str:
    given = (name for name in names if options.values(name) and options.value(name) is not False)
    return ", ".join(map(flag, given))
