"""The command line, which is also the Python API's one argument."""

# A table reads best with one option to a line, whatever its length.
# ruff: noqa: E501

import re
import shlex
from collections import Counter
from dataclasses import Field, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, TypeVar

import typer
from typer.core import TyperCommand

from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise_set import SAMPLE_SET
from polyglot_harness.exercises.selection import comma_list, language_list
from polyglot_harness.runs.catalog import find_experiments
from polyglot_harness.sandbox import available_cpus
from polyglot_harness.settings import REFERENCE

_everyday, _run, _change, _exercises, _model, _agent, _tests, _limits, _reports = (
    partial(typer.Option, rich_help_panel=panel, show_default=False, metavar="")  # or a flag shows "<bool>"
    for panel in ("Everyday", "Run", "Comparing", "Exercises", "Model", "Agent", "Tests", "Limits", "Reports")
)
if TYPE_CHECKING:
    _Value = TypeVar("_Value")
    OneOrMore: TypeAlias = _Value | list[_Value]
    Count: TypeAlias = int | str
else:
    OneOrMore, Count = list, str  # typer knows no unions
_Choice = TypeVar("_Choice")
_POSITIVE = {"tries", "repeat", "threads", "test_slots", "margin", "commits"}
_POSITIVE |= {"test_timeout", "request_timeout", "agent_timeout"}
_MOST = {"margin": 100, "tries": 100, "threads": 2000, "test_slots": 2000}
_ALWAYS_LISTS = {"names", "model", "edit_format", "prompts", "agent_env", "agent_read", "test_command"}
_LIMITS = ("threads", "test_slots", "sleep", "max_cost", "max_time", "outage_limit")
# They cannot change a score, or are private. The record adds -n and --repeat as they now stand.
_NOT_REPEATED = {"names", "new", "cont", "clean", "num_tests", "repeat", "api_base", "ray", "verbose", "json"}
_NOT_REPEATED |= {"markdown", "fail_on_regression", "request_timeout", "streaming", *_LIMITS}
_MOST_OF_ANYTHING = 10_000_000
_AT_MOST_ONE_OF = (
    ("new", "cont", "clean"),
    ("agent", "replay", "rejudge", "no_aider"),
    ("agent", "no_agent"),
    ("ray", "replay", "rejudge"),
    ("json", "markdown"),
    ("show", "json"),
    ("by_exercise", "list_", "markdown"),
)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure how well an LLM edits code. Start with --demo, which needs no key."""

    # None stands for "not given", so that --cont can take the value from the manifest.
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", show_default=False, help="The run's name; for reports, names or paths of runs.")] = None

    model: Annotated[list[str] | None, _everyday("--model", "-m", metavar="MODEL", help="A litellm model name, or reference. Repeat it for a grid.")] = None
    agent: Annotated[OneOrMore[str] | None, _everyday("--agent", metavar="COMMAND", help="A preset such as claude or codex, aider, or a shell command that takes {prompt_file} and {files}. Repeatable.")] = None
    edit_format: Annotated[list[str] | None, _everyday("--edit-format", "-e", metavar="FORMAT", help="whole (default), diff, diff-fenced, udiff, udiff-simple, patch, tools or architect. Repeatable.")] = None
    exercises_dir: Annotated[str | None, _everyday("--exercises-dir", metavar="SET", help="A name, path or git URL (polyglot-benchmark).")] = None
    languages: Annotated[str | None, _everyday("--languages", "-l", metavar="A,B", help="Only these languages.")] = None
    num_tests: Annotated[int | None, _everyday("--num-tests", "-n", metavar="N", help="Only this many exercises (-1: all).")] = None
    threads: Annotated[int | None, _everyday("--threads", "-t", metavar="N", help="Model calls at a time (1).")] = None
    max_cost: Annotated[float | None, _everyday("--max-cost", metavar="DOLLARS", help="Start no call once the run has cost this many dollars.")] = None
    cont: Annotated[bool, _everyday("--cont", help="Continue the run, with its own settings and limits.")] = False
    against: Annotated[str | None, _everyday("--against", metavar="BASELINE", help="Repeat BASELINE with your change, until the answer is clear.")] = None
    stats: Annotated[bool, _everyday("--stats", "-s", help="Print the runs' records (with no NAME, the latest).")] = False
    demo: Annotated[bool, _everyday("--demo", help="Default to the bundled Python samples and the reference model.")] = False

    new: Annotated[bool, _run("--new", help="Start a new run although the name exists.")] = False
    clean: Annotated[bool, _run("--clean", "-c", help="Move the run to OLD/ and start again.")] = False
    tries: Annotated[int | None, _run("--tries", "-r", metavar="N", help="Tries per exercise (2).")] = None
    repeat: Annotated[int | None, _run("--repeat", metavar="N", help="Runs of each setting (1), or of each reference under --verify and --from-git (3).")] = None
    replay: Annotated[str | None, _run("--replay", metavar="RUN", help="Use RUN's recorded replies, and call no model.")] = None
    rejudge: Annotated[str | None, _run("--rejudge", metavar="RUN", help="Judge RUN's stored files again. With no NAME, test the folders that -k selects.")] = None
    no_aider: Annotated[bool, _run("--no-aider/--aider", help="Call no model: judge the stubs.")] = False
    ray: Annotated[str | None, _run("--ray", metavar="ADDRESS", help="Do the exercises on a Ray cluster.")] = None
    verbose: Annotated[bool, _run("--verbose", "-v", help="Print each exercise's outcome and, with one thread, each reply as it streams.")] = False
    version: Annotated[bool, _run("--version", help="Print the version.")] = False

    margin: Annotated[float | None, _change("--margin", metavar="POINTS", help="The drop, in points, to rule out (10).")] = None
    fresh: Annotated[bool | None, _change("--fresh/--no-fresh", help="Buy even the replies that the baseline has.")] = None

    from_git: Annotated[str | None, _exercises("--from-git", metavar="REPOSITORY", help="Only make tasks from the history at this path or URL, in --exercises-dir.")] = None
    commits: Annotated[int | None, _exercises("--commits", metavar="N", help="How many of the last commits --from-git looks at (200).")] = None
    keywords: Annotated[str | None, _exercises("--keywords", "-k", metavar="A,B", help="Only exercises whose path holds one of these.")] = None
    fair: Annotated[bool | None, _exercises("--fair/--no-fair", help="Run every test, show what the tests rely on, and leave out solved stubs (yes). --no-fair has the published benchmark's rules.")] = None
    seed: Annotated[int | None, _exercises("--seed", metavar="N", help="Decides the order, and which ones -n takes (0).")] = None

    prompts: Annotated[list[Path] | None, _model("--prompts", metavar="FILE", help="Overrides templates of prompts.py. Repeatable.")] = None
    editor_model: Annotated[str | None, _model("--editor-model", metavar="MODEL", help="The architect's editor (the same model).")] = None
    editor_edit_format: Annotated[str | None, _model("--editor-edit-format", metavar="FORMAT", help="editor-diff, editor-whole, editor-diff-fenced or editor-tools.")] = None
    no_lint: Annotated[bool | None, _model("--no-lint/--lint", help="Send no follow-up on syntax errors.")] = None
    read_model_settings: Annotated[Path | None, _model("--read-model-settings", metavar="FILE", help="Model settings in aider's YAML.")] = None
    api_base: Annotated[OneOrMore[str] | None, _model("--api-base", metavar="URL", help="The model server's address. Repeatable.")] = None
    temperature: Annotated[OneOrMore[float] | None, _model("--temperature", metavar="NUMBER", help="Sampling temperature (0). Repeatable.")] = None
    max_tokens: Annotated[OneOrMore[Count] | None, _model("--max-tokens", metavar="COUNT", help="The longest reply, such as 8k. Repeatable.")] = None
    reasoning_effort: Annotated[OneOrMore[str] | None, _model("--reasoning-effort", metavar="LEVEL", help="Such as low, medium or high. Repeatable.")] = None
    thinking_tokens: Annotated[OneOrMore[Count] | None, _model("--thinking-tokens", metavar="COUNT", help="A budget for reasoning, such as 8k. Repeatable.")] = None
    num_ctx: Annotated[Count | None, _model("--num-ctx", metavar="COUNT", help="Ollama's context size.")] = None
    input_price: Annotated[OneOrMore[float] | None, _model("--input-price", metavar="DOLLARS", help="Dollars per million prompt tokens. Once, or once for each model.")] = None
    output_price: Annotated[OneOrMore[float] | None, _model("--output-price", metavar="DOLLARS", help="Dollars per million completion tokens. Once, or once for each model.")] = None

    no_agent: Annotated[bool, _agent("--no-agent", help="Chat with the model, although the baseline had an agent.")] = False
    gateway: Annotated[bool | None, _agent("--gateway/--no-gateway", help="--no-gateway gives the agent your keys and the network.")] = None
    agent_workspace: Annotated[str | None, _agent("--agent-workspace", metavar="KIND", help="What the agent sees: files, build or tests (build).")] = None
    agent_files: Annotated[OneOrMore[Path] | None, _agent("--agent-files", metavar="DIR", help="Lay this over the workspace: AGENTS.md, skills, settings. Or none.")] = None
    agent_home: Annotated[OneOrMore[Path] | None, _agent("--agent-home", metavar="DIR", help="Lay this over the agent's home directory. Or none.")] = None
    repo_setup: Annotated[bool | None, _agent("--repo-setup/--no-repo-setup", help="--no-repo-setup takes away the task's own AGENTS.md, skills and settings.")] = None
    agent_timeout: Annotated[float | None, _agent("--agent-timeout", metavar="SECONDS", help="Seconds per try (1800).")] = None
    agent_env: Annotated[list[str] | None, _agent("--agent-env", metavar="NAME", help="A further variable to pass on. Repeatable.")] = None
    agent_read: Annotated[list[Path] | None, _agent("--agent-read", metavar="PATH", help="A further path that it may read. Repeatable.")] = None
    aider_path: Annotated[Path | None, _agent("--aider-path", metavar="PATH", help="aider's executable, or a checkout (aider on PATH).")] = None
    leaderboard: Annotated[bool | None, _agent("--leaderboard/--no-leaderboard", help="With --agent aider: send the requests of aider's harness, for its leaderboard.")] = None

    all_tests: Annotated[bool | None, _tests("--all-tests/--no-all-tests", help="Run the tests that aider's benchmark skips (yes, unless --no-fair).")] = None
    test_timeout: Annotated[float | None, _tests("--test-timeout", metavar="SECONDS", help="Seconds to compile and test one try (180).")] = None
    toolchain: Annotated[str | None, _tests("--toolchain", metavar="FILE", help="Judge languages as this TOML file declares (the set's toolchain.toml).")] = None
    test_command: Annotated[list[str] | None, _tests("--test-command", metavar="LANG=COMMAND", help="Judge a language by this command's exit status. Repeatable.")] = None
    no_unit_tests: Annotated[bool | None, _tests("--no-unit-tests/--unit-tests", help="Run no tests.")] = None
    prepare: Annotated[bool, _tests("--prepare", help="Only prepare the toolchains.")] = False
    verify: Annotated[bool, _tests("--verify", help="Only check that references pass and stubs fail.")] = False

    test_slots: Annotated[int | None, _limits("--test-slots", metavar="N", help="Test runs at a time (the CPUs available).")] = None
    sleep: Annotated[float | None, _limits("--sleep", metavar="SECONDS", help="Seconds between exercises on one thread (0).")] = None
    dry_run: Annotated[bool, _limits("--dry-run", help="Only list what would run, and estimate its cost and time.")] = False
    max_time: Annotated[str | None, _limits("--max-time", metavar="TIME", help="Start no call after this long, such as 2h or 90m.")] = None
    request_timeout: Annotated[float | None, _limits("--request-timeout", metavar="SECONDS", help="Seconds for which a model may stay silent (600).")] = None
    streaming: Annotated[bool | None, _limits("--stream/--no-stream", help="Have replies streamed (yes).")] = None
    outage_limit: Annotated[float | None, _limits("--outage-limit", metavar="SECONDS", help="Seconds to wait out a provider's outage (3600).")] = None

    stats_languages: Annotated[str | None, _reports("--stats-languages", metavar="A,B", help="Report on these languages only.")] = None
    list_: Annotated[bool, _reports("--list", help="Print every run with its score, baseline, verdict and cost.")] = False
    by_exercise: Annotated[bool, _reports("--by-exercise", help="Print how often each exercise was solved.")] = False
    graphs: Annotated[bool, _reports("--graphs", help="Write charts to graphs/ in the benchmark directory.")] = False
    show: Annotated[bool, _reports("--show", help="List a run's failures. With -k, print a conversation, or where two runs' conversations part.")] = False
    diffs: Annotated[bool, _reports("--diffs", help="Compare each run with the first.")] = False
    fail_on_regression: Annotated[bool, _reports("--fail-on-regression", help="With --diffs or --against, exit 3 if worse, and 4 if undecided.")] = False
    report: Annotated[Path | None, _reports("--report", metavar="FILE.html", help="Write a page on runs and leaderboard YAML files.")] = None
    json: Annotated[bool, _reports("--json", help="Print JSON.")] = False
    markdown: Annotated[bool, _reports("--markdown", help="With --stats, --diffs or --against, print Markdown to post.")] = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _plain(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            for item in value if isinstance(value, list) else [value]:
                if str(item).strip(" ,\t") == "":  # most likely a shell variable that is not set
                    raise BadInput(f"{'NAME' if field.name == 'names' else flag(field.name)} is empty.")
                if type(item) in (int, float) and field.name not in ("num_tests", "seed", "temperature"):
                    _check_number(field.name, item)
        if self.commits and not self.from_git:
            raise BadInput("--commits goes with --from-git.")
        self._check_combinations()

    def _check_combinations(self) -> None:
        reports, check = self.reports[:1], "verify" if self.verify else "prepare"
        for exclusive in (
            *_AT_MOST_ONE_OF,
            *(("from_git", other) for other in (check, *reports, "dry_run", "replay", "rejudge", "against", "agent", "ray", "demo", "test_command", "keywords", "languages")),
            *((other, check, *reports) for other in ("dry_run", "replay", "rejudge", "against", "cont")),
            *(("against", other) for other in ("replay", "rejudge", "no_unit_tests")),
            *(("diffs", "show", "list_", other) for other in ("stats", "by_exercise", "graphs", "report")),
        ):
            if len(both := [flag(name) for name in exclusive if getattr(self, name)]) > 1:
                raise BadInput(f"{both[0]} and {both[1]} cannot be used together.")
        if self.rejudge and self.dry_run and not self.names:
            raise BadInput("--dry-run with --rejudge needs a name for the new run.")
        compares = self.diffs or self.against or self.cont
        for name in ("fail_on_regression", "margin"):
            if getattr(self, name) and not compares:
                raise BadInput(f"{flag(name)} goes with --diffs or --against.")
        if self.markdown and not (compares or self.stats):
            raise BadInput("--markdown goes with --stats, --diffs or --against.")
        if self.fresh and not (self.against or self.cont):
            raise BadInput("--fresh goes with --against.")
        if self.list_ and (self.names or self.languages or self.stats_languages):
            raise BadInput("--list prints every run whole, so it takes no name or language.")
        if self.stats_languages and not self.reports:
            raise BadInput("--stats-languages goes with --stats. To select exercises, use --languages.")

    @property
    def reports(self) -> list[str]:
        """The options given that ask for a report on earlier runs."""
        names = [name for name in ("stats", "show", "diffs", "report", "graphs", "by_exercise", "list_") if getattr(self, name)]
        return [*names, "markdown"] if names and self.markdown else names

    @property
    def only_checks(self) -> bool:
        return bool(self.prepare or self.verify or self.dry_run or (self.rejudge and not self.names))

    @property
    def style(self) -> Literal["text", "json", "markdown"]:
        return "json" if self.json else "markdown" if self.markdown else "text"

    @property
    def names_a_solver(self) -> bool:
        return bool(self.asks_for_edits or self.no_aider or self.replay or self.rejudge or self.against)

    @property
    def asks_for_edits(self) -> bool:
        return bool(self.model or self.agent)

    def values(self, name: str) -> list[Any]:
        """The distinct values that an option was given."""
        value = getattr(self, name)
        items = value if isinstance(value, list) else [] if value is None else [value]
        items = [item.strip() if isinstance(item, str) else item for item in items]
        return list(dict.fromkeys(item.lower() if name in ("edit_format", "reasoning_effort") else item for item in items))

    def value(self, name: str) -> Any:
        return next(iter(self.values(name)), None)

    @property
    def limits(self) -> Limits:
        max_time = None if self.max_time is None else _seconds(str(self.max_time))
        limits = given(threads=self.threads, max_cost=self.max_cost, max_time=max_time, outage_limit=self.outage_limit)
        return Limits(test_slots=self.test_slots or available_cpus(), **limits)

    @property
    def given_limits(self) -> dict[str, Any]:
        """A run keeps these until they are given again."""
        return given(**{name: getattr(self, name) for name in _LIMITS})

    @property
    def selector(self) -> dict[str, Any]:
        """The fields of a Selector that were given."""
        languages, keywords = language_list(self.languages) or None, comma_list(self.keywords) or None
        return given(languages=languages, keywords=keywords, count=self.num_tests, seed=self.seed)

    def command(self, run_name: str) -> str:
        """One that starts another such run. The line that was typed is not kept, as it may hold a key."""
        words = ["polyglot-harness", run_name, "--new"]
        for field in fields(self):
            for value in self.values(field.name) if field.name not in _NOT_REPEATED else ():
                if value is False and field.default is None:
                    words.append(flag(f"no_{field.name}".removeprefix("no_no_")))
                elif value is not False:
                    words += [flag(field.name), *[str(value)] * (value is not True)]
        return shlex.join(words)

    def with_demo_defaults(self) -> Self:
        if not self.demo:
            return self
        continues = self.cont and (not self.names or find_experiments(self.names[0]))
        has_solver = self.names_a_solver or continues
        return replace(
            self,
            names=self.names or ["demo"],
            new=self.new or not (self.names or self.cont or self.clean),
            model=self.model if has_solver else [REFERENCE],
            exercises_dir=self.exercises_dir or str(SAMPLE_SET),
            languages=self.languages or (None if continues else "python"),
        )
# fmt: on


class CommandLine(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """typer would keep the last value of an option that is given twice, and drop the other in silence."""
        *_, seen = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(seen).items():
            if count > 1 and not option.multiple and (option.metavar or option.secondary_opts):
                typer.echo(f"{'/'.join([option.opts[0], *option.secondary_opts])} is given more than once.", err=True)
                raise typer.Exit(BadInput.exit_status)
        if args and self.get_help_option(ctx) not in seen:
            ctx.meta["given"] = [each for each in dict.fromkeys(seen) if each.name != "names"]
            ctx.allow_extra_args = True
        ctx.params["names"] = super().parse_args(ctx, args) or None
        return []

    def get_params(self, ctx: Any) -> Any:
        """Only the options that are given. For any value but a switch, even None, typer loads pydantic, slowly."""
        return ctx.meta.get("given", super().get_params(ctx))


def chosen(option: _Choice | None, otherwise: _Choice) -> _Choice:
    return otherwise if option is None else option


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _plain(field: Field[Any], value: Any, *, in_list: bool = False) -> Any:
    """A program may give a path as a string, a string as a path, and a list as a tuple."""
    if isinstance(value, list | tuple):
        return [_plain(field, item, in_list=True) for item in value]
    if not isinstance(value, str | Path):
        return value
    if field.name in _ALWAYS_LISTS and not in_list:
        raise BadInput(f"{field.name} must be a list, not a string.")
    return Path(value) if value and "Path" in str(field.type) else str(value)


def _seconds(text: str) -> float:
    number, units = r"(\d+\.?\d*|\.\d+)", (86_400, 3600, 60, 1)
    pattern = f"(?:{number}d)?(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?"
    parts = re.fullmatch(pattern, "".join(text.lower().split()))
    if parts and (seconds := sum(float(part) * unit for part, unit in zip(parts.groups("0"), units, strict=True))):
        return seconds
    raise BadInput(f"--max-time takes a time with its unit, such as 2h, 1h30m or 45s, not {text}.")


def _check_number(name: str, value: float) -> None:
    most = _MOST.get(name, _MOST_OF_ANYTHING)
    if not 0 <= value <= most or (name in _POSITIVE and value == 0):
        least = "above 0" if name in _POSITIVE else "at least 0"
        raise BadInput(f"{flag(name)} must be {least} and at most {most:,}, not {value:g}.")


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")
