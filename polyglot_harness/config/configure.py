"""Turn the options into Settings, once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from polyglot_harness import credentials
from polyglot_harness.config.options import Options, given
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.selection import language_list
from polyglot_harness.models import resolve_model
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Cell, Request
from polyglot_harness.settings import JudgeSettings, ModelSettings, Settings
from polyglot_harness.solving import formats, templates
from polyglot_harness.solving.agents import aider
from polyglot_harness.solving.architect import ARCHITECT, default_editor_format
from polyglot_harness.solving.solver import SolverFactory
from polyglot_harness.userfiles import user_path


def make_request(
    options: Options, prompts: Path, solver: SolverFactory | None, notify: Callable[[str], None]
) -> Request:
    if len(names := options.names or []) > 1:
        raise BadInput(f"A run has one name, but {len(names)} were given: {', '.join(names)}.")
    if not (names or options.cont):
        raise BadInput("Give the run a name, as in: benchmark.py my-run --model MODEL")
    # With a solver named, --cont may start the run, so that a script can simply repeat its command.
    if options.cont and names and not (options.model or options.agent or options.no_aider or options.replay or solver):
        catalog.load_experiment(names[0])
    for command in (options.agent or "", *(options.test_command or ())):
        if credentials.mask(command) != command:
            raise BadInput("A command holds a key, and commands are saved. Put it in single quotes, as '$NAME'.")
    models = list(dict.fromkeys(name.strip() for name in options.model or ()))
    edit_formats = list(dict.fromkeys(name.strip().lower() for name in options.edit_format or ()))
    prompt_files: list[Path | None] = list(dict.fromkeys(options.prompts or ()))
    shared = Settings(
        custom_solver=getattr(solver, "__name__", type(solver).__name__) if solver else None,
        prompts=templates.load_prompts(prompts, None),
        commit_hash=repositories.revision(Path.cwd(), 7, search_parents=True),
    )
    cells = []
    for model, edit_format, path in product(models or [""], edit_formats or [""], prompt_files or [None]):
        varied = ((model.rpartition("/")[2], models), (edit_format, edit_formats), (path and path.stem, prompt_files))
        label = "-".join(str(part) for part, values in varied if len(values) > 1)
        chosen = templates.load_prompts(prompts, path) if path else None
        cells.append(Cell(label, _Choice(options, shared, model, edit_format, chosen).settings))
    return Request(
        name=names[0].strip() if names else None,
        mode="cont" if options.cont else "clean" if options.clean else "new" if options.new else "first",
        cells=cells,
        repeat=options.repeat,
        replay=options.replay,
        exercises_dir=options.exercises_dir,
        selector=options.selector,
        notify=notify,
    )


def judge_settings(options: Options, base: JudgeSettings | None = None) -> JudgeSettings:
    base = base or JudgeSettings()
    commands = dict(base.test_commands)
    for text in options.test_command or ():
        language, _, command = text.partition("=")
        if not (language.strip() and command.strip()):
            raise BadInput(f"--test-command takes LANG=COMMAND, not {text}.")
        commands |= dict.fromkeys(language_list(language), command.strip())
    changes = given(all_tests=options.all_tests or None, test_timeout=options.test_timeout)
    return replace(base, test_commands=commands, **changes)


@dataclass(frozen=True)
class _Choice:
    """The options, with one value for each of those that may be repeated. An empty one was not given."""

    options: Options
    defaults: Settings
    model: str
    edit_format: str
    prompts: dict[str, str] | None

    def settings(self, earlier: Settings | None) -> Settings:
        options, base = self.options, earlier or self.defaults
        model = self._main_model(base)
        suggested = model.edit_format if model and not earlier else None
        changes = given(
            agent=options.agent and options.agent.strip(),
            agent_timeout=options.agent_timeout,
            agent_env=tuple(options.agent_env or ()) or None,
            agent_read=tuple(str(user_path(path).resolve()) for path in options.agent_read or ()) or None,
            aider_path=options.aider_path and str(user_path(options.aider_path).absolute()),
            tries=options.tries,
            prompts=self.prompts,
        )
        settings = replace(
            base,
            model=model,
            edit_format=self.edit_format or suggested or base.edit_format,
            lint=base.lint and not options.no_lint,
            solve=base.solve and not options.no_aider,
            test=base.test and not options.no_unit_tests,
            judge=judge_settings(options, base.judge),
            custom_solver=self.defaults.custom_solver,
            commit_hash=self.defaults.commit_hash,
            **changes,
        )
        settings = self._with_editor(settings)
        self._check(settings)
        if settings.replay and earlier:
            _check_replay(earlier, settings)
        return replace(settings, aider_inputs=aider.aider_inputs(settings) if settings.agent == aider.AIDER else {})

    def _main_model(self, base: Settings) -> ModelSettings | None:
        options = self.options
        if not (model := _named(self.model, base.model)):
            return None
        return resolve_model(
            model,
            options.read_model_settings,
            temperature=options.temperature,
            max_tokens=options.max_tokens,
            reasoning_effort=options.reasoning_effort,
            thinking_tokens=options.thinking_tokens,
            num_ctx=options.num_ctx,
            api_base=options.api_base,
            request_timeout=options.request_timeout,
            input_price=options.input_price,
            output_price=options.output_price,
        )

    def _with_editor(self, settings: Settings) -> Settings:
        options, model = self.options, settings.model
        if settings.edit_format != ARCHITECT or model is None:
            return replace(settings, editor=None, editor_edit_format=None)
        name = options.editor_model or (settings.editor.name if settings.editor else model.editor_model_name)
        editor = model
        if name and name.strip() != model.name:
            # The flags describe the main model. A local server is shared only with a model of the same provider.
            same_provider = _provider(name) == _provider(model.name)
            editor = resolve_model(
                _named(name.strip(), settings.editor) or model,
                options.read_model_settings,
                api_base=options.api_base if same_provider else None,
                request_timeout=options.request_timeout,
            )
        chosen = (options.editor_edit_format or "").strip().lower() or settings.editor_edit_format
        chosen = chosen or model.editor_edit_format or default_editor_format(editor.edit_format)
        return replace(settings, editor=editor, editor_edit_format=chosen)

    def _check(self, settings: Settings) -> None:
        options = self.options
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
        in_grid = len(options.edit_format or ()) > 1
        if (options.editor_model or options.editor_edit_format) and not (settings.editor or in_grid):
            raise BadInput("--editor-model and --editor-edit-format go with --edit-format architect.")
        if settings.aider_path and settings.agent != aider.AIDER:
            raise BadInput("--aider-path goes with --agent aider.")


def _named(name: str, earlier: ModelSettings | None) -> ModelSettings | None:
    return ModelSettings(name=name) if name and not (earlier and earlier.name == name) else earlier


def _provider(model_name: str) -> str:
    return model_name.strip().partition("/")[0] if "/" in model_name else "openai"


def _check_replay(recorded: Settings, settings: Settings) -> None:
    """The record of a replay must describe the model that gave the replies."""
    for name in recorded.differences(settings):
        if name.partition(".")[0] in ("model", "editor") and not name.endswith(".reasoning_tag"):
            raise BadInput(f"--replay cannot change {name}: the recorded replies were given without that change.")
