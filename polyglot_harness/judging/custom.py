"""A user's shell command in place of a toolchain. It is judged by its exit status alone."""

import os
import re
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.judging.cache import UnmetDependency
from polyglot_harness.judging.declared import programs
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_FIRST_PROGRAM = re.compile(r"\s*([\w./+~-]+)(?:\s|$)")
# Prints the first of its arguments that is out of reach: the command's program, or a file that the command names.
_PROBE = """
command -v "$1" >/dev/null || { echo "$1"; exit 1; }
shift
for file; do head -c 1 "$file" >/dev/null 2>&1 || { echo "$file"; exit 1; }; done
"""


@cache
def toolchain(language: str, command: str, native: Toolchain[Any] | None) -> Toolchain[Any]:
    lender = native if native and native.equip and native.equips_commands else None
    return Toolchain(
        language=language,
        version=lambda: f"command: {command}",
        prepare=partial(_prepare, lender),
        probe=partial(_probe, command, lender),
        test=partial(_test, command, lender),
        clean=lambda text: programs.without_durations(native.clean(text) if native else text),
        equip=partial(_equip, lender),
        dependencies=partial(_dependencies, lender),
    )


def _prepare(lender: Toolchain[Any] | None, needs: Needs) -> Any:
    try:
        return lender.prepare(needs) if lender else None
    except UnmetDependency:
        raise
    except BadInput:
        return None  # the command may be there to run just what our own judge cannot


def _equip(lender: Toolchain[Any] | None, trial: Trial, kit: Any) -> Access:
    return lender.equip(trial, kit) if lender and lender.equip and kit else Access()


def _dependencies(lender: Toolchain[Any] | None, kit: Any) -> Mapping[str, str]:
    return lender.dependencies(kit) if lender and lender.dependencies and kit else {}


def _access(command: str, lender: Toolchain[Any] | None, trial: Trial, kit: Any) -> Access:
    lent = _equip(lender, trial, kit)
    path = os.pathsep.join(filter(None, [lent.env.get("PATH"), os.environ["PATH"]]))
    return Access({**lent.env, "PATH": path}, [*lent.readable, *programs.readable_for(programs.words_of(command))])


def _probe(command: str, lender: Toolchain[Any] | None, trial: Trial, kit: Any) -> Completed:
    refusal = f"The test command for {trial.needs.exercise.language} cannot run:"
    if (done := trial.run(["sh", "-n", "-c", command])).status:
        raise BadInput(f"{refusal} {done.output.strip()}.")
    program = match[1] if (match := _FIRST_PROGRAM.match(command)) else "true"
    files = [word for word in programs.words_of(command) if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
    access = _access(command, lender, trial, kit)
    done = trial.run(["sh", "-c", _PROBE, "sh", program, *files], env=access.env, readable=access.readable)
    if done.status:
        raise BadInput(f"{refusal} {programs.why_missing(done.output.strip(), trial.sandbox)}")
    return done


def _test(command: str, lender: Toolchain[Any] | None, trial: Trial, kit: Any) -> Report:
    exercise = trial.needs.exercise
    language = language_named(exercise.language)
    if rule := language.enable_tests:
        for name in (name for name in exercise.tests if name.endswith(language.suffixes)):
            (trial.work / name).write_text(re.sub(*rule, read_text(trial.work / name)), encoding="utf-8")
    access = _access(command, lender, trial, kit)
    done = trial.run(["sh", "-c", command], env=access.env, readable=access.readable)
    missing = programs.missing_program(done.output) if done.status == 127 else None
    if missing and not _is_the_solutions(missing, command, trial):
        raise ExerciseError(f"The test command could not run: {programs.why_missing(missing, trial.sandbox)}")
    return Report(output=done.output, complete=True)


def _is_the_solutions(program: str, command: str, trial: Trial) -> bool:
    """Whether the solution should have built this program, or is itself what calls it."""
    if "/" in program and not program.startswith(("/", "~")):
        return True
    solution = "\n".join(trial.read(trial.work / name) for name in trial.needs.exercise.editable)
    return program in programs.words_of(solution) and program not in programs.words_of(command)
