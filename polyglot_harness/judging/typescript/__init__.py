"""TypeScript: one process checks the types and then runs jest, both started from a V8 code cache."""

import re
from dataclasses import replace

import msgspec

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging import javascript
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.javascript import npm
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.judging.typescript import tools
from polyglot_harness.judging.typescript.tools import CompilerKit
from polyglot_harness.sandbox import Completed

# The runner prints one of these before any of a solution's code runs, so without one the fault is not the solution's.
_STARTED = re.compile(r"^(Checked the types|Running the tests)\.\n", re.MULTILINE)


def _test_files(exercise: Exercise) -> list[str]:
    """Where some are named as tests, the others are their helpers."""
    sources = [name for name in exercise.tests if re.search(r"(?<!\.d)\.[cm]?tsx?$", name)]
    return [name for name in sources if re.search(r"[._-](test|spec)\.\w+$", name)] or sources


def _prepare(needs: Needs) -> CompilerKit:
    if not _test_files(needs.exercise):
        raise BadInput(f"{needs.exercise.id} lists no test that is written in TypeScript.")
    kit = tools.prepare(needs)
    if configs := [path.read_bytes() for path in sorted(needs.exercise.path.glob("tsconfig*.json"))]:
        cached("typescript-config", (kit, configs), lambda _: _check_config(needs, kit))
    return kit


def _check_config(needs: Needs, kit: CompilerKit) -> None:
    with needs.workbench() as bench:
        needs.exercise.copy_to(bench.work)
        tools.link(kit, bench.work)
        done, _ = _run(bench, kit, [], "none")
    if done.status:
        raise BadInput(f"{needs.exercise.path / 'tsconfig.json'} is not valid: {one_line(done.output)}")


def _access(kit: CompilerKit) -> Access:
    env = {"PATH": f"{kit.tools / '.bin'}:{kit.node.parent}:/usr/bin:/bin", "TZ": "UTC"}
    return Access(env, [kit.tools, *filter(None, [kit.libraries]), kit.node, *kit.node.parents[1].glob("lib")])


def _run(trial: Trial, kit: CompilerKit, tests: list[str], enable: str) -> tuple[Completed, npm.JestCounts]:
    access = _access(kit)
    done = trial.run(tools.command(kit, trial.scratch, tests, enable), env=access.env, readable=access.readable)
    return done, npm.read_counts(trial.read(trial.scratch / "report.json"))


def _test(trial: Trial, kit: CompilerKit) -> Report:
    exercise = trial.needs.exercise
    tools.link(kit, trial.work)
    # Exercism ships all tests but the first switched off. Elsewhere an `xit` means what it says.
    enable = "all" if trial.needs.all_tests else "none" if exercise.reference_folder else "x"
    done, counts = _run(trial, kit, _test_files(exercise), enable)
    if not (_STARTED.search(done.output) or done.timed_out or done.exceeded):
        raise ExerciseError(f"The tests could not start (status {done.status}): {one_line(done.output)}")
    return Report(output=_STARTED.sub("", done.output), **msgspec.structs.asdict(counts))


def _probe(trial: Trial, kit: CompilerKit) -> Completed:
    """Judge the warm-up exercise, whose outcome is known."""
    bare = CompilerKit(kit.node, kit.tools)
    work = tools.warm_up_folder(bare, trial.scratch)
    done, counts = _run(replace(trial, work=work), bare, [tools.WARM_UP_TEST], "none")
    return replace(done, status=0 if tools.is_warm_up(counts) else 1)


def _equip(trial: Trial, kit: CompilerKit) -> Access:
    tools.link(kit, trial.work)
    return _access(kit)


TOOLCHAIN = Toolchain(
    language="typescript",
    version=javascript.TOOLCHAIN.version,
    prepare=_prepare,
    test=_test,
    clean=javascript.TOOLCHAIN.clean,
    probe=_probe,
    equip=_equip,
    dependencies=tools.versions,
)
