"""TypeScript: JavaScript's jest runner, which first checks the types and then lets the compiler transform each file."""

import re
from dataclasses import replace

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging import javascript
from polyglot_harness.judging.reports import Report
from polyglot_harness.judging.toolchain import Needs, Trial

_TOOLS = {"typescript": "5.9.3", "jest": "29.7.0", "@types/jest": "29.5.14", "@types/node": "20.19.43"}
_STOOD_IN_FOR = re.compile(r"(@types/|ts-)?jest|@jest/globals|expect|ts-node|tsx|tstyche|.*(babel|eslint|prettier).*")


def _test_files(exercise: Exercise) -> list[str]:
    """Where some are named as tests, the others are their helpers."""
    sources = [name for name in exercise.tests if re.search(r"(?<!\.d)\.[cm]?tsx?$", name)]
    return [name for name in sources if re.search(r"[._-](test|spec)\.\w+$", name)] or sources


def _prepare(needs: Needs) -> javascript.NodeKit:
    exercise, declared = needs.exercise, javascript.declared_packages(needs.exercise)
    if not _test_files(exercise):
        raise BadInput(f"{exercise.id} lists no test that is written in TypeScript.")
    packages = _TOOLS | {name: each for name, each in declared.items() if not _STOOD_IN_FOR.fullmatch(name)}
    packages |= javascript.read_package(exercise.path).dependencies
    if not re.fullmatch(r"[~^]?[45](\.[\dx]+){0,2}", (compiler := packages["typescript"]).strip()):
        raise BadInput(f"The judge takes typescript 4 or 5, not {compiler}. Declare a toolchain for {exercise.id}.")
    return javascript.install(needs, packages, "warmup-typescript", ["--typescript=none", "warmup.test.ts"])


def _test(trial: Trial, kit: javascript.NodeKit) -> Report:
    # Exercism ships all tests but the first switched off. Elsewhere an `xit` means what it says.
    enable = "all" if trial.needs.all_tests else "none" if trial.needs.exercise.reference_folder else "x"
    return javascript.run_jest(trial, kit, [f"--typescript={enable}", *_test_files(trial.needs.exercise)])


TOOLCHAIN = replace(javascript.TOOLCHAIN, prepare=_prepare, test=_test)
