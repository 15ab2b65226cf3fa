"""All that can change a score."""

import hashlib
import json
import shlex
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

REFERENCE = "reference"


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
    report: str = ""  # a pattern for files of JUnit XML or TAP; if empty, the command prints TAP
    build: str = ""
    prepare: str = ""
    prepare_with: tuple[str, ...] = ()  # patterns for the files that `prepare` needs
    version: str = ""


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    all_tests: bool = False
    test_timeout: float = 180.0
    test_commands: dict[str, str] = field(default_factory=dict)  # shell commands by language
    toolchains: dict[str, DeclaredToolchain] = field(default_factory=dict)  # by language


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds no credential. A field with compare=False cannot change a score, so --cont may change it."""

    model: ModelSettings | None = None
    edit_format: str = "whole"
    editor: ModelSettings | None = None
    editor_edit_format: str | None = None
    agent: str | None = None  # a shell command, a preset's name, or "aider"
    gateway: bool = False  # the agent's calls go through the harness to `model`
    agent_workspace: str = "files"  # or "build", or "tests"
    agent_timeout: float = 1800.0
    aider_path: str | None = None
    leaderboard: bool = False  # aider is set up and instructed as its own harness does it
    aider_inputs: dict[str, str] = field(default_factory=dict)  # its checkout's revision, and its settings' digest
    agent_env: tuple[str, ...] = field(default=(), compare=False)  # names of further variables to pass on
    agent_read: tuple[str, ...] = field(default=(), compare=False)  # further paths that it may read
    custom_solver: str | None = None  # the name of a solver given through the Python API
    replay: str | None = None  # the path of the run whose replies are used
    rejudge: str | None = None  # the path of the run whose stored files are judged
    tries: int = 2
    lint: bool = True
    fair: bool = False
    solve: bool = True
    test: bool = True
    judge: JudgeSettings = field(default_factory=JudgeSettings)
    prompts: dict[str, str] = field(default_factory=dict)
    commit_hash: str | None = field(default=None, compare=False)

    @property
    def solver_name(self) -> str:
        """What results give as their `model`."""
        if not self.solve:
            return "none"
        return self.custom_solver or (self.model.name if self.model else "agent")

    @property
    def address(self) -> str | None:
        return self.model.api_base if self.model else None

    @property
    def is_reference(self) -> bool:
        """Whether every edit is the exercise's own reference solution."""
        return self._chats and {model.name for model in (self.model, self.editor) if model} == {REFERENCE}

    @property
    def called_models(self) -> list[ModelSettings]:
        """The models that the harness itself pays for."""
        calls = (self._chats or (self.solve and self.gateway)) and not self.rejudge
        models = (self.model, self.editor) if calls else ()
        return [model for model in models if model and model.name != REFERENCE]

    @property
    def _chats(self) -> bool:
        return self.solve and not (self.agent or self.custom_solver or self.replay)

    @property
    def runs_untrusted_code(self) -> bool:
        return self.solve and not self.is_reference and (self.test or bool(self.agent))

    @property
    def command(self) -> str:
        """The heart of the command line. The real one is not kept, as it may hold a key."""
        if self.leaderboard and self.model:  # there, it is what a user of aider would type
            editor = ["--editor-model", self.editor.name] if self.editor else []
            chosen = ["--edit-format", self.edit_format] if self.edit_format != self.model.edit_format else []
            return shlex.join(["aider", "--model", self.model.name, *chosen, *editor])
        words = ["polyglot-harness"]
        if self.agent:
            words += ["--agent", self.agent]
        if self.gateway:
            words += ["--gateway"]
        if self.gateway or self.agent_workspace != Settings.agent_workspace:
            words += ["--agent-workspace", self.agent_workspace]
        if self.model:
            words += ["--model", self.model.name]
        if self.model and not self.gateway:
            words += ["--edit-format", self.edit_format]
        if self.editor:
            words += ["--editor-model", self.editor.name]
        return shlex.join(words if self.solve else [words[0], "--no-aider"])

    @property
    def fingerprint(self) -> str:
        return _digest(_scored(self))

    @property
    def prompts_digest(self) -> str:
        return _digest(self.prompts)

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        """Both values of each scored setting that differs, by dotted name: `model.temperature`, `prompts.NAME`."""
        ours, theirs = _scored(self), _scored(other)
        # A template that one side lacks is newer than its run, and was not changed by anybody.
        newer = {f"prompts.{name}" for name in self.prompts.keys() ^ other.prompts.keys()}
        pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs if name not in newer}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _scored(value: Any, name: str = "") -> dict[str, Any]:
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
    if not isinstance(value, dict):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= _scored(item, f"{name}.{key}" if name else key)
    return flat


def _digest(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
