"""Go: what `go test ./...` does, vet included."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from polyglot_harness.judging.go import build as go_build
from polyglot_harness.judging.go.build import GUARD_FILE, PROGRAM, Build
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_GUARD = "TestHarnessFlags"
_MARK = "\x16"  # starts each line that the testing package itself prints
# Outcomes also go to a file, so that none is lost when a solution prints more than the sandbox keeps.
_RUN = f"""
    echo built > ../built
    {{ {PROGRAM} -test.v=test2json -test.paniconexit0 2>&1; echo $? > ../status; }} | sed '/{_MARK}--- /w ../outcomes'
    read -r status < ../status; exit "$status"
"""
_OUTCOME = re.compile(rf"{_MARK}--- (PASS|FAIL|SKIP): (\S+)")
_MARKED_LINE = re.compile(rf"{_MARK}(?:(?:===|---) (\w+):? +(\S*))?.*\n?")
# Only the go command gives these their meaning.
_DIRECTIVE = re.compile(r"//go:|\+build")
_COMMENT_OR_STRING = re.compile(r"//.*|/\*[\s\S]*?\*/|`[^`]*`|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'")
_TEST = re.compile(r"(Test(?![a-z])\w*)\(\w* ?\*testing\.T\)")
_NOISE = (
    (r"(?m)^((?:ok|FAIL)\s+\S+)\t\d+\.\d+s", r"\1"),
    (r"(?m)^( *--- \w+: .*) \(\d+\.\d+s\)$", r"\1"),
    (r"\bgoroutine \d+(?: gp=\S+ m=\S+(?: mp=\S+)?)?", "goroutine N"),
    (r"(?m)\([{0_.][0-9a-fx{}?,. _]{0,500}\)$(?=\n\t)", "(...)"),
    (r"(?m) \+0x[0-9a-f]+(?: fp=.*)?$", ""),
    (r"\bgo-build\d+", "go-build"),
    (r"(?m)^\t/\S*?/src/", "\t"),
    (r"(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ", ""),
)


@dataclass(frozen=True)
class Kit:
    build: Build
    expected: dict[str, bool]  # by name: whether the pristine test may skip itself


def _prepare(needs: Needs) -> Kit:
    build = go_build.prepare(needs)
    names = [name for name in build.plan.tests if name not in (GUARD_FILE, *needs.exercise.editable)]
    return Kit(build, dict(test for name in names for test in _tests_in(read_text(needs.exercise.path / name))))


def _tests_in(source: str) -> Iterator[tuple[str, bool]]:
    for function in re.split(r"(?m)^func ", _COMMENT_OR_STRING.sub("", source)):
        if test := _TEST.match(function):
            yield test[1], ".Skip" in function


def _build_and_run(trial: Trial, steps: list[list[str]], access: Access) -> Completed:
    # These two settings save the compiler's time. The tests run without them.
    script = "".join(f"GOGC=800 GOMAXPROCS=1 {shlex.join(step)} || exit\n" for step in steps)
    return trial.run(["sh", "-c", script + _RUN], env=access.env, readable=access.readable)


def _directly(trial: Trial, build: Build) -> Completed:
    return _build_and_run(trial, go_build.direct_steps(trial, build), Access(readable=[build.root, build.warm]))


def _by_go_command(trial: Trial, build: Build) -> Completed:
    step = ["go", "test", "-c", f"-tags={build.plan.tags}", "-o", PROGRAM]
    return _build_and_run(trial, [step], go_build.equip(trial, build))


def _probe(trial: Trial, kit: Kit) -> Completed:
    for path in trial.work.glob("*.go"):
        path.unlink()
    (trial.work / GUARD_FILE).write_text(go_build.guard("probe"))
    return _by_go_command(trial, kit.build)


def _run(trial: Trial, build: Build) -> Completed:
    (trial.work / GUARD_FILE).write_text(go_build.guard(build.plan.name))
    editable = trial.needs.exercise.editable
    unusual = any(name.endswith("_test.go") or _DIRECTIVE.search(trial.read(trial.work / name)) for name in editable)
    if build.plan.plain and not unusual:
        done = _directly(trial, build)
        if _was_built(trial) or "could not import" not in done.output:
            return done
        trial.withdraw(done)
    return _by_go_command(trial, build)


def _was_built(trial: Trial) -> bool:
    return bool(trial.read(trial.work.parent / "built"))


def _test(trial: Trial, kit: Kit) -> Report:
    done = _run(trial, kit.build)
    if not _was_built(trial):
        return Report(output=f"{done.output.rstrip()}\nFAIL\t{kit.build.plan.package} [build failed]", compiled=False)
    outcomes = {test: outcome for outcome, test in _OUTCOME.findall(trial.read(trial.work.parent / "outcomes"))}
    flags_intact = outcomes.pop(_GUARD, None) == "PASS"
    counts = Counter(outcomes.values())
    skips_allowed = all(kit.expected.get(test.partition("/")[0]) for test in outcomes if outcomes[test] == "SKIP")
    return Report(
        output=_without_passes(done.output),
        passed=counts["PASS"],
        failed=counts["FAIL"],
        skipped=counts["SKIP"],
        complete=kit.expected.keys() <= outcomes.keys() and skips_allowed and (flags_intact or counts["FAIL"] > 0),
    )


def _without_passes(verbose: str) -> str:
    """Like `go test` without -v: what each test that did not pass has printed, under its name."""
    first, *rest = _MARKED_LINE.split(verbose)
    printed, outcomes, current = {"": [first]}, {}, ""
    for word, test, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if word in ("PASS", "FAIL", "SKIP"):
            outcomes[test] = word
            test = current if word == "FAIL" else ""  # a panic is printed after the test's last line
        current = test or ""
        printed.setdefault(current, []).append(text)
    lines = printed.pop("")
    for test, texts in printed.items():
        if outcomes.get(test) != "PASS":
            lines += ["    " * test.count("/"), f"--- {outcomes.get(test, 'UNFINISHED')}: {test}\n", *texts]
    return "".join([*lines, *re.findall(rf"{_MARK}((?:PASS|FAIL)\n)", verbose)[-1:]])


TOOLCHAIN = Toolchain(
    language="go",
    version=lambda: go_build.installation()[1],
    prepare=_prepare,
    probe=_probe,
    test=_test,
    equip=lambda trial, kit: go_build.equip(trial, kit.build),
    clean=lambda text: substitute(_NOISE, text),
)
