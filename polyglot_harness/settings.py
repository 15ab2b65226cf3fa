"""All that can change a score."""

import hashlib
import json
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

import msgspec

REFERENCE = "reference"
AGENT_TIMEOUT = 1800.0
_GROUPS = {"solver", "author", "aider", "editing"}  # no option has these names, so a setting's dotted name omits them
_UNSCORED = {"agent_env", "agent_read"}  # a Struct has no compare=False


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Holds no credential. A field with compare=False cannot change a score, so --cont may change it."""

    name: str
    temperature: float | None = 0.0  # None sends none
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    thinking_tokens: int | None = None
    num_ctx: int | None = None
    extra_params: dict[str, Any] = field(default_factory=dict)
    reasoning_tag: str | None = None
    use_system_prompt: bool = True
    system_prompt_prefix: str | None = None
    examples_as_sys_msg: bool = False
    reminder: Literal["user", "sys"] = "user"
    lazy: bool = False
    overeager: bool = False
    cache_control: bool = False
    # What the settings file suggests; Settings holds what is in force.
    edit_format: str | None = field(default=None, compare=False)
    editor_model_name: str | None = field(default=None, compare=False)
    editor_edit_format: str | None = field(default=None, compare=False)
    settings_file: str | None = field(default=None, compare=False)
    api_base: str | None = field(default=None, compare=False)
    streaming: bool = field(default=True, compare=False)
    request_timeout: float = field(default=600.0, compare=False)
    input_price: float | None = field(default=None, compare=False)  # dollars per million tokens
    output_price: float | None = field(default=None, compare=False)

    def cost_at_given_prices(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6


@dataclass(frozen=True, kw_only=True)
class DeclaredToolchain:
    """One table of a toolchain.toml: shell commands, and where the test command leaves its report."""

    test: str
    report: str = ""  # a pattern for its files; if empty, the command prints it
    build: str = ""
    prepare: str = ""
    prepare_with: tuple[str, ...] = ()  # patterns for the files that `prepare` needs
    version: str = ""
    install: str = ""  # offline, in each copy of the task
    env: dict[str, str] = field(default_factory=dict, hash=False)
    ignore: tuple[str, ...] = ()  # the names of tests that count neither way


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    all_tests: bool = False
    test_timeout: float = 180.0
    test_commands: dict[str, str] = field(default_factory=dict)  # shell commands by language
    toolchains: dict[str, DeclaredToolchain] = field(default_factory=dict)  # by language


@dataclass(frozen=True, kw_only=True)
class Editing:
    """How a model is asked to edit, by our own chat or by aider."""

    edit_format: str = "whole"
    editor: ModelSettings | None = None  # of an architect
    editor_edit_format: str | None = None
    lint: bool = True


@dataclass(frozen=True, kw_only=True)
class Aider:
    editing: Editing = Editing()
    aider_path: str | None = None
    leaderboard: bool = False  # aider is set up and instructed as its own harness does it
    aider_inputs: dict[str, str] = field(default_factory=dict)  # its checkout's revision, and its settings' digest


class _Solver(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    """What changes the files. Each field is stored, and named in messages, under the name of its option."""


class Chat(_Solver, frozen=True):
    model: ModelSettings
    editing: Editing = Editing()
    replay: str | None = None  # the path of the run whose replies are used


class Agent(_Solver, frozen=True):
    command: str = msgspec.field(name="agent")  # a shell command, a preset, or "aider"
    model: ModelSettings | None = None
    gateway: bool = False  # it has no key and no network, and its calls go through the harness to `model`
    workspace: str = msgspec.field(name="agent_workspace", default="files")  # or "build", or "tests"
    earlier_rules: bool = False  # as in formats 1 and 2: every call is translated, less the agent's own options
    timeout: float = msgspec.field(name="agent_timeout", default=AGENT_TIMEOUT)
    env: tuple[str, ...] = msgspec.field(name="agent_env", default=())  # names of further variables to pass on
    read: tuple[str, ...] = msgspec.field(name="agent_read", default=())  # further paths that it may read
    setup: dict[str, str] = {}  # the files of --agent-files and --agent-home, as solving/agents/setup.py words them
    repo_setup: bool = True  # whether it gets the task's own instruction files, skills and settings
    aider: Aider | None = None


class Custom(_Solver, frozen=True):
    """A solver given through the Python API."""

    name: str = msgspec.field(name="custom_solver")
    model: ModelSettings | None = None


class NoSolver(_Solver, frozen=True, tag="none"):
    """The stubs are judged."""


class Stored(_Solver, frozen=True):
    """The files that another run stored are judged again."""

    run: str = msgspec.field(name="rejudge")  # its path
    author: Chat | Agent | Custom | NoSolver


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds no credential. A field with compare=False cannot change a score, so --cont may change it."""

    solver: Chat | Agent | Custom | NoSolver | Stored = field(default_factory=NoSolver)
    tries: int = 2
    fair: bool = True  # False gives the rules of the published benchmark
    test: bool = True
    judge: JudgeSettings = field(default_factory=lambda: JudgeSettings(all_tests=True))
    prompts: dict[str, str] = field(default_factory=dict)
    prompts_file: str | None = field(default=None, compare=False)  # as --prompts gave it
    commit_hash: str | None = field(default=None, compare=False)

    @property
    def author(self) -> Chat | Agent | Custom | NoSolver:
        """The solver that makes the edits, or that made the stored ones. Records describe it."""
        return self.solver.author if isinstance(self.solver, Stored) else self.solver

    @property
    def solves(self) -> bool:
        return not isinstance(self.author, NoSolver)

    @property
    def model(self) -> ModelSettings | None:
        return None if isinstance(self.author, NoSolver) else self.author.model

    @property
    def agent(self) -> Agent | None:
        return self.author if isinstance(self.author, Agent) else None

    @property
    def aider(self) -> Aider | None:
        return self.agent.aider if self.agent else None

    @property
    def editing(self) -> Editing | None:
        asker = self.author if isinstance(self.author, Chat) else self.aider
        return asker.editing if asker else None

    @property
    def editor(self) -> ModelSettings | None:
        return self.editing.editor if self.editing else None

    @property
    def leaderboard(self) -> bool:
        return bool(self.aider and self.aider.leaderboard)

    @property
    def replay(self) -> str | None:
        return self.solver.replay if isinstance(self.solver, Chat) else None

    @property
    def rejudge(self) -> str | None:
        return self.solver.run if isinstance(self.solver, Stored) else None

    @property
    def solver_name(self) -> str:
        """What results give as their `model`."""
        if isinstance(self.author, Custom):
            return self.author.name
        return self.model.name if self.model else "agent" if self.agent else "none"

    @property
    def address(self) -> str | None:
        return self.model.api_base if self.model else None

    @property
    def is_reference(self) -> bool:
        """Whether every edit is the exercise's own reference solution."""
        names = {model.name for model in (self.model, self.editor) if model}
        return isinstance(self.author, Chat) and not self.replay and names == {REFERENCE}

    @property
    def called_models(self) -> list[ModelSettings]:
        """The models that the harness itself pays for."""
        match self.solver:
            case Chat(replay=None) | Agent(gateway=True):
                return [model for model in (self.model, self.editor) if model and model.name != REFERENCE]
        return []

    @property
    def runs_untrusted_code(self) -> bool:
        return self.solves and not self.is_reference and (self.test or bool(self.agent))

    @property
    def prompts_digest(self) -> str:
        return hashlib.sha256(json.dumps(self.prompts, sort_keys=True).encode()).hexdigest()[:12]

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        """Both values of each scored setting that differs, by dotted name: `model.temperature`, `prompts.NAME`."""
        ours, theirs = _scored(self), _scored(other)
        # A template that one side lacks is newer than its run, and was not changed by anybody.
        newer = {f"prompts.{name}" for name in self.prompts.keys() ^ other.prompts.keys()}
        pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs if name not in newer}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


PUBLISHED_RULES = Settings(fair=False, judge=JudgeSettings(all_tests=False))  # those of a run by aider's harness


def _scored(value: Any, name: str = "") -> dict[str, Any]:
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
    elif isinstance(value, msgspec.Struct):
        named = {f.encode_name: getattr(value, f.name) for f in msgspec.structs.fields(value)}
        value = {key: item for key, item in named.items() if key not in _UNSCORED}
    if not isinstance(value, dict):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= _scored(item, f"{name}.{key}" if name else "" if item and key in _GROUPS else key)
    return flat
