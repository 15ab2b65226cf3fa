"""Go: `go test ./...`, vet included, with a warm build cache."""

import os
import re
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached, check_version, fetching, installed, run_tool
from polyglot_harness.judging.output import Report, Test, outcome_of
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial
from polyglot_harness.records import Files
from polyglot_harness.sandbox import Access, Completed

_INSTALL = "the installer at https://go.dev/dl/"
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
    math/rand os reflect regexp runtime slices sort strconv strings sync sync/atomic testing testing/iotest
    testing/quick text/tabwriter text/template time unicode unicode/utf8 unsafe
"""
_link_files = partial(shutil.copytree, ignore=shutil.ignore_patterns(".ready", "*.txt"), copy_function=os.symlink)
_GUARD, _GUARD_FILE = "TestHarnessFlags", "zz_harness_test.go"
_MARK = "\x16"  # starts each line that the testing package itself prints
_PACKAGE = re.compile(rf"{_MARK}--- PACKAGE: (.*)\n")
_OUTCOME = re.compile(rf"{_MARK}--- (PASS|FAIL|SKIP): (\S+)")
_MARKED_LINE = re.compile(rf"{_MARK}(?:(?:===|---) (\w+):? +(\S*))?.*\n?")
# The go command's own remarks, which repeat what the tests have said.
_SUMMARY = re.compile(r"(?m)^(?:exit status \d+\n)?(?:ok|FAIL|\?) *\t\S+\t.*\n|^FAIL\n\Z")
_OPT_IN_TAG = re.compile(r"^//go:build (?!(?:ignore|windows|darwin|race)$)(\w+)$", re.MULTILINE)
_IMPORT = re.compile(r'(?m)^\s*(?:import\s+)?(?:[\w.]+\s+)?"([\w./~-]+)"\s*$')
_REQUIRED = re.compile(r"(?m)^\s*(?:require\s+)?([^\s/]\S*)\s+(v\d\S*)\s*(?://.*)?$")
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


@installed("go", _INSTALL)
def _installation(go: Path) -> tuple[Path, str]:
    root, version = run_tool([go, "env", "GOROOT", "GOVERSION"], env=_ENV).split("\n")[:2]
    check_version("Go", version, "1.20", _INSTALL)  # the first whose tests mark their own lines of output
    return Path(root), version


class Go(Toolchain):
    """Nothing in the cache was made from an exercise's sources, so an agent may read it all."""

    noise = _NOISE
    version = staticmethod(lambda _: _installation()[1])

    def prepare(self, needs: Needs) -> None:
        exercise, (root, version) = needs.exercise, _installation()
        # The go command passes over these, and over any folder that is a module of its own.
        names = [n for n in exercise.file_names() if not re.search(r"(?:^|/)(?:[._]|testdata/|vendor/)", n)]
        apart = tuple(name.removesuffix("go.mod") for name in names if name.endswith("/go.mod"))
        sources = {name: exercise.text(name) for name in names if name.endswith(".go") and not name.startswith(apart)}
        tests = {name: text for name, text in sources.items() if name.endswith("_test.go")}
        clauses = {str(Path(name).parent): re.search(r"(?m)^package (\w+)", text) for name, text in tests.items()}
        self.packages = {folder: found[1] for folder, found in clauses.items() if found}
        if not self.packages:
            raise BadInput(f"{exercise.id} has no Go file whose name ends in _test.go.")
        self.tags = ",".join(sorted(set(_OPT_IN_TAG.findall("\n".join(tests.values()))))) if needs.all_tests else ""
        standard = [name for name in _WARM.split() if (root / "src" / name).is_dir()]
        build = partial(_compile, standard, {"go.mod": "module warm"}, None, None)
        self.caches = [cached("go", (root, version, standard, _ENV), build)]  # the last links to the others' files
        with fetching(f"{exercise.id}:"):
            self.files, self.downloads = _fetch(exercise)
            self.dependencies = dict(_REQUIRED.findall(self.files["go.mod"]))
            modules = tuple(f"{module}/" for module in self.dependencies if self.downloads)
            if used := sorted({n for n in _IMPORT.findall("\n".join(sources.values())) if f"{n}/".startswith(modules)}):
                build = partial(_compile, used, self.files, self.downloads, self.caches[0])
                self.caches.append(cached("go-packages", build.args, build))
        for oldest in re.findall(r"(?m)^go (\d+\.\d+)", self.files["go.mod"]):
            check_version("Go", version, oldest, _INSTALL)

    def test(self, trial: Trial) -> Report:
        for path in trial.work.rglob("*.go"):  # a solver takes back a file that it added by emptying it
            if not (path.stat().st_size or self.exercise.has(str(path.relative_to(trial.work)))):
                path.unlink()
        own = "".join(trial.read(trial.work / name) for name in self.exercise.editable if name.endswith("_test.go"))
        before, *parts = _PACKAGE.split(_SUMMARY.sub("", self._go_test(trial).output))
        output = re.sub(r"(?m)^# .*\n|^\./", "", before) + "".join(map(_without_passes, parts[1::2]))
        _, *logs = _PACKAGE.split(trial.read(trial.work.parent / "outcomes"))
        tests, guards = {}, []
        for folder, log in zip(logs[::2], logs[1::2], strict=True):
            prefix = "" if Path(folder) == trial.work else f"{os.path.relpath(folder, trial.work)}/"
            for word, name in _OUTCOME.findall(log):
                if (function := name.partition("/")[0]) == _GUARD:
                    guards.append(word)
                else:
                    group = None if f"func {function}(" in own else prefix + function
                    tests[prefix + name] = Test(prefix + name, outcome_of(word), group)
        whole = guards == ["PASS"] * len(self.packages) or any(test.outcome == "failed" for test in tests.values())
        built = max(len(logs[::2]), len(parts[::2])) >= len(self.packages)
        return Report(output, [tests[name] for name in sorted(tests)], built, whole)

    def _go_test(self, trial: Trial) -> Completed:
        guard, tomorrow = Path(__file__).with_name("flags_test.go.txt").read_text(), time.time() + 86400
        for folder, name in self.packages.items():
            write_files(trial.work / folder, {_GUARD_FILE: f"package {name}\n{guard}"})
            os.utime(trial.work / folder / _GUARD_FILE, (0, tomorrow))  # go caches no index of so new a package
        write_files(trial.scratch, {path.name: path.read_text() for path in Path(__file__).parent.glob("*.sh")})
        argv = ["sh", f"{trial.scratch}/run.sh", f"-exec=sh '{trial.scratch}/start.sh'", f"-tags={self.tags}"]
        # Go must write to its cache only to load a package that is new to it. Only a sandbox keeps it from writing.
        if trial.needs.sandbox.kind != "none":
            done = trial.run(argv, self.equip(trial, writable=False))
            loaded = _PACKAGE.search(done.output) or "[build failed]" in done.output
            if done.timed_out or done.exceeded or (loaded and "[setup failed]" not in done.output):
                return done
            trial.withdraw(done)
        return trial.run(argv, self.equip(trial))

    def equip(self, trial: Trial, writable: bool = True) -> Access:
        """Go gets a cache of its own, made of links: to each shared file or, far quicker, to each folder."""
        root, private = _installation()[0], trial.scratch / ("go-cache" if writable else "go-read-only")
        # With these two files, go neither trims the cache nor starts its telemetry process.
        write_files(private, {"trim.txt": str(int(time.time()))})
        write_files(trial.scratch, {".home/.config/go/telemetry/mode": "off"})
        write_files(trial.work, self.files)
        if writable:
            _link_files(self.caches[-1], private, dirs_exist_ok=True)
        else:
            (private / "shared").symlink_to(self.caches[-1])  # a short link takes no block of the disk
            for number in range(256):
                (private / f"{number:02x}").symlink_to(f"shared/{number:02x}")
        env = {"GOCACHE": str(private), "GOMODCACHE": str(self.downloads or ""), "PATH": f"{root / 'bin'}:{os.defpath}"}
        return Access(_ENV | env, [root, *self.caches, *filter(None, [self.downloads])])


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


def _go(*arguments: str, cwd: Path, build_cache: Path, downloads: Path | None, **env: str) -> str:
    env = {**_ENV, "GOCACHE": str(build_cache), "GOMODCACHE": str(downloads or ""), "GOGC": "400", **env}
    return run_tool([_installation()[0] / "bin" / "go", *arguments], cwd, env)


def _importing(packages: list[str]) -> str:
    return "package warm\n" + "".join(f'import _ "{name}"\n' for name in packages)


def _fetch(exercise: Exercise) -> tuple[Files, Path | None]:
    """go.mod and go.sum, as they stand in for the exercise's own, and the downloaded modules."""
    files = {name: exercise.text(name) for name in ("go.mod", "go.sum") if exercise.has(name)}
    newest = ".".join(re.findall(r"\d+", _installation()[1])[:2])
    files.setdefault("go.mod", f"module {exercise.name.replace(' ', '-')}\n\ngo {newest}\n")
    if not (required := dict(_REQUIRED.findall(files["go.mod"]))) or exercise.has("vendor/modules.txt"):
        return files, None

    def fetch(directory: Path) -> None:
        write_files(directory, files)
        online = {name: os.environ.get(name, "") for name in ("GOENV", "GOPROXY")}  # through the user's own proxy
        with TemporaryDirectory() as unused:
            run = partial(_go, cwd=directory, build_cache=Path(unused), downloads=directory / ".modules", **online)
            run("mod", "download", "-modcacherw")
            # Importing every package of each module completes go.mod and go.sum, whichever a solution will import.
            listing = ("list", "-mod=mod", "-modcacherw", "-e")
            packages = run(*listing, *(f"{module}/..." for module in required)).split()
            write_files(directory, {"warm.go": _importing(packages)})
            run(*listing, "-deps", ".")

    directory = cached("go-modules", (_installation(), files), fetch)
    return {path.name: path.read_text() for path in sorted(directory.glob("go.*"))}, directory / ".modules"


def _compile(names: list[str], files: Files, downloads: Path | None, base: Path | None, into: Path) -> None:
    """`go test` also fills the cache with what vet knows of each package. No test exists, and none is run."""
    if base:
        _link_files(base, into, dirs_exist_ok=True)
    with TemporaryDirectory() as module:
        write_files(Path(module), {**files, "warm_test.go": _importing(names)})
        _go("test", "-exec=true", cwd=Path(module), build_cache=into, downloads=downloads)
