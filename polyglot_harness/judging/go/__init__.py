"""Go: `go test ./...`, vet included, with a warm build cache."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.go import modules as go_modules
from polyglot_harness.judging.go.modules import Modules
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.toolchain import Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_GUARD, _GUARD_FILE = "TestHarnessFlags", "zz_harness_test.go"
_MARK = "\x16"  # starts each line that the testing package itself prints
# The go command starts each package's test program through this script, in that package's folder.
# The program prints past the go command, which would keep all of its output in memory.
_START = f"""
    unset GOGC GOMAXPROCS; exec >&3 2>&3 3>&-
    echo "{_MARK}--- PACKAGE: $(pwd -P)"; exec "$@" -test.v=test2json
"""
# GOGC and GOMAXPROCS save the compiler's time. A time limit of go's own would hide a deadlock.
# Outcomes also go to a file, so that none is lost when a solution prints more than the sandbox keeps.
# tee, unlike sed, holds back no output, which would be lost when the tests are killed.
_RUN = f"""
    {{ GOGC=800 GOMAXPROCS=1 go test -v -count=1 -timeout=0 "$@" 2>&1 3>&1; echo $? > ../status; }} |
        tee /dev/stderr | sed -n '/{_MARK}--- /w ../outcomes'
    read -r status < ../status; exit "$status"
"""
_PACKAGE = re.compile(rf"{_MARK}--- PACKAGE: (.*)\n")
_OUTCOME = re.compile(rf"{_MARK}--- (PASS|FAIL|SKIP): (\S+)")
_MARKED_LINE = re.compile(rf"{_MARK}(?:(?:===|---) (\w+):? +(\S*))?.*\n?")
# The go command's own remarks, which repeat what the tests have said.
_SUMMARY = re.compile(r"(?m)^(?:exit status \d+\n)?(?:ok|FAIL|\?) *\t\S+\t.*\n|^FAIL\n\Z")
_OPT_IN_TAG = re.compile(r"^//go:build (?!(?:ignore|windows|darwin|race)$)(\w+)$", re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r"//.*|/\*[\s\S]*?\*/|`[^`]*`|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'")
_TEST = re.compile(r"(Test(?![a-z])\w*)\(\w* ?\*testing\.T\)")
_NOISE = (
    (r"(?m)^((?:ok|FAIL)\s+\S+)\t\d+\.\d+s", r"\1"),
    (r"(?m)^( *--- \w+: .*) \(\d+\.\d+s\)$", r"\1"),
    (r"\bgoroutine \d+(?: gp=\S+ m=\S+(?: mp=\S+)?)?", "goroutine N"),
    (r"(?m)\([{0_.][0-9a-fx{}?,. _]{0,500}\)$(?=\n\t)", "(...)"),
    (r"(?m) \+0x[0-9a-f]+(?: fp=.*)?$", ""),
    (r"\bgo-build\d+", "go-build"),
    (r"(?m)^\t/\S*?/src/", "\t$GOROOT/src/"),
    (r"(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ", ""),
)


@dataclass(frozen=True)
class _Suites:
    tags: str
    packages: dict[str, str]  # by folder, the name of each package that has tests
    expected: dict[str, bool]  # by name: whether the pristine test may skip itself
    imported: list[str]  # the packages that come from other modules


@dataclass(frozen=True)
class GoKit:
    modules: Modules
    suites: _Suites


class _GoPackage(msgspec.Struct, rename="pascal"):
    """A package, from `go list -json`."""

    name: str = ""
    dir: str = ""
    imports: list[str] = []
    test_imports: list[str] = []
    x_test_imports: list[str] = []
    test_go_files: list[str] = []
    x_test_go_files: list[str] = []


def _prepare(needs: Needs) -> GoKit:
    exercise, modules = needs.exercise, go_modules.prepare(needs.exercise)
    key = (go_modules.installation(), exercise.name, exercise.digest(), needs.all_tests)
    listing = cached("go-suites", key, lambda path: _list_suites(needs, modules, path / "suites.json"))
    suites = msgspec.json.decode((listing / "suites.json").read_bytes(), type=_Suites)
    with go_modules.blaming(exercise):
        return GoKit(go_modules.with_compiled(modules, suites.imported) if suites.imported else modules, suites)


def _list_suites(needs: Needs, modules: Modules, saved: Path) -> None:
    exercise = needs.exercise
    with TemporaryDirectory() as temporary, go_modules.blaming(exercise):
        work = Path(temporary).resolve() / "work"
        exercise.copy_to(work)
        write_files(work, modules.files)
        tests = "\n".join(map(read_text, work.rglob("*_test.go")))
        tags = ",".join(sorted(set(_OPT_IN_TAG.findall(tests)))) if needs.all_tests else ""

        def listing(*options: str) -> str:
            build_cache = work.parent / "cache"
            return go_modules.go("list", *options, cwd=work, build_cache=build_cache, downloads=modules.downloads)

        module = listing("-m").strip()
        # With -e, a stub need not be valid Go, and a package that the solver must create need not exist.
        parts = re.findall(r"(?ms)^\{.*?^\}", listing("-e", "-json", f"-tags={tags}", "./..."))
        own = [msgspec.json.decode(part, type=_GoPackage) for part in parts]
        imports = {name for each in own for name in each.imports + each.test_imports + each.x_test_imports}
        foreign = sorted(name for name in imports - {"C"} if not f"{name}/".startswith(f"{module}/"))
        # This fails if a module is missing, or if this Go is too old for a package.
        imported = listing("-f={{if not .Standard}}{{.ImportPath}}{{end}}", *foreign).split() if foreign else []
        packages: dict[str, str] = {}
        expected: dict[str, bool] = {}
        for package in own:
            folder = Path(package.dir).relative_to(work)
            for name in (str(folder / name) for name in package.test_go_files + package.x_test_go_files):
                packages[str(folder)] = package.name
                if name not in exercise.editable:
                    expected |= dict(_tests_in(read_text(work / name), _prefix(str(folder))))
    if not packages:
        raise BadInput(f"{exercise.id} has no Go file whose name ends in _test.go.")
    suites = _Suites(tags, packages, expected, imported if modules.downloads else [])
    saved.write_bytes(msgspec.json.encode(suites))


def _prefix(folder: str) -> str:
    """What comes before a test's name: nothing in the top folder, and `store/` in the folder store."""
    return "" if folder == "." else f"{folder}/"


def _tests_in(source: str, prefix: str) -> Iterator[tuple[str, bool]]:
    for function in re.split(r"(?m)^func ", _COMMENT_OR_STRING.sub("", source)):
        if test := _TEST.match(function):
            yield prefix + test[1], ".Skip" in function


def _go_test(trial: Trial, kit: GoKit, packages: dict[str, str], pattern: str) -> Completed:
    guard = Path(__file__).with_name("flags_test.go.txt").read_text()
    for folder, name in packages.items():
        write_files(trial.work / folder, {_GUARD_FILE: f"package {name}\n{guard}"})
    write_files(trial.scratch, {"start.sh": _START})
    access = go_modules.equip(trial, kit.modules)
    options = (f"-exec=sh '{trial.scratch}/start.sh'", f"-tags={kit.suites.tags}")
    return trial.run(["sh", "-c", _RUN, "sh", *options, pattern], env=access.env, readable=access.readable)


def _test(trial: Trial, kit: GoKit) -> Report:
    suites = kit.suites
    for path in trial.work.rglob("*.go"):  # a solver takes back a file that it added by emptying it
        if not (path.stat().st_size or (trial.needs.exercise.path / path.relative_to(trial.work)).exists()):
            path.unlink()
    done = _go_test(trial, kit, suites.packages, "./...")
    before, *parts = _PACKAGE.split(_SUMMARY.sub("", done.output))
    output = re.sub(r"(?m)^# .*\n|^\./", "", before) + "".join(map(_without_passes, parts[1::2]))
    _, *logs = _PACKAGE.split(trial.read(trial.work.parent / "outcomes"))
    outcomes = {
        _prefix(os.path.relpath(folder, trial.work)) + test: outcome
        for folder, log in zip(logs[::2], logs[1::2], strict=True)
        for outcome, test in _OUTCOME.findall(log)
    }
    guards = [outcomes.pop(_prefix(folder) + _GUARD, None) for folder in suites.packages]
    counts = Counter(outcomes.values())
    may_skip = tuple(f"{test}/" for test, allowed in suites.expected.items() if allowed)
    skips_allowed = all(f"{test}/".startswith(may_skip) for test in outcomes if outcomes[test] == "SKIP")
    flags_intact = set(guards) == {"PASS"} or counts["FAIL"] > 0
    return Report(
        output=output,
        compiled=max(len(logs[::2]), len(parts[::2])) >= len(suites.packages),
        passed=counts["PASS"],
        failed=counts["FAIL"],
        failed_tests=tuple(sorted(test for test in outcomes if outcomes[test] == "FAIL")),
        skipped=counts["SKIP"],
        complete=suites.expected.keys() <= outcomes.keys() and skips_allowed and flags_intact,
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
    version=lambda: go_modules.installation()[1],
    prepare=_prepare,
    probe=lambda trial, kit: _go_test(trial, kit, {"harnessprobe": "probe"}, "./harnessprobe"),
    test=_test,
    equip=lambda trial, kit: go_modules.equip(trial, kit.modules),
    dependencies=lambda kit: kit.modules.versions,
    clean=lambda text: substitute(_NOISE, text),
)
