"""A user's shell command in place of a toolchain. It is judged by its exit status alone."""

import os
import re
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.sandbox.installation import installation
from polyglot_harness.userfiles import read_text

# What the original does to the listed test files before it runs an exercise's own command.
_ENABLE_TESTS = {"java": (r"@Disabled\([^)]*\)", ""), "javascript": (r"\bxtest\(", "test(")}
_FIRST_PROGRAM = re.compile(r"\s*([\w./+-]+)(?:\s|$)")
_NOT_FOUND = re.compile(r"^\S*sh: .*not found$", re.MULTILINE)
_DURATION = re.compile(r"\b\d+(?:\.\d+ ?s(?:ec(?:onds)?)?| ?ms)\b|(?<= in )(?:\d+m )?\d+s\b")


@cache
def toolchain(language: str, command: str, native: Toolchain[Any] | None) -> Toolchain[Any]:
    return Toolchain(
        language=language,
        version=lambda: f"command: {command}",
        prepare=partial(_prepare, native),
        probe=partial(_probe, command),
        test=partial(_test, command, native),
        clean=lambda text: _DURATION.sub("<time>", native.clean(text) if native else text),
    )


def _prepare(native: Toolchain[Any] | None, needs: Needs) -> Any:
    return native.prepare(needs) if native and native.equip else None


def _probe(command: str, trial: Trial, _kit: Any) -> Completed:
    program = match[1] if (match := _FIRST_PROGRAM.match(command)) else "true"
    script = 'sh -n -c "$1" && { command -v "$2" || { echo "$2 was not found"; exit 1; }; }'
    done = trial.run(
        ["sh", "-c", script, "sh", command, program], env={"PATH": os.environ["PATH"]}, readable=_readable(command)
    )
    if done.status:
        raise BadInput(f"The test command for {trial.needs.exercise.language} cannot run: {done.output.strip()}.")
    return done


def _test(command: str, native: Toolchain[Any] | None, trial: Trial, kit: Any) -> Report:
    exercise = trial.needs.exercise
    if rule := _ENABLE_TESTS.get(exercise.language):
        for name in exercise.tests:
            (trial.work / name).write_text(re.sub(*rule, read_text(trial.work / name)), encoding="utf-8")
    access = native.equip(trial, kit) if native and native.equip else Access()
    path = os.pathsep.join(filter(None, [access.env.get("PATH"), os.environ["PATH"]]))
    done = trial.run(
        ["sh", "-c", command], env={**access.env, "PATH": path}, readable=[*access.readable, *_readable(command)]
    )
    if done.status == 127 and (missing := _NOT_FOUND.search(done.output)):
        raise ExerciseError(f"The test command could not run: {missing[0]}")
    return Report(output=done.output, complete=True)


def _readable(command: str) -> list[Path]:
    """The installations of the programs on the user's PATH, and whatever POLYGLOT_READABLE adds."""
    folders = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs = [shutil.which(word) for word in re.findall(r"[\w./+-]+", command)]
    programs += [str(folder / "python") for folder in folders if (folder.parent / "pyvenv.cfg").exists()]
    # A program is often a link into its real installation.
    folders += [Path(program).resolve().parent for program in programs if program and Path(program).is_absolute()]
    paths = [path for folder in folders for path in installation(folder)]
    paths += [Path(entry).resolve() for entry in os.environ.get("POLYGLOT_READABLE", "").split(os.pathsep) if entry]
    return sorted({path for path in paths if os.access(path, os.R_OK)})
