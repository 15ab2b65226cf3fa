"""Go: `go test ./...`, vet included, over a private view of a warm build cache."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercise import write_files
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_ENV = {
    **dict.fromkeys(("GOOS", "GOARCH", "GOEXPERIMENT", "GOROOT", "GOCACHEPROG"), ""),
    **dict.fromkeys(("GOENV", "GOWORK", "GOPROXY"), "off"),
    "GOFLAGS": "-buildvcs=false",
    "GOTOOLCHAIN": "local",
    "GO111MODULE": "on",
    "CGO_ENABLED": "0",
}
# A solution may import any other standard package too; it is then compiled in the private cache.
_WARM = """
    bufio bytes cmp container/heap container/list container/ring context crypto/rand encoding/binary encoding/csv
    encoding/hex encoding/json errors fmt hash/fnv io io/ioutil log maps math math/big math/bits math/cmplx math/rand
    os regexp slices sort strconv strings sync sync/atomic text/tabwriter text/template time unicode unicode/utf8
"""
_GUARD = "TestHarnessFlags"
_GUARD_SOURCE = Path(__file__).with_name("flags_test.go.txt")
# Outcomes also go to a file, so that none is lost when a solution prints more than the sandbox keeps.
_SCRIPT = """
    { "$@" 2>&1; echo $? > ../status; } | sed -E '/"Action":"(pass|fail|skip)"/w ../outcomes'
    read -r status < ../status; exit "$status"
"""
_LISTING = '{{.ImportPath}}\t{{.Name}}\t{{.Dir}}\t{{join .TestGoFiles "/"}}/{{join .XTestGoFiles "/"}}'
_COMMENT_OR_STRING = re.compile(r"//.*|/\*[\s\S]*?\*/|`[^`]*`|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'")
_TEST = re.compile(r"(Test(?![a-z])\w*)\(\w* ?\*testing\.T\)")
_OPT_IN_TAG = re.compile(r"^//go:build (?!(?:ignore|windows|darwin|race)$)(\w+)$", re.MULTILINE)
_NOISE = (
    (r"(?m)^(\s*--- \w+: .*) \(\d+\.\d+s\)$", r"\1"),
    (r"(?m)^((?:ok|FAIL)\s+\S+)\t\d+\.\d+s", r"\1"),
    (r"\bgoroutine \d+(?: gp=\S+ m=\S+(?: mp=\S+)?)?", "goroutine N"),
    (r"(?m)^([\w./*()\[\]-]+)\([{0_.][0-9a-fx{}?,. _]*\)$", r"\1(...)"),
    (r"(?m) \+0x[0-9a-f]+(?: fp=.*)?$", ""),
    (r"\bgo-build\d+", "go-build"),
    (r"(?m)^\t/\S*?/src/", "\t"),
    (r"(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ", ""),
)


@dataclass(frozen=True)
class _Plan:
    tags: str
    packages: dict[str, tuple[str, str]]  # by import path: directory and name
    expected: dict[str, bool]  # by "package test": whether the pristine test may skip itself


@dataclass(frozen=True)
class Kit:
    root: Path
    warm: Path
    plan: _Plan


class _Event(msgspec.Struct, rename="pascal"):
    action: str = "output"
    package: str = ""
    test: str = ""
    output: str = ""


def _installation() -> tuple[Path, str]:
    return _inspect(require_program("go", "apt install golang-go"))


@cache
def _inspect(go: Path) -> tuple[Path, str]:
    root, version = run_tool([go, "env", "GOROOT", "GOVERSION"], env=_ENV).splitlines()
    return Path(root), version


def _go(*arguments: str, cwd: Path, build_cache: Path) -> str:
    return run_tool([_installation()[0] / "bin" / "go", *arguments], cwd, {**_ENV, "GOCACHE": str(build_cache)})


def _prepare(needs: Needs) -> Kit:
    root, version = _installation()
    warm = cached("go", (root, version, _WARM, _ENV), _warm_up)
    key = (version, needs.exercise.digest(), needs.all_tests)
    plan = cached("go-plan", key, lambda path: (path / "plan.json").write_bytes(msgspec.json.encode(_plan(needs))))
    return Kit(root, warm, msgspec.json.decode((plan / "plan.json").read_bytes(), type=_Plan))


def _warm_up(directory: Path) -> None:
    names = [name for name in _WARM.split() if (_installation()[0] / "src" / name).is_dir()]
    files = {
        "go.mod": "module warm\n\ngo 1.18\n",
        "warm.go": "package warm\n" + "".join(f'import _ "{name}"\n' for name in names),
        "warm_test.go": f"package warm\n{_GUARD_SOURCE.read_text()}",
    }
    with TemporaryDirectory() as module:
        write_files(Path(module), files)
        _go("test", "-count=1", cwd=Path(module), build_cache=directory)


def _plan(needs: Needs) -> _Plan:
    exercise = needs.exercise
    if re.search(r"(?m)^require\b", read_text(exercise.path / "go.mod")):
        raise BadInput(f"{exercise.id} needs other modules, and only Go's standard library is supported.")
    with TemporaryDirectory() as temporary:
        work, build_cache = Path(temporary).resolve() / "work", Path(temporary) / "cache"
        exercise.copy_to(work)
        tests = "\n".join(map(read_text, work.rglob("*_test.go")))
        tags = ",".join(sorted(set(_OPT_IN_TAG.findall(tests)))) if needs.all_tests else ""
        # Fails if this Go is too old for go.mod, or for a package that the tests import.
        _go("list", f"-tags={tags}", "-test", "-deps", "./...", cwd=work, build_cache=build_cache)
        plan = _Plan(tags, {}, {})
        listing = _go("list", f"-tags={tags}", "-f", _LISTING, "./...", cwd=work, build_cache=build_cache)
        for package, name, folder, files in (line.split("\t") for line in listing.splitlines()):
            plan.packages[package] = (os.path.relpath(folder, work), name)
            for path in (Path(folder, file) for file in files.split("/") if file):
                if path.relative_to(work).as_posix() not in exercise.editable:
                    plan.expected.update({f"{package} {test}": skips for test, skips in _tests_in(read_text(path))})
    return plan


def _tests_in(source: str) -> Iterator[tuple[str, bool]]:
    for function in re.split(r"(?m)^func ", _COMMENT_OR_STRING.sub("", source)):
        if test := _TEST.match(function):
            yield test[1], ".Skip" in function


def _equip(trial: Trial, kit: Kit) -> Access:
    """Go writes to its cache, so it gets its own, made of links to the read-only one."""
    private, config = trial.scratch / "go-cache", trial.scratch / "config"
    # With these two files, go neither trims the cache nor starts its telemetry process.
    write_files(trial.scratch, {"go-cache/trim.txt": str(int(time.time())), "config/go/telemetry/mode": "off"})
    for folder, names in _entries(kit.warm).items():
        (private / folder).mkdir()
        for name in names:
            os.symlink(f"{kit.warm}/{folder}/{name}", f"{private}/{folder}/{name}")  # noqa: PTH211 (pathlib is slow)
    env = {**_ENV, "GOCACHE": str(private), "XDG_CONFIG_HOME": str(config)}
    return Access({**env, "PATH": f"{kit.root / 'bin'}{os.pathsep}{os.defpath}"}, [kit.root, kit.warm])


@cache
def _entries(warm: Path) -> dict[str, list[str]]:
    return {folder.name: [path.name for path in folder.iterdir()] for folder in warm.glob("??")}


def _go_test(trial: Trial, kit: Kit) -> Completed:
    access = _equip(trial, kit)
    # These two settings save the compiler time. The tests themselves run without them.
    env = {**access.env, "GOGC": "800", "GOMAXPROCS": "1"}
    options = ["-json", "-count=1", "-timeout=0", f"-tags={kit.plan.tags}", "-exec=env -u GOGC -u GOMAXPROCS"]
    return trial.run(["sh", "-c", _SCRIPT, "sh", "go", "test", *options, "./..."], env=env, readable=access.readable)


def _probe(trial: Trial, kit: Kit) -> Completed:
    for path in trial.work.rglob("*.go"):
        path.unlink()
    (trial.work / "probe_test.go").write_text(f"package probe\n{_GUARD_SOURCE.read_text()}")
    return _go_test(trial, kit)


def _test(trial: Trial, kit: Kit) -> Report:
    for folder, name in kit.plan.packages.values():
        (trial.work / folder / "zz_harness_test.go").write_text(f"package {name}\n{_GUARD_SOURCE.read_text()}")
    output = _as_text(_go_test(trial, kit).output)
    events = [event for event in _events(trial.read(trial.work.parent / "outcomes")) if event.test]
    guards = [event.action for event in events if event.test == _GUARD]
    outcomes = {f"{event.package} {event.test}": event.action for event in events if event.test != _GUARD}
    skipped = [test.partition(" ") for test, action in outcomes.items() if action == "skip"]
    counts = Counter(outcomes.values())
    return Report(
        output=output,
        compiled=bool(events) or not re.search(r"\[(build|setup) failed\]|\A\S+\.go:\d+", output),
        passed=counts["pass"],
        failed=counts["fail"],
        skipped=counts["skip"],
        complete=kit.plan.expected.keys() <= outcomes.keys()
        and all(kit.plan.expected.get(f"{package} {test.partition('/')[0]}") for package, _, test in skipped)
        and (counts["fail"] > 0 or guards == ["pass"] * len(kit.plan.packages)),
    )


def _events(text: str) -> Iterator[_Event]:
    for line in text.split("\n"):
        try:
            yield msgspec.json.decode(line, type=_Event)
        except msgspec.DecodeError:
            # Before Go 1.24, the compiler's messages come as plain text.
            if not line.startswith('{"Time"'):
                yield _Event(output=f"{line}\n")


def _as_text(stream: str) -> str:
    """What `go test` prints without -v: the messages of the tests that did not pass, each under its name."""
    texts: defaultdict[tuple[str, object], list[str]] = defaultdict(list)
    for number, event in enumerate(_events(stream)):
        key = (event.package, event.test or number)
        if event.action == "pass":
            texts.pop(key, None)
        elif event.output.startswith("=== RUN"):
            texts[key].append(f"--- UNFINISHED: {event.test}\n")
        elif event.output.lstrip().startswith(("--- FAIL:", "--- SKIP:")):
            texts[key][:1] = ["    " * event.test.count("/") + event.output.lstrip()]
        elif event.output and not event.output.startswith(("=== PAUSE", "=== CONT", "=== NAME")):
            texts[key].append(event.output)
    return "".join(line for lines in texts.values() for line in lines)


TOOLCHAIN = Toolchain(
    language="go",
    version=lambda: _installation()[1],
    prepare=_prepare,
    probe=_probe,
    test=_test,
    equip=_equip,
    clean=lambda text: substitute(_NOISE, text),
)
