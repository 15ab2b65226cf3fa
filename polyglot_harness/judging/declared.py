"""The commands of a user or a set: a declared toolchain, and --test-command."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from glob import escape
from pathlib import Path
from string import Template

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises import folder
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.roles import matcher
from polyglot_harness.exercises.workspace import put, write_files
from polyglot_harness.judging.cache import cached, place_of
from polyglot_harness.judging.output import Report, Test, cleaned, one_line, read_report, read_tap
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial, UnmetDependency, built_in
from polyglot_harness.runs.logbook import failing_lines
from polyglot_harness.sandbox import Access, Completed, Sandbox, installation, scratch
from polyglot_harness.settings import DeclaredToolchain
from polyglot_harness.userfiles import user_path

_DURATIONS = (r"\b\d+(?:\.\d+ ?s(?:ec(?:onds)?)?| ?ms)\b|(?<= in )(?:\d+m )?\d+s\b|(?<=duration_ms)[: \d.]+", "<time>")
_WORD = re.compile(r"[\w./+~-]+")
_NOT_FOUND = re.compile(r"(?m)^\S*(?:sh|env): (?:(?:line )?\d+: )?(?:exec: )?\W??([\w./+~-]+)\W?: .*(t found|No such)")
# Prints the first of its arguments that is out of reach: the command's program, or a file that the command names.
_REACHES = """
command -v "$1" >/dev/null || { echo "$1"; exit 1; }
shift
for file; do head -c 1 "$file" >/dev/null 2>&1 || { echo "$file"; exit 1; }; done
"""
_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT")
_ROUTES = re.compile(r"(HTTPS?|NO|ALL)_PROXY|GOPROXY|NPM_CONFIG_REGISTRY|PIP_INDEX_URL", re.IGNORECASE)


@cache
def _declared_version(language: str, declared: DeclaredToolchain, sandbox: Sandbox) -> str:
    try:
        sandbox.require_safe()
    except BadInput as error:
        raise BadInput(f"The commands for {language} are trusted no more than a model's code. {error}") from None
    if not declared.version:
        return "declared"
    done = sandbox.run_once(["sh", "-ec", declared.version], **vars(_access_of(declared)))
    _require_success(f"The version command for {language}", done, sandbox)
    return f"declared: {one_line(done.output)[:200]}"


@cache
def _command_version(language: str, command: str, sandbox: Sandbox) -> str:
    refusal, words = f"The test command for {language} cannot run:", _WORD.findall(command)
    if (done := sandbox.run_once(["sh", "-n", "-c", command])).status:
        raise BadInput(f"{refusal} {done.output.strip()}.")
    program = re.match(r"\s*([/~][\w./+~-]+|[\w.+-]+)(?:\s|$)", command)  # a relative path is the exercise's own
    files = [word for word in words if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
    argv = ["sh", "-c", _REACHES, "sh", program[1] if program else "true", *files]
    if (done := sandbox.run_once(argv, **vars(_access_to(words)))).status:
        raise BadInput(f"{refusal} {_why_missing(done.output.strip(), sandbox)}")
    return f"command: {command}"


class Declared(Toolchain):
    noise = (_DURATIONS,)
    version = staticmethod(lambda needs: _declared_version(needs.exercise.language, needs.declared, needs.sandbox))

    def prepare(self, needs: Needs) -> None:
        """Run the `prepare` command once for each set of inputs, and keep what it makes."""
        assert needs.declared
        exercise, declared, version = needs.exercise, needs.declared, self.version(needs)
        self.declared, self.entries = declared, list[Path]()
        if declared.prepare:
            # A report that the author left behind would come back read-only, where the tests must write theirs.
            names = [name for name in exercise.support_files() if not Path(name).match(declared.report or "/")]
            if patterns := list(map(matcher, declared.prepare_with)):
                names = [name for name in names if any(matches(name) for matches in patterns)]
            whole_tree = exercise.repository and not patterns
            inputs = exercise.digest() if whole_tree else [(name, exercise.content(name)) for name in names]
            key = (declared.prepare, declared.env, version, inputs, bool(exercise.repository))
            self.entries = [place_of("declared", key)]
            cached("declared", key, partial(self._make, needs, names))

    def _make(self, needs: Needs, names: Sequence[str], entry: Path) -> None:
        exercise, found = self.exercise, {name: without_userinfo(value) for name, value in os.environ.items() if value}
        (entry / "prepared").mkdir()
        with needs.trial() as trial:
            if exercise.repository:  # its tools may need the whole tree, and nothing of that is kept
                put(exercise, trial.work, exercise.reference())
            else:
                folder.copy(exercise.path, names, trial.work)
            env = {name: found[name] for name in found if _CERTIFICATES.fullmatch(name) or _ROUTES.fullmatch(name)}
            certificates = [Path(env[name]) for name in env if _CERTIFICATES.fullmatch(name)]
            readable = [*_access_of(self.declared).readable, *certificates]
            access = Access({**env, **self._access(trial).env}, readable, writable=[entry / "prepared"], network=True)
            done = trial.run(["sh", "-ec", self.declared.prepare], access)
            _require_success(f"The prepare command for {exercise.id}", done, needs.sandbox)
            if not exercise.repository:
                trial.keep(trial.work, entry / "made")

    def _access(self, trial: Trial) -> Access:
        access = _access_of(self.declared)
        env = {**access.env, "PREPARED": "".join(f"{entry}/prepared" for entry in self.entries)}
        known = {**env, "HOME": trial.scratch / scratch.HOME, "PWD": trial.work}
        env |= {name: Template(value).safe_substitute(known) for name, value in self.declared.env.items()}
        return Access(env, [*access.readable, *self.entries])

    def equip(self, trial: Trial) -> Access:
        for made in (made for entry in self.entries for made in entry.glob("made")):
            _link_into(trial.work, made)
        if self.declared.install and trial.for_agent:
            done = trial.run(["sh", "-ec", self.declared.install], self._access(trial))
            _require_success(f"The install command for {self.exercise.id}", done, trial.needs.sandbox)
        return self._access(trial)

    def test(self, trial: Trial) -> Report:
        declared = self.declared

        def reports() -> list[Path]:
            return sorted(filter(Path.is_file, trial.work.glob(declared.report))) if declared.report else []

        # A report that the author's own test run left behind would pass any solution that exits early.
        for path in reports():
            path.unlink()
        run = partial(_run_script, trial, access=self.equip(trial))
        for step in filter(None, [declared.install, declared.build]):
            if (done := run(step)).status or done.timed_out or done.exceeded:
                return Report(done.output, built=False)
        output = (done := run(declared.test)).output
        texts = [trial.read(path) for path in reports()] if declared.report else [output]
        parts = list(map(read_report, texts))
        output = _with_failures(output, parts, bool(declared.report))
        if not parts and trial.needs.reference:
            output += f"\nThere is no whole JUnit XML or TAP in {declared.report}."
        clean = cache(lambda name: cleaned(name, trial.work, trial.scratch) if "/" in name or "0x" in name else name)
        tests = [Test(clean(t.name), t.outcome, t.group and clean(t.group)) for part in parts for t in part.tests]
        if any(test.name in declared.ignore and test.outcome == "failed" for test in tests):
            trial.withdraw(done)
        tests = sorted((test for test in tests if test.name not in declared.ignore), key=lambda test: test.name)
        whole = bool(tests) and all(part.whole for part in parts)
        return Report(output, tests, all(part.built for part in parts), whole)


class ShellCommand(Toolchain):
    """It gets the libraries and caches of the language's built-in toolchain."""

    version = staticmethod(lambda needs: _command_version(needs.exercise.language, needs.declared.test, needs.sandbox))

    def prepare(self, needs: Needs) -> None:
        self.command, kind = self.version(needs).removeprefix("command: "), built_in(needs.exercise.language)
        self.noise = (*(kind.noise if kind else ()), _DURATIONS)
        try:
            self.built_in = kind(needs) if kind and kind.equips_commands else None
        except UnmetDependency:
            raise
        except BadInput:
            self.built_in = None  # the command may be there to run just what our own toolchain cannot
        self.dependencies = self.built_in.dependencies if self.built_in else {}

    def equip(self, trial: Trial) -> Access:
        return self.built_in.equip(trial) if self.built_in else Access()

    def test(self, trial: Trial) -> Report:
        language = language_named(self.exercise.language)
        if rule := language.enable_tests:
            tests = [name for name in self.exercise.tests if name.endswith(language.suffixes)]
            write_files(trial.work, {name: re.sub(*rule, self.exercise.text(name)) for name in tests})
        lent, own = self.equip(trial), _access_to(_WORD.findall(self.command))
        path = os.pathsep.join(filter(None, [lent.env.get("PATH"), own.env["PATH"]]))
        access = Access({**own.env, **lent.env, "PATH": path}, [*lent.readable, *own.readable])
        report = read_tap(output := _run_script(trial, self.command, access, flags="-c").output)
        return replace(report, output=output) if report.whole else Report(output, whole=True)  # then by its status


def _with_failures(printed: str, reports: Sequence[Report], in_files: bool) -> str:
    """Some runners print nothing once they write a report, or only JSON, and the model must still learn what failed."""
    output = re.sub(r'(?m)^\{.*"(Action|numTotalTests)":.*\n?', "", printed)
    lines = {"", *(line.strip("E \t") for line in output.splitlines())}  # pytest prints an E before some
    failures = [block.rstrip() for report in reports for block in report.output.split("\0")[1:]]
    unsaid = [each for each in failures if {line.strip("E \t\r") for line in each.split("\n")[1:] or [each]} - lines]
    return "\n\n".join([output.rstrip(), *unsaid]) if in_files or output != printed else output


def _access_of(declared: DeclaredToolchain) -> Access:
    """Only programs on the user's PATH count: a set must not open a folder to itself by naming a path."""
    script = " ".join([declared.version, declared.prepare, declared.install, declared.build, declared.test])
    return _access_to([word for word in _WORD.findall(script) if "/" not in word])


def _run_script(trial: Trial, script: str, access: Access, flags: str = "-ec") -> Completed:
    """A missing program is no failure of the solution, unless that should have built it, or is what calls it."""
    done = trial.run(["sh", flags, script, "sh", *trial.needs.exercise.tests], access)
    if done.status == 127 and (missing := _NOT_FOUND.search(done.output)):
        solution = _WORD.findall("\n".join(trial.read(trial.work / name) for name in trial.needs.exercise.editable))
        is_built = "/" in (program := missing[1]) and not program.startswith(("/", "~"))
        if not (is_built or (program in solution and program not in _WORD.findall(script))):
            raise ExerciseError(f"The test command could not run: {_why_missing(program, trial.needs.sandbox)}")
    return done


def _access_to(words: list[str]) -> Access:
    """The installations of the programs on the user's PATH or among the words, and whatever POLYGLOT_READABLE adds."""
    folders = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs = [shutil.which(word) for word in words]
    programs += [str(folder / "python") for folder in folders if (folder.parent / "pyvenv.cfg").exists()]
    # A program is often a link into its real installation.
    folders += [Path(program).resolve().parent for program in programs if program and Path(program).is_absolute()]
    paths = [path for folder in folders for path in installation(folder)]
    # Go keeps its sources and tools beside its programs, and rustup keeps its compilers under the user's own HOME.
    paths += [root.parent for root in folders if (root.parent / "src/runtime/proc.go").exists()]
    paths.append(rustup := user_path(os.environ.get("RUSTUP_HOME") or "~/.rustup"))
    paths += [user_path(each).resolve() for each in os.environ.get("POLYGLOT_READABLE", "").split(os.pathsep) if each]
    env = {"PATH": os.environ["PATH"], "RUSTUP_HOME": str(rustup)}
    return Access(env, sorted({path for path in paths if os.access(path, os.R_OK)}))


def _why_missing(word: str, sandbox: Sandbox) -> str:
    """Why a command in the sandbox did not find this program or file, and what to do about it."""
    path = Path(shutil.which(word) or user_path(word))
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib's raises for a name that is too long
        return f"{word} was not found. Install it, or put its folder on PATH."
    if word.startswith("~") or not path.is_absolute():
        return f"{word} was not found: tests run in a copy of the task, with another HOME. Write {path.resolve()}."
    needed = path.resolve()
    if os.access(path, os.R_OK | os.X_OK):
        with path.open("rb") as stream:  # a script may lack its interpreter, unless that is one of the system's
            named = re.match(rb"#! *(/(?!usr/|bin/)\S+)", stream.readline(512))
        needed = interpreter if named and (interpreter := Path(os.fsdecode(named[1]))).exists() else needed
    folder = needed.parents[1] if needed.parent.name == "bin" else needed.parent
    # A folder that holds the answers or the user's keys must stay hidden, so name the file alone.
    shown = needed if any(private.is_relative_to(folder) for private in (*sandbox.hidden, Path.home())) else folder
    return f"{needed} exists, but the sandbox hides it. Show it by setting POLYGLOT_READABLE={shlex.quote(str(shown))}."


@lru_cache(maxsize=256)
def published_copies(exercise: Exercise) -> list[Path]:
    """The clone that a task was made from, and wherever its project is installed here. Each may hold the fix."""
    clones = [Path(note.read_text()) for note in exercise.repository.glob("source")] if exercise.repository else []
    names = {part for name in exercise.examples if exercise.repository for part in Path(name).parts[:-1] or [name]}
    roots = [Path("/usr/lib"), Path("/usr/local/lib"), *_access_to([]).readable] if names else []
    places = ("python3*/*-packages", "*/lib/python3*/*-packages", "node_modules")
    return clones + [path for root in roots for at in places for n in names for path in root.glob(f"{at}/{escape(n)}")]


def _require_success(what: str, done: Completed, sandbox: Sandbox) -> None:
    if done.status == 127 and (missing := _NOT_FOUND.search(done.output)):
        raise BadInput(f"{what} failed: {_why_missing(missing[1], sandbox)}")
    if done.timed_out or done.exceeded:
        raise BadInput(f"{what} failed: it passed the limit on {done.exceeded or 'time'}.")
    if done.status:
        raise BadInput(f"{what} failed: {failing_lines(done.output) or f'it ended with status {done.status}.'}")


def _link_into(work: Path, made: Path) -> None:
    """Let what was prepared appear among the task's files. Where both have a file, the task's stays."""
    for entry in made.iterdir():
        target = work / entry.name
        if not os.path.lexists(target):
            target.symlink_to(entry)
        elif all(path.is_dir() and not path.is_symlink() for path in (entry, target)):
            _link_into(target, entry)
