"""Give the verdict on a set of files, in any language."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, RunStopped, did_you_mean
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.judging import custom, output
from polyglot_harness.judging.cache import cache_dir, require_intact
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.records import Failure, Files, Verdict
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import JudgeSettings

LANGUAGES = ("cpp", "go", "java", "javascript", "python", "rust")
"""Each has a module of its name here, which defines TOOLCHAIN."""

_PROBE_SECONDS = 300.0
_MIN_FREE_BYTES = 100_000_000
_probed: set[tuple[object, ...]] = set()


@dataclass(frozen=True)
class Judge:
    settings: JudgeSettings
    sandbox: Sandbox
    control: Control
    reference: bool = False

    def versions(self, languages: Iterable[str]) -> dict[str, str]:
        return {language: self._toolchain(language).version() for language in sorted(set(languages))}

    def prepare(self, exercise: Exercise) -> None:
        """Build what the exercise needs, and see that the toolchain works in this sandbox."""
        toolchain, kit = self._toolchain(exercise.language), self._kit(exercise)
        key = (toolchain, self.sandbox.kind, cache_dir())
        if toolchain.probe is None or key in _probed:
            return
        with self._trial(exercise, _PROBE_SECONDS) as trial:
            done = toolchain.probe(trial, kit)
        if done.status or done.timed_out:
            raise RunStopped(
                f"The {exercise.language} toolchain does not work here: {' '.join(done.output.split())[-400:]} "
                f"If its prepared files are damaged, delete {cache_dir()}/{exercise.language}-*."
            )
        _probed.add(key)

    def dependencies(self, exercise: Exercise) -> dict[str, str]:
        """The version of each library that preparation fetched for the exercise."""
        toolchain = self._toolchain(exercise.language)
        return dict(sorted(toolchain.dependencies(self._kit(exercise)).items())) if toolchain.dependencies else {}

    def equip(self, exercise: Exercise, scratch: Path, workspace: Path) -> Access:
        """Let an agent build and test offline. Call it once, when the files are there and the agent has not yet run."""
        toolchain = self._toolchain(exercise.language)
        trial = Trial(self._needs(exercise), scratch, workspace, _PROBE_SECONDS, self.sandbox, self.control, [], True)
        return toolchain.equip(trial, self._kit(exercise)) if toolchain.equip else Access()

    def judge(self, exercise: Exercise, files: Files) -> Verdict:
        toolchain, kit = self._toolchain(exercise.language), self._kit(exercise)
        with self._trial(exercise, self.settings.test_timeout) as trial:
            write_files(trial.work, {name: text for name, text in files.items() if exercise.may_write(name)})
            report = toolchain.test(trial, kit)
        failure, note = self._outcome(trial, report)
        if failure:
            require_intact()
        text = toolchain.clean(output.without_paths(report.output, trial.work, trial.scratch))
        # Where a command was killed, the end of its output is a matter of chance.
        killed = any(done.timed_out or done.exceeded for done in trial.commands)
        text = output.cut(output.without_noise(text), keep_end=not killed)
        return Verdict(
            failure=failure,
            output=f"{text}\n\n{note}".strip(),
            tests_passed=report.passed,
            tests_failed=report.failed,
            tests_skipped=report.skipped,
            failed_tests=report.failed_tests,
            seconds=sum(done.seconds for done in trial.commands),
        )

    def _outcome(self, trial: Trial, report: Report) -> tuple[Failure | None, str]:
        """The failure, and a line for whatever the runner's own output may not show."""
        failure = Failure.TESTS_FAILED if report.compiled else Failure.DID_NOT_COMPILE
        for done in trial.commands:
            if done.timed_out:
                return Failure.TIMED_OUT, f"The tests timed out after {self.settings.test_timeout:g} seconds."
            if done.exceeded:
                return failure, f"The tests were stopped: they exceeded the limit on {done.exceeded}."
        if not report.compiled:
            return failure, ""
        if not report.complete:
            return failure, "The tests ended early, or some were skipped: not every expected test ran."
        if report.failed:
            return failure, ""
        if status := next((done.status for done in trial.commands if done.status), 0):
            return failure, f"The test command exited with status {status}."
        return None, ""

    @contextmanager
    def _trial(self, exercise: Exercise, seconds: float) -> Iterator[Trial]:
        with self.control.test_slot(), self.sandbox.scratch() as scratch:
            if shutil.disk_usage(scratch).free < _MIN_FREE_BYTES:
                raise RunStopped(f"The disk that holds {scratch.parent} is nearly full, so tests cannot be trusted.")
            # Build files take the project's name from the directory's.
            work = scratch / "exercise" / exercise.name
            exercise.copy_to(work)
            yield Trial(self._needs(exercise), scratch, work, seconds, self.sandbox, self.control)

    def _needs(self, exercise: Exercise) -> Needs:
        return Needs(exercise, self.settings.all_tests, self.reference, self.sandbox, self.control)

    def _kit(self, exercise: Exercise) -> Any:
        return _prepared(self._toolchain(exercise.language), self._needs(exercise), exercise.digest(), cache_dir())

    def _toolchain(self, language: str) -> Toolchain[Any]:
        native: Toolchain[Any] | None = None
        if language in LANGUAGES:
            native = import_module(f"{__package__}.{language}").TOOLCHAIN
        if command := self.settings.test_commands.get(language):
            return custom.toolchain(language, command, native)
        if native is None:
            raise BadInput(
                f"There is no toolchain for {language}.{did_you_mean(language, LANGUAGES)} "
                f"Give one with --test-command {language}=COMMAND."
            )
        return native


@lru_cache(maxsize=512)
def _prepared(toolchain: Toolchain[Any], needs: Needs, _digest: str, _cache: Path) -> Any:
    return toolchain.prepare(needs)
