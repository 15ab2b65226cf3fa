"""What happened in an exercise, and its form in .aider.results.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal, Protocol, Self

import msgspec

FORMAT_VERSION = 3
CHARACTERS_PER_TOKEN = 4  # for estimates

Files = Mapping[str, str]
"""File contents by path, relative to the exercise."""
Change = Mapping[str, str | None]
"""Files laid over a task's own. None stands for a file that is deleted."""


class Failure(StrEnum):
    """Why a try failed. The first three come from the solver, the rest from the judge."""

    NO_EDIT = "no_edit"
    MALFORMED = "malformed"
    CONTEXT_EXHAUSTED = "context_exhausted"
    DID_NOT_COMPILE = "did_not_compile"
    TESTS_FAILED = "tests_failed"
    TIMED_OUT = "timed_out"


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a solver spent and how it behaved. Every field adds up, and is a key of the result file."""

    cost: float = 0.0
    unpriced_calls: int = 0  # calls whose cost is unknown, so missing from `cost`
    estimated_calls: int = 0  # streams that ended with no token counts, so that their tokens and cost are estimates
    discarded_cost: float = 0.0  # paid before an interruption, for replies that could not be used again
    reused_calls: int = 0  # answered with the baseline's reply
    reused_cost: float = 0.0  # the part of `cost` that an earlier run paid
    prompt_tokens: int = 0  # includes cached_tokens
    cached_tokens: int = 0
    completion_tokens: int = 0  # includes reasoning_tokens
    reasoning_tokens: int = 0
    duration: float = 0.0  # seconds in the solver, less queue_seconds
    model_seconds: float = 0.0  # in calls that were answered
    streamed_calls: int = 0  # of those that were answered
    first_token_seconds: float = 0.0  # in those calls, before the first token
    retry_seconds: float = 0.0  # in failed calls and the waits after them
    queue_seconds: float = 0.0  # waiting for one of the --threads
    provider_errors: int = 0
    num_error_outputs: int = 0
    num_user_asks: int = 0
    num_exhausted_context_windows: int = 0
    num_malformed_responses: int = 0
    lazy_comments: int = 0
    replay_mismatches: int = 0
    agent_calls: int = 0  # that the model answered through the gateway
    translated_calls: int = 0  # of those, into another protocol
    tool_calls: int = 0  # in those answers
    agent_test_runs: int = 0  # tool calls that ran a test command
    agent_crashes: int = 0  # tries that were judged although the agent exited with a failing status
    chat_hashes: tuple[tuple[str, str], ...] = ()

    @property
    def paid(self) -> float:
        """What this run itself was charged."""
        return self.cost - self.reused_cost + self.discarded_cost

    def __add__(self, other: Self) -> Self:
        return type(self)(**{f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)})


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so perhaps not valid JSON


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # the call that a message with the role "tool" answers


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str = ""  # where the provider gives it apart from the text
    exhausted: bool = False  # the request overflowed the context, or the reply was cut at the token limit
    tool_calls: tuple[ToolCall, ...] = ()
    malformed: bool = False  # the server could not parse a tool call that the model wrote


class Model(Protocol):
    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        """`parameters`, such as `tools`, are worded as in OpenAI's chat API."""


@dataclass(frozen=True)
class Turn:
    """What a solver made of one message."""

    files: Change
    failure: Failure | None = None  # set when its last reply was malformed or cut off


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What the judge made of one set of files."""

    failure: Failure | None
    output: str = ""  # cleaned and cut, as the model reads it
    tests_passed: int = 0
    tests_failed: int = 0
    tests_skipped: int = 0
    failed_tests: tuple[str, ...] = ()  # their names
    seconds: float = 0.0
    rejudged: bool = False  # the machine was in trouble during a first judging, which was set aside

    @property
    def passed(self) -> bool:
        return self.failure is None


@dataclass(frozen=True, kw_only=True)
class Check:
    """What --verify found in one exercise."""

    id: str
    fault: str | None = None  # why its reference does not pass
    stub_passes: bool = False
    flaky: str | None = None  # how repeats of its reference differed
    unshown_names: tuple[str, ...] = ()  # what its tests use, and no text that the model sees has
    untested_parts: tuple[str, ...] = ()  # of a repository's fix: those without which the tests still pass
    skipped_by_default: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Try:
    """One try, as the result file holds it."""

    passed: bool
    failure: Failure | None = None  # the earliest cause, whether the solver's or the judge's
    verdict: Failure | None = None  # the judge's own; format 1 did not keep it
    edited: bool = True
    tests_passed: int = 0
    tests_failed: int = 0
    tests_skipped: int = 0
    failed_tests: tuple[str, ...] = ()
    test_seconds: float = 0.0
    rejudged: bool = False


@dataclass(frozen=True)
class LeftOut:
    """An exercise that is neither bought nor scored, because no verdict on it would say anything of the solver."""

    id: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """One exercise. The names are the keys of aider's harness, and the defaults fill in what its files lack."""

    language: str
    testcase: str
    format_version: int = 0  # 0 marks a file written by aider's harness
    testdir: str = ""
    model: str | None = None
    edit_format: str | None = None
    editor_model: str | None = None
    editor_edit_format: str | None = None
    reasoning_effort: str | None = None
    thinking_tokens: int | str | None = None
    commit_hash: str | None = None
    tests_outcomes: tuple[bool, ...] = ()
    tries: tuple[Try, ...] = ()
    test_seconds: float = 0.0
    test_timeouts: int = 0
    syntax_errors: int = 0
    indentation_errors: int = 0
    details: dict[str, Any] = field(default_factory=dict)  # the solver's own facts, such as the parameters sent
    exception: str | None = None
    transient: bool = False  # whether the cause of the exception may pass by itself, as an outage does
    ran_out: bool = False  # a replay or a rejudging had not passed when the recorded replies or tries ended
    usage: Usage = Usage()
    unrecorded: tuple[str, ...] = ()  # token counts that an early run by aider's harness lacks: unknown, not 0

    @property
    def id(self) -> str:
        return f"{self.language}/{self.testcase}"

    @property
    def errored(self) -> bool:
        return self.exception is not None

    @property
    def passed(self) -> bool:
        return any(self.tests_outcomes)

    def passed_within(self, tries: int) -> bool:
        return any(self.tests_outcomes[:tries])

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        # Scripts written for aider's harness test for the presence of these keys.
        for key in ("exception", "editor_model", "editor_edit_format"):
            if data[key] is None:
                del data[key]
        del data["unrecorded"]
        usage = data.pop("usage")
        return {**data, **usage}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], exercise_id: str) -> Self:
        language, name = exercise_id.split("/")
        lacking = [key for key in ("prompt_tokens", "completion_tokens") if key not in data and "exception" not in data]
        derived = {"language": language, "testcase": name, "usage": data, "unrecorded": lacking}
        ran_out = "has no recorded" in str(data.get("exception"))  # formats 1 and 2 said it only in words
        return msgspec.convert({"ran_out": ran_out, **data, **derived}, cls)
