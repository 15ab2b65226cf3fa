"""Work out from a commit's own files how it is built and tested. The commands are in toolchains.toml."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from polyglot_harness.history.commits import Commit

_TOOLCHAINS = tomllib.loads(Path(__file__).with_name("toolchains.toml").read_text(encoding="utf-8"))
_TEST_GROUP = re.compile(r"(?i)test(s|ing)?")
_REQUIREMENTS = re.compile(r"((test|dev)\w*[-_])?requirements([-_/](tests?|testing|dev))?\.txt")
_RUNNER_OPTIONS = {
    "vitest": '--run --coverage.enabled=false --reporter=default --reporter=json --outputFile.json="$report"',
    "jest": '--ci --coverage=false --bail=0 --verbose=false --json --outputFile="$report" --runTestsByPath',
}
_RUNNER = re.compile(r"(?<![\w.-])(jest|vitest)(?:\.m?js)?(?![\w./-])")
# Of the options in a project's own script, these choose how the tests are loaded. The others choose tests or output.
_KEPT_OPTION = re.compile(r" (?:-c|--(?:config|env|environment|root|rootDir))[= ]\S+| --(?:globals|dom|runInBand)\b")
_PNPM_BY_LOCK_VERSION = {"5": "7", "6": "8"}


@dataclass(frozen=True)
class Project:
    """The folder of a commit's tree that holds the manifest nearest to its tests."""

    commit: Commit
    folder: PurePosixPath

    def text(self, name: str) -> str:
        return self.commit.after(str(self.folder / name))

    def above(self, *names: str) -> Iterator[PurePosixPath]:
        """The files of these names in the folder and in those above it, nearest first."""
        paths = (folder / name for folder in (self.folder, *self.folder.parents) for name in names)
        return (path for path in paths if str(path) in self.commit.names)


def _python(project: Project) -> dict[str, str]:
    manifest = tomllib.loads(project.text("pyproject.toml"))
    poetry = manifest.get("tool", {}).get("poetry", {})
    in_setup = re.search(r"""\bname\s*=\s*["']?([\w.-]+)""", project.text("setup.cfg") + project.text("setup.py"))
    name = manifest.get("project", poetry).get("name") or (in_setup[1] if in_setup else "unnamed")
    is_package = bool("project" in manifest or poetry or in_setup) and poetry.get("package-mode", True)
    tag = project.commit.repository.run("describe", "--tags", "--abbrev=0", project.commit.parent, may_fail=True)
    # The packages of a uv workspace depend on one another, and all must come from the tree.
    lock = next(project.above("uv.lock"), None)
    members = re.findall(r'(?m)^source = \{ editable = "(.*)" \}', project.commit.after(str(lock))) if lock else []
    up = "../" * (len(project.folder.parts) - len(lock.parent.parts)) if lock else ""
    editables = shlex.join(f"--editable={path}" for path in [up + member for member in members] or ["."])
    return {
        "NAME": shlex.quote(name),
        "FETCH": "\n".join(_python_fetch(project, manifest, is_package)),
        "BUILDERS": shlex.join(["setuptools", *manifest.get("build-system", {}).get("requires", [])]),
        "VERSION": match[0] if (match := re.search(r"\d+(\.\d+)*", tag)) else "0",
        "INSTALL": f"uv pip install --quiet --no-deps --no-build-isolation {editables}" if is_package else "false",
    }


def _python_fetch(project: Project, manifest: Mapping[str, Any], is_package: bool) -> Iterator[str]:
    poetry = manifest.get("tool", {}).get("poetry", {})
    groups = _for_tests(manifest.get("dependency-groups", {}) | poetry.get("group", {}))
    extras = _for_tests(manifest.get("project", {}).get("optional-dependencies", {}))
    with_groups, with_extras = [f"--group={name}" for name in groups], [f"--extra={name}" for name in extras]
    if any(project.above("uv.lock")):
        only_those = ["--no-default-groups", *with_groups] if groups else []
        yield shlex.join(["uv", "sync", "--quiet", "--frozen", "--no-install-workspace", *only_those, *with_extras])
    elif poetry or any(project.above("poetry.lock")):
        chosen = [f"--only={','.join(['main', *groups])}"] if groups else []
        chosen += [f"--extras={name}" for name in extras]
        yield f"env -u UV_PYTHON uv tool run --quiet poetry install --no-root --compile {shlex.join(chosen)}"
    else:
        if is_package:  # setup.py does not show its extras, and one that does not exist does no harm
            wanted = f"--editable=.[{','.join(extras or ['test', 'tests', 'testing'])}]"
            yield shlex.join(["uv", "pip", "install", "--quiet", wanted, *with_groups])
        inside = (name.removeprefix(f"{project.folder}/") for name in project.commit.names)
        for name in filter(_REQUIREMENTS.fullmatch, inside):
            yield f"uv pip install --quiet --requirement {name}"


def _for_tests(groups: Mapping[str, object]) -> list[str]:
    """Which of these groups of dependencies the tests need. Those for documents and linters would only take time."""
    named = [name for name in groups if _TEST_GROUP.fullmatch(name)]
    with_pytest = sorted((name for name in groups if "pytest" in str(groups[name])), key=lambda name: name != "dev")
    return named if set(named) & set(with_pytest) else named + with_pytest[:1]


def _javascript(project: Project) -> dict[str, str]:
    manifests = {path.parent: json.loads(project.commit.after(str(path))) for path in project.above("package.json")}
    folder, before, runner = _runner(manifests)
    lock = next(project.above("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "npm-shrinkwrap.json"), None)
    top = lock.parent if lock else list(manifests)[-1]
    pinned = manifests.get(top, {}).get("packageManager", "").partition("+")[0].partition("@")[2]
    # The tools may depend on the project, as vitest does on ufo, and a tree that must first be built cannot serve them.
    # Then they keep their copy, if a lock file shows that it is older than the fix.
    own = manifests[project.folder]
    keeps_copy = lock and "build" in own.get("scripts", {}) and not any(project.above(own.get("main", "index.js")))
    return {
        "FOLDER": shlex.quote(str(folder)),
        "LOCK_FOLDER": shlex.quote(str(top)),
        "NAME": shlex.quote("unnamed" if keeps_copy else own.get("name", "unnamed")),
        "FETCH": _javascript_fetch(lock.name if lock else "", project.commit.after(str(lock))[:500], pinned),
        "BUILD": before and f"cd {shlex.quote(str(folder))}\n{before}",
        "RUNNER": runner,
    }


def _runner(manifests: Mapping[PurePosixPath, Any]) -> tuple[PurePosixPath, str, str]:
    """Where the tests run, the build that the project's own scripts put before them, and the command."""
    for folder, manifest in manifests.items():
        scripts = manifest.get("scripts", {})
        first_steps = f"{scripts.get('pretest', '')} {scripts.get('test', '')}"
        builds = [name for name in ("build", "compile") if name in scripts and name in first_steps.split()]
        build = f"npm run --silent {builds[0]}" if builds else ""
        names = sorted((name for name in scripts if "test" in name), key=lambda name: (name != "test", len(name)))
        steps = [step.strip() for name in names for step in re.split(r"&&|\|\||;", scripts[name])]
        for step in [*steps, *(name for name in _RUNNER_OPTIONS if name in manifest.get("devDependencies", {}))]:
            if found := _RUNNER.search(step):
                # What stands before the runner may set variables, or give options to Node.
                start = re.sub(r"\b(npx|yarn|pnpm( exec)?|c8|nyc) ", "", step[: found.end()])
                kept = "".join(_KEPT_OPTION.findall(step[found.end() :]))
                return folder, build, f"{start}{kept} {_RUNNER_OPTIONS[found[1]]}"
    raise ValueError("package.json names neither jest nor vitest")


def _javascript_fetch(lock_name: str, lock_start: str, pinned: str) -> str:
    """A project's own install scripts often need what the sandbox lacks, such as git hooks. They get one chance."""
    tool, install, without_scripts = "", f"npm {'ci' if lock_name else 'install'}", "--ignore-scripts --force"
    if lock_name == "pnpm-lock.yaml":
        lock_version = "".join(re.findall(r"\d", lock_start)[:1])
        tool, install = f"pnpm@{pinned or _PNPM_BY_LOCK_VERSION.get(lock_version, '9')}", "pnpm i --frozen-lockfile"
    elif "__metadata" in lock_start:
        tool, install, without_scripts = f"@yarnpkg/cli-dist@{pinned or '4'}", "yarn install", "--mode=skip-build"
    elif lock_name == "yarn.lock":
        tool, install = "yarn@1", "yarn install --frozen-lockfile --ignore-engines"
    get_tool = f'npm install --silent --global --prefix "$PREPARED/tools" {shlex.quote(tool)}\n' if tool else ""
    return f"{get_tool}{install} || {install} {without_scripts}"


@dataclass(frozen=True)
class Ecosystem:
    name: str  # its heading in toolchains.toml
    test_file: str  # a pattern for the files that its runner can be given
    manifests: tuple[str, ...]
    read: Callable[[Project], dict[str, str]] = lambda project: {}  # the values for its commands

    def toolchain(self, commit: Commit, test: str) -> dict[str, Any]:
        """Raises ValueError if the commit's files do not tell."""
        manifest = next(Project(commit, PurePosixPath(test).parent).above(*self.manifests), None)
        if not manifest and self.name != "python":  # pytest needs none
            raise ValueError(f"there is no {self.manifests[0]} above {test}")
        project = Project(commit, manifest.parent if manifest else PurePosixPath())
        values = {"FOLDER": shlex.quote(str(project.folder)), **self.read(project)}

        def filled(text: str) -> str:
            return re.sub(r"(?m)^ *cd \.\n", "", re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text))

        table = {key: filled(each) if isinstance(each, str) else each for key, each in _TOOLCHAINS[self.name].items()}
        return {key: each for key, each in table.items() if each}


_JAVASCRIPT_TEST = r"([./](test|spec)|(^|/)(__tests__|tests?)/[^.]*)\.[cm]?[jt]sx?$"
ECOSYSTEMS = {  # by language
    "python": Ecosystem("python", r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$", ("pyproject.toml", "setup.py"), _python),
    "go": Ecosystem("go", r"_test\.go$", ("go.mod",)),
    "rust": Ecosystem("rust", r"\.rs$", ("Cargo.toml",)),
    "javascript": Ecosystem("javascript", _JAVASCRIPT_TEST, ("package.json",), _javascript),
    "typescript": Ecosystem("javascript", _JAVASCRIPT_TEST, ("package.json",), _javascript),
}
