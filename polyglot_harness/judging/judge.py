"""Give the verdict on a set of files, in any language."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError, RunStopped, did_you_mean
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.exercises.languages import LANGUAGES
from polyglot_harness.judging import custom, machine, output
from polyglot_harness.judging.cache import cache_dir, repair
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.records import Failure, Files, Verdict
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.sandbox.limits import naming_obstacles, obstacles
from polyglot_harness.settings import JudgeSettings

_PROBE_SECONDS = 300.0
_REFERENCES_TO_TRY = 3
_proven: set[tuple[object, ...]] = set()


@dataclass(frozen=True)
class Judge:
    settings: JudgeSettings
    sandbox: Sandbox
    control: Control
    reference: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    fair: bool = False  # an exercise whose stub passes is left out

    @naming_obstacles()
    def versions(self, languages: Iterable[str]) -> dict[str, str]:
        return {language: self._toolchain(language).version() for language in sorted(set(languages))}

    @naming_obstacles()
    def prepare(self, exercise: Exercise) -> None:
        """Build what the exercise needs, and see that the toolchain works in this sandbox."""
        if machine.FULL_DISK.lasts(self.sandbox, self.control):
            raise machine.error_for(machine.FULL_DISK)
        toolchain, kit = self._toolchain(exercise.language), self._kit(exercise)
        key = (toolchain, self.sandbox.kind, cache_dir())
        if key in _proven:
            return
        if (fault := self._probe(exercise, toolchain, kit)) and repair(thorough=True):
            fault = self._probe(exercise, toolchain, kit)
        if fault:
            raise RunStopped(f"The {exercise.language} toolchain does not work here: {fault}")
        _proven.add(key)

    @naming_obstacles()
    def prove(self, exercises: Sequence[Exercise]) -> None:
        """Before any money is spent, see real judging pass the reference of one of these exercises of a language."""
        judge = replace(self, reference=True, settings=replace(self.settings, test_timeout=_PROBE_SECONDS))
        chosen = [exercise for exercise in exercises if exercise.examples][:_REFERENCES_TO_TRY]
        fault = ""
        for exercise in chosen:
            key = ("reference", self._toolchain(exercise.language), self.sandbox.kind, cache_dir())
            if key in _proven or not (fault := judge._fault_of_reference(exercise)):
                _proven.add(key)
                return
        # A declared toolchain has no probe, and its references passed when they were prepared.
        passed_before = any(exercise.language in self.settings.toolchains for exercise in chosen)
        if len(chosen) == _REFERENCES_TO_TRY or passed_before or (chosen and obstacles()):
            raise RunStopped(f"No reference solution that was tried passes here, as --verify will show. {fault}")
        if chosen:  # too few to blame the machine rather than the references
            self.control.notify(f"Warning: a reference solution does not pass here, as --verify will show. {fault}")

    def why_left_out(self, exercise: Exercise) -> str | None:
        """Why the exercise can tell nothing about a model, in one line."""
        if exercise.examples and (fault := replace(self, reference=True)._fault_of_reference(exercise)):
            return f"its reference fails here: {fault.removeprefix(f'{exercise.id}: ')}"
        if self.fair and self.judge(exercise, exercise.stub()).passed:
            return "its stub already passes"
        return None

    def dependencies(self, exercise: Exercise) -> dict[str, str]:
        """The version of each library that preparation fetched for the exercise."""
        toolchain = self._toolchain(exercise.language)
        return dict(sorted(toolchain.dependencies(self._kit(exercise)).items())) if toolchain.dependencies else {}

    def equip(self, exercise: Exercise, scratch: Path, workspace: Path) -> Access:
        """Let an agent build and test offline. Call it once, when the files are there and the agent has not yet run."""
        toolchain = self._toolchain(exercise.language)
        trial = Trial(self._needs(exercise), scratch, workspace, _PROBE_SECONDS, self.sandbox, self.control, [], True)
        return toolchain.equip(trial, self._kit(exercise)) if toolchain.equip else Access()

    @naming_obstacles()
    def judge(self, exercise: Exercise, files: Files) -> Verdict:
        once = partial(self._judge_once, exercise, files, self._kit(exercise))
        return machine.despite_trouble(once, self.sandbox, self.control)

    def _judge_once(self, exercise: Exercise, files: Files, kit: Any, evidence: machine.Evidence) -> Verdict:
        toolchain, words = self._toolchain(exercise.language), partial(output.worded, self.prompts, exercise)
        trial = evidence.leftovers.enter_context(self._trial(exercise, self.settings.test_timeout))
        evidence.commands, evidence.readable = trial.commands, trial.readable
        write_files(trial.work, {name: text for name, text in files.items() if exercise.may_write(name)})
        report = toolchain.test(trial, kit)
        evidence.text = report.output
        failure, note = self._outcome(trial, report, words)
        text = toolchain.clean(output.without_paths(report.output, trial.work, trial.scratch))
        # Where a command was killed, the end of its output is a matter of chance.
        killed = any(done.timed_out or done.exceeded for done in trial.commands)
        text = output.cut(output.without_noise(text), words("tests_output_cut"), keep_end=not killed)
        return Verdict(
            failure=failure,
            output=f"{text}\n\n{note}".strip(),
            tests_passed=report.passed,
            tests_failed=report.failed,
            tests_skipped=report.skipped,
            failed_tests=report.failed_tests,
            seconds=sum(done.seconds for done in trial.commands),
        )

    def _outcome(self, trial: Trial, report: Report, words: Callable[..., str]) -> tuple[Failure | None, str]:
        """The failure, and a line for whatever the runner's own output may not show."""
        failure = Failure.TESTS_FAILED if report.compiled else Failure.DID_NOT_COMPILE
        for done in trial.commands:
            if done.timed_out:
                return Failure.TIMED_OUT, words("tests_timed_out", seconds=f"{self.settings.test_timeout:g}")
            if done.exceeded:
                return failure, words("tests_over_limit", limit=done.exceeded)
        if not report.compiled:
            return failure, ""
        if not report.complete:
            return failure, words("tests_incomplete")
        if report.failed:
            return failure, ""
        if status := next((done.status for done in trial.commands if done.status), 0):
            return failure, words("tests_exit_status", status=status)
        return None, ""

    def _probe(self, exercise: Exercise, toolchain: Toolchain[Any], kit: Any) -> str:
        """What went wrong, or nothing."""

        def once(evidence: machine.Evidence) -> Verdict:
            assert toolchain.probe
            with self._trial(exercise, _PROBE_SECONDS) as trial:
                evidence.commands = trial.commands
                done = toolchain.probe(trial, kit)
            evidence.text = done.output.strip() or f"its probe ended with status {done.status}"
            return Verdict(failure=Failure.TESTS_FAILED if done.status else None, output=evidence.text)

        try:
            return _fault(machine.despite_trouble(once, self.sandbox, self.control)) if toolchain.probe else ""
        except ExerciseError as error:
            return str(error)

    def _fault_of_reference(self, exercise: Exercise) -> str:
        try:
            verdict = self.judge(exercise, exercise.reference())
            if not verdict.passed and repair(thorough=True):
                verdict = self.judge(exercise, exercise.reference())
        except (BadInput, ExerciseError) as error:
            return f"{exercise.id}: {error}"
        return "" if verdict.passed else f"{exercise.id}: {_fault(verdict)}"

    @contextmanager
    def _trial(self, exercise: Exercise, seconds: float) -> Iterator[Trial]:
        with self._needs(exercise).workbench() as trial:
            exercise.copy_to(trial.work)
            yield replace(trial, seconds_left=seconds)

    def _needs(self, exercise: Exercise) -> Needs:
        return Needs(exercise, self.settings.all_tests, self.reference, self.sandbox, self.control)

    def _kit(self, exercise: Exercise) -> Any:
        return _prepared(self._toolchain(exercise.language), self._needs(exercise), exercise.digest(), cache_dir())

    def _toolchain(self, language: str) -> Toolchain[Any]:
        native: Toolchain[Any] | None = None
        if language in LANGUAGES and find_spec(f"{__package__}.{language}"):  # a folder here, which defines TOOLCHAIN
            native = import_module(f"{__package__}.{language}").TOOLCHAIN
        if command := self.settings.test_commands.get(language):
            return custom.toolchain(language, command, native)
        if declared := self.settings.toolchains.get(language):
            runner = import_module(f"{__package__}.declared.runner")  # the readers of reports are slow to import
            native = runner.toolchain(language, declared, self.sandbox, self.settings.test_timeout)
        if native is None:
            raise BadInput(
                f"There is no toolchain for {language}.{did_you_mean(language, LANGUAGES)} "
                f"Declare one in a toolchain.toml (see docs/tasks.md), or give --test-command {language}=COMMAND."
            )
        return native


def _fault(verdict: Verdict) -> str:
    return "" if verdict.passed else " ".join(verdict.output.split())[-400:] or str(verdict.failure)


@lru_cache(maxsize=512)
def _prepared(toolchain: Toolchain[Any], needs: Needs, _digest: str, _cache: Path) -> Any:
    return toolchain.prepare(needs)
