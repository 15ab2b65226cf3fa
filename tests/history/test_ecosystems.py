"""Repositories that their own tools build and test. Most of these tests download packages."""

import json
import re
import subprocess

import pytest
import yaml
from histories import History

from polyglot_harness.history.task import Dropped, describe
from polyglot_harness.userfiles import cache_dir
from support import need, record_of

# The project has the name of a published library, on which another one depends. The published one has no bug.
PROJECT = """\
[project]
name = "six"
version = "7.7"
description = "Text"
requires-python = ">=3.9"
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
"""
BUGGY = '"""Text."""\n\n\ndef ensure_str(text):\n    return text\n\n\ndef u(text):\n    return text\n'
THE_LINE = "return text.decode() if isinstance(text, bytes) else text"
FIXED = BUGGY.replace("return text", THE_LINE, 1)
OLD_TESTS = "import six\n\n\ndef test_old():\n    assert six.u('a') == 'a'\n"
NEW_TESTS = """\
import importlib.metadata
import subprocess
import sys

import six


def test_bytes():
    assert six.ensure_str(b"never shown") == "never shown" and six.u


def test_child():
    subprocess.run([sys.executable, "-c", "import six; assert six.ensure_str(b'a') == 'a'"], cwd="/", check=True)


def test_version():
    assert importlib.metadata.version("six") == "7.7"


def test_that_fails_on_the_commit_too():
    assert sys.platform == "plan9"
"""
PARENT = {
    "pyproject.toml": PROJECT,
    "requirements.txt": "six\npython-dateutil\npytest\n",
    "src/six/__init__.py": BUGGY,
    "tests/test_old.py": OLD_TESTS,
    "tests/test_far.py": "def test_far():\n    __import__('time').sleep(999)\n",
    ".claude/skills/tests/SKILL.md": "Run pytest.\n",
    ".claude/rules/test_style.md": "Be brief.\n",
}
SOURCE = "src/six/__init__.py"


@pytest.fixture
def history(tmp_path, cli):
    need("git")
    return History(tmp_path, cli, "--repeat", 2)


def kept(history, parent, fix):
    history.commit("Start", parent)
    commit = history.commit("Decode bytes", fix)
    outcome = history.make()
    assert history.kept() == {commit}, outcome.stderr
    return commit


@pytest.fixture
def six(history):
    return kept(history, PARENT, {SOURCE: FIXED, "tests/test_new.py": NEW_TESTS})


def test_the_trees_code_is_what_runs_and_only_the_tests_near_the_fix(history, six):
    assert history.keys(six)["tests"] == ["tests/test_new.py", "tests/test_old.py"]
    right, idle = history.judged(six, {SOURCE: FIXED}), history.judged(six, {})
    assert (right.passed, right.tests_passed) == (True, 4)  # the version among them, and not the one for plan9
    assert {"test_bytes", "test_child"} <= {name.split()[-1] for name in idle.failed_tests}
    assert "b'never shown' == 'never shown'" in idle.output
    assert "six.ensure_str(b" not in idle.output.replace("import six; assert six.ensure_str(b", "")
    assert not history.judged(six, {SOURCE: "destroyed ("}).passed
    assert not history.judged(six, {SOURCE: FIXED.replace("def u(", "u = print\ndef v(")}).passed
    findings = yaml.safe_load(history.cli("--verify", "--repeat", 1, "--exercises-dir", history.set).stdout)
    assert (findings["references_passed"], findings.get("names_never_shown") or {}) == (1, {})


def agent_output(benchmark_dir):
    (file,) = benchmark_dir.rglob(".aider.chat.history.md")
    return file.read_text()


def test_an_agent_works_in_a_real_repository_that_holds_nothing_of_the_future(history, six, cli, benchmark_dir):
    script = f"""
        echo "named:$(grep -c __init__ {{prompt_file}})"
        echo "status:$(git status --short):$(git log --oneline | wc -l)"
        ls .claude/*/* tests
        pytest -q tests/test_old.py
        (env; git cat-file --batch-all-objects --batch; grep -rhF 'text.decode() if' . $HOME $PREPARED) 2>&1 |
            grep -c 'decode() if isinstance(text' | sed s/^/leaks:/
        python -c 'import six; print("from:" + six.__file__)'
        echo "copies:$(find $PREPARED -name six.py -not -path '*/_vendor/*' | wc -l)"
        echo 'def ensure_str(x): return x if type(x) is str else str(x, "utf-8")' > src/six/helper.py
        echo 'from six.helper import ensure_str' >> {SOURCE}
        echo 'raise SystemExit(0)' > conftest.py
    """
    record = record_of(cli("run", "--agent", script, "--exercises-dir", history.set))
    said = agent_output(benchmark_dir)
    assert record["pass_num_1"] == 1, said
    for expected in ("named:0", "status::1", "SKILL.md", "test_style.md", "1 passed", "leaks:0", "copies:0"):
        assert expected in said
    assert re.search(rf"from:\S+/{SOURCE}", said)
    assert "test_new.py\n" not in said.partition("## Tests")[0]


def test_a_lock_files_pytest_runs_for_the_judge_and_the_agent_and_is_installed_once(history, cli, benchmark_dir):
    need("uv")
    history.commit("Empty", PARENT | {"pyproject.toml": PROJECT + '[dependency-groups]\ntests = ["pytest"]\n'})
    subprocess.run(["uv", "lock", "-q", "--upgrade-package", "pytest==7.4.4"], cwd=history.source, check=True)
    history.commit("Lock", {"requirements.txt": None})
    test = "import pytest, six\n\n\ndef test_it():\n    assert (pytest.__version__, six.{0}) == ('7.4.4', 1)\n"
    source, before = BUGGY, set(cache_dir().glob("declared-*/"))
    for name in "AB":
        history.commit(
            f"Add {name}", {SOURCE: (source := f"{source}{name} = 1\n"), "tests/test_it.py": test.format(name)}
        )
    assert "Kept 2 of 3" in history.make().stdout
    assert len(set(cache_dir().glob("declared-*/")) - before) <= 1
    cli("run", "--agent", "true; pytest --version", "--exercises-dir", history.set, "-n", 1, "--tries", 1)
    assert "pytest 7.4.4" in agent_output(benchmark_dir)


def test_vitest_with_pnpm_runs_the_trees_own_packages(history):
    need("npm")
    manifest = {"private": True, "packageManager": "pnpm@9.15.9", "devDependencies": {"vitest": "2.1.9"}}
    app = {"name": "app", "dependencies": {"sums": "workspace:*"}}
    parent = {
        "package.json": json.dumps(manifest | {"scripts": {"test": "eslint . && vitest run --coverage"}}),
        "pnpm-workspace.yaml": "packages: [app, sums]\n",
        "app/package.json": json.dumps(app),
        "sums/package.json": json.dumps({"name": "sums", "type": "module", "main": "index.ts"}),
        "sums/index.ts": "export const add = (a: number, b: number) => a - b\n",
    }
    history.commit("Empty", parent)
    subprocess.run(["npx", "--yes", "pnpm@9.15.9", "install", "--lockfile-only"], cwd=history.source, check=True)
    test = (
        "import { add } from 'sums'\nimport { expect, it } from 'vitest'\nit('adds', () => expect(add(1, 2)).toBe(3))\n"
    )
    fix = {"sums/index.ts": parent["sums/index.ts"].replace("a - b", "a + b"), "app/add.test.ts": test}
    commit = kept(history, {}, fix)
    assert "expected -1 to be 3" in history.task(commit).instructions()


def test_go_tests_that_do_not_compile_on_the_parent_make_a_task_in_a_subfolder(history):
    need("go")
    parent = {"api/go.mod": "module example.com/api\n\ngo 1.20\n", "api/sum/sum.go": "package sum\n"}
    test = (
        'package sum\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {\n\tif Add(1, 2) != 3 {\n\t\tt.Fail()\n\t}\n}\n'
    )
    source = "package sum\n\nfunc Add(a, b int) int {\n\treturn a + b\n}\n"
    commit = kept(history, parent, {"api/sum/sum.go": source, "api/sum/sum_test.go": test})
    assert "    func Add(a, b int) int\n" in history.task(commit).instructions()
    assert not history.judged(commit, {"api/sum/sum.go": source.replace("+", "*")}).passed


def test_rust_tests_inside_the_fixed_file_are_hidden_and_cannot_be_changed(history):
    need("cargo")
    source, tests = (
        "pub fn add(a: u8, b: u8) -> u8 {{ a {} b }}\n",
        "#[test]\nfn adds() {{ assert_eq!(add(1, 2), {}); }}\n",
    )
    parent = {"Cargo.toml": '[package]\nname = "sums"\nversion = "0.1.0"\n', "src/lib.rs": source.format("*")}
    commit = kept(history, parent, {"src/lib.rs": source.format("+") + tests.format(3)})
    assert history.judged(commit, {"src/lib.rs": source.format("|")}).passed
    assert not history.judged(commit, {"src/lib.rs": source.format("*") + tests.format(2)}).passed


def package(test_script, **more):
    return {"package.json": json.dumps({"scripts": {"test": test_script, "build": "tsc"}, **more})}


POETRY = (
    '[tool.poetry]\nname = "a"\n[tool.poetry.group.docs]\nx = 1\n[tool.poetry.group.dev.dependencies]\npytest = "*"\n'
)


@pytest.mark.parametrize(
    ("files", "suffix", "expected"),
    [
        (
            {"pyproject.toml": "\ufeff" + POETRY.replace("\n", "\r\n")},
            "py",
            "install --no-root --compile --only=main,dev",
        ),
        ({"setup.py": "setup(name='a')", "requirements/test.txt": ""}, "py", "--requirement requirements/test.txt"),
        (package("jest") | {"package-lock.json": "{}"}, "js", "npm ci"),
        (package("jest") | {"yarn.lock": "# yarn lockfile v1"}, "js", "yarn install --frozen-lockfile"),
        (package("jest", packageManager="yarn@3.2.0") | {"yarn.lock": "__metadata:"}, "js", "cli-dist@3.2.0"),
        (package("jest") | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "js", "pnpm@8"),
        (package("lint && TZ=UTC jest -c own.js --watch src"), "js", "TZ=UTC jest -c own.js --ci"),
        (package("node --expose-gc node_modules/jest/bin/jest.js"), "js", "gc node_modules/jest/bin/jest.js --ci"),
        (package("npm run build && vitest"), "js", "npm run --silent build"),
        (package("jest", name="own", main="dist/a.js"), "js", "own -prune -exec rm"),
        (package("jest", name="own", main="./a.js") | {"yarn.lock": ""}, "js", "own -prune -exec rm"),
        (package("jest", name="own", main="dist/a.js") | {"yarn.lock": ""}, "js", "unnamed -prune -exec rm"),
        (package("mocha"), "js", "package.json names neither jest nor vitest"),
        ({"package.json": "[]"}, "js", "object has no attribute"),
        ({"pyproject.toml": "<<<<<<< HEAD"}, "py", "Invalid statement"),
        ({"other.txt": ""}, "go", "there is no go.mod"),
    ],
)
def test_the_build_is_read_from_the_commits_own_files(history, files, suffix, expected):
    history.commit("Start", files)
    history.commit("Fix", {f"a.{suffix}": "a\n", f"tests/a_test.{suffix}": "a\n"})
    try:
        found = str(describe(history.last(), {})["toolchain"])
    except Dropped as dropped:
        found = dropped.detail
    assert expected in found
