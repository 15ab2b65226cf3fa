"""Prepare Go's standard packages once, and build an exercise's test program against them."""

import json
import os
import re
import shlex
import shutil
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.toolchain import Access, Needs, Trial
from polyglot_harness.userfiles import read_text

PROGRAM = "../tests"
GUARD_FILE = "zz_harness_test.go"

_INSTALL = "the installer at https://go.dev/dl/"
_OLDEST = (1, 20)  # the first whose tests mark their own lines of output
# The user's own settings must not reach the verdict.
_ENV = {
    **dict.fromkeys(("GOOS", "GOARCH", "GOEXPERIMENT", "GOROOT", "GOCACHEPROG", "CGO_ENABLED"), ""),
    **dict.fromkeys(("GOENV", "GOWORK", "GOPROXY"), "off"),
    "GOFLAGS": "-buildvcs=false",
    "GOTOOLCHAIN": "local",
    "GO111MODULE": "on",
}
# A solution may import any other standard package too. The go command then compiles it, in a private cache.
_WARM = """
    bufio bytes cmp container/heap container/list container/ring context crypto/rand encoding/binary encoding/csv
    encoding/hex encoding/json errors flag fmt hash/fnv io io/ioutil log maps math math/big math/bits math/cmplx
    math/rand os reflect regexp runtime slices sort strconv strings sync sync/atomic text/tabwriter text/template
    time unicode unicode/utf8 unsafe
"""
_OPT_IN_TAG = re.compile(r"^//go:build (?!(?:ignore|windows|darwin|race)$)(\w+)$", re.MULTILINE)


@dataclass(frozen=True)
class Warm:
    """What `go test` used for a package that imports all of _WARM."""

    vet: list[str]  # the command, less its configuration file
    vet_config: dict[str, Any]
    link_config: str


@dataclass(frozen=True)
class Plan:
    package: str
    name: str
    tags: str
    language_version: str
    godebug: str
    sources: list[str]
    tests: list[str]
    main: str  # the source that the go command generates to call the tests
    plain: bool  # one package of Go files alone, which the go command's tools can build without it


@dataclass(frozen=True)
class Build:
    root: Path
    warm: Path
    plan: Plan


class _Module(msgspec.Struct, rename="pascal"):
    go_version: str = "1.16"


class _Package(msgspec.Struct, rename="pascal"):
    import_path: str
    name: str
    module: _Module
    go_files: list[str] = []
    test_go_files: list[str] = []
    x_test_go_files: list[str] = []
    godebug: str = msgspec.field(default="", name="DefaultGODEBUG")


def installation() -> tuple[Path, str]:
    return _inspect(require_program("go", _INSTALL))


@cache
def _inspect(go: Path) -> tuple[Path, str]:
    root, version = run_tool([go, "env", "GOROOT", "GOVERSION"], env=_ENV).split("\n")[:2]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise RunStopped(f"Go 1.20 or later is needed, not {version}. Install it with: {_INSTALL}")
    return Path(root), version


def guard(package_name: str) -> str:
    return f"package {package_name}\n{Path(__file__).with_name('flags_test.go.txt').read_text()}"


def prepare(needs: Needs) -> Build:
    root, version = installation()
    warm = cached("go", (root, version, _WARM, _ENV), _warm_up)
    key = (version, needs.exercise.digest(), needs.all_tests, guard(""))
    plan = cached("go-plan", key, lambda path: (path / "plan.json").write_bytes(msgspec.json.encode(_plan(needs))))
    return Build(root, warm, msgspec.json.decode((plan / "plan.json").read_bytes(), type=Plan))


def _go(*arguments: str, cwd: Path, build_cache: Path, with_stderr: bool = False) -> str:
    env = {**_ENV, "GOCACHE": str(build_cache), "GOTMPDIR": str(cwd.parent), "GOGC": "400"}
    return run_tool([installation()[0] / "bin" / "go", *arguments], cwd, env, with_stderr=with_stderr)


def _warm_up(directory: Path) -> None:
    names = [name for name in _WARM.split() if (installation()[0] / "src" / name).is_dir()]
    source = "package warm\n" + "".join(f'import _ "{name}"\n' for name in names)
    with TemporaryDirectory() as temporary:
        module = Path(temporary) / "warm"
        write_files(module, {"go.mod": "module warm\ngo 1.18\n", "warm.go": source, GUARD_FILE: guard("warm")})
        _go("test", cwd=module, build_cache=directory)
        # The second build finds the standard packages in the cache, and so names them by their lasting paths.
        write_files(module, {"warm.go": f"{source}var Changed = true\n"})
        log = _go("test", "-x", "-work", cwd=module, build_cache=directory, with_stderr=True)
        work = next(module.parent.glob("go-build*"))
        vet, config = re.findall(r"(?m)(\S+/vet'? .*) \$WORK/(\S+/vet\.cfg)$", log)[-1]
        vet_config = json.loads((work / config).read_text())
        for package, facts in vet_config["PackageVetx"].items():
            kept = directory / f"{package.replace('/', '-')}.vetx"
            vet_config["PackageVetx"][package] = str(shutil.copyfile(facts, kept))
        link_config = next(work.glob("*/importcfg.link")).read_text()
    packages = "".join(re.findall(r"(?m)^packagefile (?!warm\b).*\n", link_config))
    flags = [word for word in shlex.split(vet.partition("/vet")[2].lstrip("'")) if word.startswith("-")]
    tools = _go("env", "GOTOOLDIR", cwd=directory, build_cache=directory).strip()
    (directory / "warm.json").write_bytes(msgspec.json.encode(Warm([f"{tools}/vet", *flags], vet_config, packages)))


def _plan(needs: Needs) -> Plan:
    exercise = needs.exercise
    with TemporaryDirectory() as temporary:
        work = Path(temporary) / "work"
        exercise.copy_to(work)
        if any(work.glob("*/**/*.go")) or re.search(r"(?m)^require\b", read_text(exercise.path / "go.mod")):
            raise BadInput(f"{exercise.id} is not one package that needs only Go's standard library.")
        tests = "\n".join(map(read_text, work.glob("*_test.go")))
        tags = ",".join(sorted(set(_OPT_IN_TAG.findall(tests)))) if needs.all_tests else ""

        def listing(*options: str) -> list[_Package]:
            text = _go("list", "-json", f"-tags={tags}", *options, cwd=work, build_cache=work.parent / "cache")
            return [msgspec.json.decode(part, type=_Package) for part in re.findall(r"(?ms)^\{.*?^\}", text)]

        (work / GUARD_FILE).write_text(guard(listing()[0].name))
        # Fails if this Go is too old for go.mod, or for a package that the tests import.
        package, main, *_ = listing("-test")
        sources = package.go_files + package.test_go_files
        return Plan(
            package=package.import_path,
            name=package.name,
            tags=tags,
            language_version=".".join(package.module.go_version.split(".")[:2]),
            godebug=main.godebug,
            sources=sources,
            tests=package.test_go_files + package.x_test_go_files,
            main=Path(main.go_files[0]).read_text(encoding="utf-8"),
            plain=package.name != "main" and not package.x_test_go_files and not any(work.glob("*.[cs]")),
        )


@cache
def _warm(directory: Path) -> Warm:
    return msgspec.json.decode((directory / "warm.json").read_bytes(), type=Warm)


def direct_steps(trial: Trial, build: Build) -> list[list[str]]:
    """The calls of compile, vet and link that `go test` would make, without its search of the standard library."""
    plan, warm, out = build.plan, _warm(build.warm), trial.work.parent
    tools = Path(warm.vet[0]).parent
    vet_config = warm.vet_config | {
        **dict.fromkeys(("ID", "ImportPath", "ModulePath"), plan.package),
        "Dir": str(trial.work),
        "GoFiles": [str(trial.work / name) for name in plan.sources],
        "GoVersion": f"go{plan.language_version}",
        "VetxOutput": str(out / "vet.out"),
        "Stdout": "",
    }
    files = {
        "importcfg": "".join(f"packagefile {name}={path}\n" for name, path in warm.vet_config["PackageFile"].items()),
        "importcfg.link": f"{warm.link_config}packagefile {plan.package}=../package.a\n",
        "vet.cfg": json.dumps(vet_config),
        "_testmain.go": plan.main,
    }
    write_files(out, files)
    compiler = [f"{tools}/compile", f"-lang=go{plan.language_version}", "-complete", "-nolocalimports", "-pack"]
    godebug = [f"-X=runtime.godebugDefault={plan.godebug}"] if plan.godebug else []
    return [
        [*compiler, "-p", plan.package, "-importcfg=../importcfg", "-o=../package.a", *plan.sources],
        [*warm.vet, "../vet.cfg"],
        [*compiler, "-p", "main", "-importcfg=../importcfg.link", "-o=../main.a", "../_testmain.go"],
        [
            f"{tools}/link",
            "-s",
            "-w",
            *godebug,
            "-X=testing.testBinary=1",
            "-importcfg=../importcfg.link",
            "-o",
            PROGRAM,
            "../main.a",
        ],
    ]


def equip(trial: Trial, build: Build) -> Access:
    """The go command writes to its cache, so it gets its own, made of links to the read-only one."""
    private, config = trial.scratch / "go-cache", trial.scratch / "config"
    # With these two files, go neither trims the cache nor starts its telemetry process.
    write_files(trial.scratch, {"go-cache/trim.txt": str(int(time.time())), "config/go/telemetry/mode": "off"})
    for folder in build.warm.glob("??"):
        (private / folder.name).mkdir()
        for entry in folder.iterdir():
            (private / folder.name / entry.name).symlink_to(entry)
    env = {**_ENV, "GOCACHE": str(private), "XDG_CONFIG_HOME": str(config)}
    return Access({**env, "PATH": f"{build.root / 'bin'}{os.pathsep}{os.defpath}"}, [build.root, build.warm])
