"""The one judge. A try passes when it passes the tests that the exercise's reference passes on this machine."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import lru_cache, partial
from pathlib import Path

import msgspec

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError, RunStopped, did_you_mean
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import SAMPLE_SET, ExerciseSet
from polyglot_harness.exercises.languages import LANGUAGES
from polyglot_harness.exercises.workspace import put, write_files
from polyglot_harness.judging import machine, output
from polyglot_harness.judging.cache import place_of
from polyglot_harness.judging.declared import Declared, ShellCommand, published_copies
from polyglot_harness.judging.output import Report, lacks_passes
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial, built_in
from polyglot_harness.records import Change, Check, Failure, Verdict
from polyglot_harness.sandbox import Access, Sandbox, available_cpus
from polyglot_harness.sandbox.limits import naming_obstacles, obstacles
from polyglot_harness.settings import DeclaredToolchain, JudgeSettings
from polyglot_harness.userfiles import cache_dir

_STUB_PASSES = "its stub already passes"
# Another release may run or name the tests in another way.
_OWN_CODE = place_of("", [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.[ps][yh]"))]).name


@dataclass(frozen=True)
class Checked:
    """How a reference or a stub fared."""

    report: Report
    fault: str  # why it does not pass; empty if it does
    all_tests: bool
    lasting: bool = False  # the machine cannot have had a hand in it, so it holds for later runs
    from_earlier_run: bool = False


@dataclass(frozen=True)
class Judge:
    settings: JudgeSettings
    sandbox: Sandbox
    control: Control
    reference: bool = False  # the solutions are references, which may bring dependencies of their own
    prompts: Mapping[str, str] = field(default_factory=dict)
    fair: bool = False  # an exercise whose stub passes is left out

    @naming_obstacles()
    def versions(self, exercises: Iterable[Exercise]) -> dict[str, str]:
        needs = {exercise.language: self._needs(exercise) for exercise in exercises}
        return {language: self._kind(needs[language]).version(needs[language]) for language in sorted(needs)}

    @naming_obstacles()
    def prepare(self, exercise: Exercise) -> None:
        """Fetch and build what the exercise and its reference need, so that neither needs the network later."""
        if machine.FULL_DISK.lasts(self.sandbox, self.control):
            raise machine.FULL_DISK.error()
        self._toolchain(exercise)
        replace(self, reference=True)._toolchain(exercise)
        if exercise.examples:
            exercise.reference()
        else:
            self._require_working(exercise)

    def dependencies(self, exercise: Exercise) -> dict[str, str]:
        """The version of each library that preparation fetched for the exercise."""
        return dict(sorted(self._toolchain(exercise).dependencies.items()))

    def sandbox_for(self, exercise: Exercise) -> Sandbox:
        return self.sandbox.hiding(*published_copies(exercise))

    def equip(self, exercise: Exercise, scratch: Path, workspace: Path) -> Access:
        """Let an agent build and test offline. Call it once, when the files are there and the agent has not yet run."""
        return self._toolchain(exercise).equip(Trial(self._needs(exercise), scratch, workspace, 600.0, for_agent=True))

    @naming_obstacles()
    def why_left_out(self, exercise: Exercise) -> str | None:
        """Why the exercise can tell nothing about a model, in one line."""
        reference = self._reference(exercise)
        if reference and reference.fault:
            where = "" if self.sandbox.kind == "none" else f", in the {self.sandbox.kind} sandbox"
            return f"its reference fails here{where}: {reference.fault} {self.sandbox.lacks}".strip()
        return _STUB_PASSES if self.fair and not self._stub(exercise, reference).fault else None

    @naming_obstacles()
    def judge(self, exercise: Exercise, change: Change) -> Verdict:
        reference = self._reference(exercise)
        if not reference or reference.fault:
            verdict, report = self.run(exercise, change, stub=self._stub(exercise, None).report)
            if output.is_unexplained(verdict, report, exercise):
                self._require_working(exercise, since=time.time())
            return verdict
        verdict, report = self._under(reference.all_tests).run(exercise, change, reference.report)
        again = partial(replace(self._under(reference.all_tests), reference=True)._check, exercise)
        complaint = f"The reference of {exercise.id} passed here before, and now fails:"
        # A trouble that came twice may be the solution's own doing, or a limit that no probe shows, such as a quota.
        if verdict.failure and verdict.rejudged and (fault := again(exercise.reference()).fault):
            raise ExerciseError(f"{complaint} {fault}")
        # A --test-command seldom reports any test, so it is doubted only once in a run, and only if this run has not
        # seen it work. Any other toolchain may have broken just now.
        is_command = exercise.language in self.settings.test_commands
        if output.is_unexplained(verdict, report, exercise) and (reference.from_earlier_run or not is_command):
            key = ("doubted", exercise.language, is_command or time.time())
            if fault := self.control.once(key, lambda: again(exercise.reference())).fault:
                raise RunStopped(f"{complaint} {fault}")
        return verdict

    def _reference(self, exercise: Exercise) -> Checked | None:
        def check() -> Checked:
            checked = judge._check(exercise, change)
            if checked.fault and checked.report.tests:  # one flaky test must not cost the exercise
                checked = judge._check(exercise, change)
            # Exercism switches tests off to be switched on. In a user's task, one may be off because nothing passes it.
            if checked.fault and checked.lasting and checked.all_tests and is_task:
                checked = judge._under(False)._check(exercise, change)
            if checked.fault:
                self._require_working(exercise)
            # The user may mend what a reference lacks, and no key could tell, so a failure is never kept.
            return replace(checked, lasting=checked.lasting and not checked.fault)

        if not exercise.examples:
            return None
        judge, change = replace(self, reference=True), exercise.reference()
        is_task = exercise.reference_folder and not self._needs(exercise).declared
        return self._once(judge._key(exercise, change), check)

    def _stub(self, exercise: Exercise, reference: Checked | None) -> Checked:
        judge = replace(self._under(reference.all_tests) if reference else self, reference=False)
        stub, expected = exercise.stub(), reference.report if reference else None
        return self._once((judge._key(exercise, stub), expected), partial(judge._check, exercise, stub, expected))

    def _require_working(self, exercise: Exercise, since: float = 0.0) -> None:
        """Tell a broken exercise from a broken toolchain, by the bundled sample."""
        folder = SAMPLE_SET / (language := exercise.language) / "exercises/practice/leap"
        if folder.exists() and not self._needs(exercise).declared:
            sample, judge = Exercise.read(language, folder), replace(self, settings=JudgeSettings())
            with suppress(BadInput):  # the sample's own libraries may be missing
                if fault := self.control.once((folder, since), partial(judge._check, sample, sample.reference())).fault:
                    raise RunStopped(f"The {language} toolchain does not work here: {fault}")

    def _check(self, exercise: Exercise, change: Change, reference: Report | None = None) -> Checked:
        verdict, report = self.run(exercise, change, reference)
        lasting = not verdict.rejudged and verdict.failure != Failure.TIMED_OUT
        # A repository's tests seldom all pass on any one machine, so its reference is held only to passing some.
        ended = verdict.failure != Failure.TIMED_OUT and report.built and report.whole and bool(report.named("passed"))
        tolerated = ended and not verdict.passed and self.reference and not reference and bool(exercise.repository)
        report = replace(report, output="", tolerated=tolerated)
        return Checked(report, "" if tolerated else output.cause(verdict), self.settings.all_tests, lasting)

    def run(
        self, exercise: Exercise, change: Change, reference: Report | None = None, stub: Report | None = None
    ) -> tuple[Verdict, Report]:
        """Test the change, and compare its report with the reference's or the stub's, if one is given."""
        toolchain, reports = self._toolchain(exercise), []

        def once(evidence: machine.Evidence) -> Verdict:
            trial = evidence.leftovers.enter_context(self._needs(exercise).trial(self.settings.test_timeout))
            evidence.commands, evidence.readable = trial.commands, trial.readable
            put(exercise, trial.work, change)
            reports.append(report := toolchain.test(trial))
            evidence.text = report.output
            excused = {(name, "failed") for name in reference.named("failed")} if reference else set()
            report = replace(report, tests=[t for t in report.tests if (t.name, t.outcome) not in excused])
            return self._verdict(trial, report, reference, stub)

        return machine.despite_trouble(once, self.sandbox, self.control), reports[-1]

    def _verdict(self, trial: Trial, report: Report, reference: Report | None, stub: Report | None) -> Verdict:
        """With no reference the runner's own report decides, but no test that the stub ran may be skipped."""
        exercise, commands = trial.needs.exercise, trial.commands
        words = partial(output.worded, self.prompts, exercise)
        passed, failed, skipped = report.named("passed"), report.named("failed"), report.named("skipped")
        earlier = reference or stub or Report()
        dodged = {test.name for test in earlier.tests}.intersection(skipped) - set(earlier.named("skipped"))
        none_ran = skipped and not (passed or failed)
        killed = next((done for done in commands if done.timed_out or done.exceeded), None)
        failure: Failure | None = Failure.TESTS_FAILED if report.built else Failure.DID_NOT_COMPILE
        note = ""  # for whatever the runner's own output may not show
        if killed and killed.timed_out:
            failure, note = Failure.TIMED_OUT, words("tests_timed_out", seconds=f"{self.settings.test_timeout:g}")
        elif killed:
            note = words("tests_over_limit", limit=killed.exceeded)
        elif report.built and (not report.whole or dodged or none_ran or lacks_passes(report, reference or report)):
            note = words("tests_incomplete")
        elif report.built and not failed:
            status = next((done.status for done in commands if done.status and not earlier.tolerated), 0)
            failure, note = (failure, words("tests_exit_status", status=status)) if status else (None, "")
        text = output.cleaned(report.output, trial.work, trial.scratch, self._toolchain(exercise).noise)
        # Where a command was killed, the end of its output is a matter of chance.
        text = output.cut(output.without_hidden_tests(text, exercise), words("tests_output_cut"), keep_end=not killed)
        return Verdict(
            failure=failure,
            output=f"{text}\n\n{note}".strip(),
            tests_passed=len(passed),
            tests_failed=len(failed),
            tests_skipped=sum(name not in dodged for name in skipped),
            failed_tests=tuple(name or "(unnamed)" for name in failed),
            seconds=sum(done.seconds for done in commands),
        )

    def _once(self, key: object, check: Callable[[], Checked]) -> Checked:
        """What `check` gives, or gave an earlier run on this machine."""

        def read_or_check() -> Checked:
            with suppress(OSError, msgspec.DecodeError):  # a file that is cut short is no valid JSON
                return replace(msgspec.json.decode(path.read_bytes(), type=Checked), from_earlier_run=True)
            if (checked := check()).lasting:
                with suppress(OSError):  # with a cache that is only readable, each run checks for itself
                    write_files(path.parent, {path.name: msgspec.json.encode(checked)})
            return checked

        here = (self.sandbox.kind, self.sandbox.caps, available_cpus(), obstacles(), _OWN_CODE)
        return self.control.once(path := place_of("checks/check", (key, here)), read_or_check)

    def _key(self, exercise: Exercise, change: Change) -> object:
        tools = self._toolchain(exercise), self.versions([exercise])
        return exercise.digest(), change, tools, self.settings.test_timeout

    def _under(self, all_tests: bool) -> "Judge":
        return replace(self, settings=replace(self.settings, all_tests=all_tests))

    def _needs(self, exercise: Exercise) -> Needs:
        declared = self.settings.toolchains.get(exercise.language) or exercise.toolchain
        if exercise.language in self.settings.test_commands:
            declared = DeclaredToolchain(test=self.settings.test_commands[exercise.language])
        sandbox = self.sandbox_for(exercise)
        return Needs(exercise, self.settings.all_tests, self.reference, declared, sandbox, self.control)

    def _kind(self, needs: Needs) -> type[Toolchain]:
        if (language := needs.exercise.language) in self.settings.test_commands:
            return ShellCommand
        if kind := Declared if needs.declared else built_in(language):
            return kind
        raise BadInput(
            f"There is no toolchain for {language}.{did_you_mean(language, LANGUAGES)} "
            f"Declare one in a toolchain.toml (see docs/tasks.md), or give --test-command {language}=COMMAND."
        )

    def _toolchain(self, exercise: Exercise) -> Toolchain:
        return _prepared(self._kind(needs := self._needs(exercise)), needs, exercise.digest(), cache_dir())


@lru_cache(maxsize=1024)
def _prepared(kind: type[Toolchain], needs: Needs, _digest: str, _cache: Path) -> Toolchain:
    return kind(needs)


def check_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str, repeats: int | None = None) -> Check:
    """For --verify: the reference must pass every time, and the stub should fail."""
    try:
        judge.prepare(exercise := exercise_set.read(exercise_id))
        return _verify(replace(judge, reference=True, fair=True), exercise, repeats or 3)
    except (BadInput, ExerciseError) as error:
        return Check(id=exercise_id, fault=str(error))


def _verify(judge: Judge, exercise: Exercise, repeats: int) -> Check:
    from polyglot_harness.exercises.fair import unshown_names

    reference = exercise.reference()
    verdicts = [first := judge.judge(exercise, reference)]
    if first.failure in (None, Failure.TESTS_FAILED):
        verdicts += [judge.judge(exercise, reference) for _ in range(repeats - 1)]
    failed, left_out = [verdict for verdict in verdicts if verdict.failure], judge.why_left_out(exercise)
    if not (passed := next((verdict for verdict in verdicts if verdict.passed), None)):
        return Check(id=exercise.id, fault=output.cause(first) if left_out in (None, _STUB_PASSES) else left_out)
    has_more = not (judge.settings.all_tests or judge._needs(exercise).declared)
    full = judge._under(True).judge(exercise, reference) if has_more else passed
    return Check(
        id=exercise.id,
        flaky=f"{len(failed)} of {len(verdicts)} runs failed: {output.cause(failed[0])}" if failed else None,
        unshown_names=tuple(unshown_names(exercise)),
        untested_parts=tuple(_untested_parts(judge, exercise)) if exercise.repository else (),
        stub_passes=left_out == _STUB_PASSES,
        skipped_by_default=max(full.tests_passed + full.tests_failed - passed.tests_passed, 0),
        seconds=max(verdict.seconds for verdict in verdicts),
    )


def _untested_parts(judge: Judge, exercise: Exercise) -> Iterator[str]:
    """Take back one hunk of the fix at a time. Where the tests still pass, none of them holds it."""
    stub, fix = ({**each, **exercise.as_judged(each)} for each in (exercise.stub(), exercise.reference()))
    for name in fix:
        old, new = ((side.get(name) or "").splitlines(keepends=True) for side in (stub, fix))
        for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(1):
            (_, old_start, _, start, _), (_, _, old_end, _, end) = hunk[0], hunk[-1]
            without = "".join([*new[:start], *old[old_start:old_end], *new[end:]]) or None
            if judge.judge(exercise, {**fix, name: without}).passed:
                yield f"{name}:{start + 1}-{max(end, 1)}"
