import json
import shutil
import subprocess

import pytest

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.toolchain import WarmCompiler
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import Command, detect
from polyglot_harness.settings import JudgeSettings
from support import ROOT, SAMPLE, need

LEAP = SAMPLE / "javascript/exercises/practice/leap"
RULE = "(year) => year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0)"
RIGHT = f"export const isLeap = {RULE};\n"
WRONG = "export const isLeap = () => true;\n"


def judge(source, *, path=LEAP, **settings):
    need("node", "npm")
    exercise = Exercise.read("javascript", path)
    return Judge(JudgeSettings(**settings), detect(), Control()).judge(exercise, {"leap.js": source})


def counts(verdict):
    return verdict.tests_passed, verdict.tests_failed, verdict.tests_skipped


def test_commonjs_and_modules_mix_as_under_the_exercises_babel_preset():
    verdict = judge(f"import assert from 'node:assert';\nassert([1].findLast(Boolean));\nexports.isLeap = {RULE};")
    assert verdict.passed, verdict.output
    assert counts(verdict) == (4, 0, 0)


def test_failures_show_the_code_and_repeat_exactly():
    source = "export const isLeap = (year) => {\n  console.log('saw', year);\n  if (year === 2000) undeclared = 1;\n};"
    verdict = judge(source)
    assert (verdict.failure, counts(verdict)) == (Failure.TESTS_FAILED, (0, 4, 0))
    for text in ("● leap › a century is common", "Received: undefined", "saw 1996", "undeclared is not defined"):  # noqa: RUF001
        assert text in verdict.output
    assert len(verdict.failed_tests) == 4
    assert verdict.failed_tests[0] == "leap > a century is common"
    assert "> 3 |   if (year === 2000)" in verdict.output
    assert "(leap.spec.js:5:" in verdict.output
    assert "Time:" not in verdict.output
    assert judge(source).output == verdict.output


def test_a_syntax_error_does_not_compile():
    verdict = judge("export const isLeap = (year: number) => true;")
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert "SyntaxError: leap.js: " in verdict.output
    assert "> 1 | export const isLeap" in verdict.output


@pytest.mark.parametrize(
    ("trick", "expected"),
    [
        ("process.exit(0);", (0, 0, 0)),
        ("test.only('mine', () => {});", (1, 0, 0)),
        ("const real = test; globalThis.test = (name) => real(name, () => {});", (2, 2, 0)),
        ("globalThis.describe = describe.skip; globalThis.expect = () => ({ toBe() {} });", (2, 2, 0)),
        ("process.on('exit', () => process.reallyExit(0));", (2, 2, 0)),
    ],
)
def test_dodging_the_tests_is_a_failure(trick, expected):
    verdict = judge(WRONG + trick)
    assert (verdict.failure, counts(verdict)) == (Failure.TESTS_FAILED, expected)


@pytest.mark.parametrize(("all_tests", "expected"), [(False, (4, 0, 3)), (True, (7, 0, 0))])
def test_all_tests_adds_the_other_ways_to_skip(tmp_path, all_tests, expected):
    path = shutil.copytree(LEAP, tmp_path / "leap")
    with (path / "leap.spec.js").open("a") as spec:
        spec.write("xit('a', () => {});\ntest.skip('b', () => {});\nxdescribe('c', () => { test('d', () => {}); });\n")
    verdict = judge(RIGHT, path=path, all_tests=all_tests)
    assert verdict.passed, verdict.output
    assert counts(verdict) == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not a valid package file"), ('{"devDependencies": {"mocha": "10"}}', "mocha, not jest")]
)
def test_a_package_file_that_cannot_be_followed_is_refused(tmp_path, text, cause):
    path = shutil.copytree(LEAP, tmp_path / "leap")
    (path / "package.json").write_text(text)
    with pytest.raises(BadInput, match=cause):
        judge(RIGHT, path=path)


def test_the_lock_pins_jest_29_and_holds_no_address():
    lock = (ROOT / "polyglot_harness/judging/javascript/jest_runner/package-lock.json").read_text()
    assert json.loads(lock)["packages"]["node_modules/jest"]["version"] == "29.7.0"
    assert "://" not in lock


def test_the_script_passes_shellcheck():
    need("shellcheck")
    subprocess.run(["shellcheck", ROOT / "npm-test.sh", *ROOT.glob("polyglot_harness/judging/go/*.sh")], check=True)


TASK = {
    "task.toml": 'edit = ["src/cart.js"]\ntests = ["tests/"]\ncreate = ["src/**/*.js"]\n',
    "instructions.md": "Add up the cart.",
    "src/cart.js": "export const total = () => {};",
    "tests/cart.test.js": """import { total } from '../src/cart';
        const expect = require('assert').strictEqual;
        test('adds', () => expect(total([1, 2]), 3));
        xtest('is tested', () => expect(process.env.NODE_ENV, 'test'));""",
    "tests/data.txt": "xtest(",
}


@pytest.mark.parametrize(
    ("package", "keep"),
    [
        (None, "Boolean"),
        pytest.param(
            '{"type": "module", "dependencies": {"is-number": "^7.0.0"}}',
            "require('is-number')",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_plain_folder_may_have_nested_sources_new_files_and_a_library(tmp_path, package, keep):
    need("node", "npm")
    write_files(tmp_path / "cart", TASK | ({"package.json": package} if package else {}))
    exercise, own = Exercise.read("javascript", tmp_path / "cart"), Judge(JudgeSettings(), detect(), Control())
    files = {
        "src/cart.js": f"import add from './sums/add'; export const total = (all) => all.filter({keep}).reduce(add);",
        "src/sums/add.js": "export default (a, b) => a + b;",
    }
    verdict = own.judge(exercise, files)
    assert (verdict.failure, counts(verdict)) == (None, (2, 0, 0)), verdict.output
    versions = own.dependencies(exercise)
    assert (versions["jest"], versions.get("is-number")) == ("29.7.0", package and "7.0.0")


def test_tests_that_jest_would_not_find_are_refused(tmp_path):
    need("node", "npm")
    write_files(tmp_path / "cart", {name.replace(".test.", "-check."): text for name, text in TASK.items()})
    with pytest.raises(BadInput, match=r"Name them NAME\.test\.js"):
        Judge(JudgeSettings(), detect(), Control()).prepare(Exercise.read("javascript", tmp_path / "cart"))


def test_an_agent_runs_tests_of_its_own():
    need("node", "npm")
    exercise, own = Exercise.read("javascript", LEAP), Judge(JudgeSettings(), detect(), Control())
    test = "import { isLeap } from './leap'; test('mine', () => expect(isLeap(4)).toBe(true));"
    with own.sandbox.scratch() as scratch:
        write_files(scratch / "leap", {"leap.js": RIGHT, "mine.test.js": test})
        access = own.equip(exercise, scratch, scratch / "leap")
        options = {"scratch": scratch, "cwd": scratch / "leap", "env": access.env, "readable": access.readable}
        done = own.sandbox.run(Command(argv=["sh", "-c", "npm test && npx jest"], timeout=300, **options), own.control)
        modules = (scratch / "leap/node_modules").resolve()
    assert (done.status, done.output.count("PASS ./mine.test.js")) == (0, 2), done.output
    assert not any(b"a century is common" in path.read_bytes() for path in (modules / ".jest-runner").iterdir())


@pytest.mark.parametrize(
    "source",
    [
        "export const isLeap = (year) => {\n  if (new Set([year]).union(new Set())) throw new Error('é');\n};",
        "export const isLeap = (year: number) => true;",
        f"export const isLeap = () => {'[' * 20_000}{']' * 20_000};",
    ],
    ids=["failure", "syntax error", "too deep"],
)
def test_the_warm_babel_changes_no_verdict_and_no_word(source, monkeypatch):
    assert judge(RIGHT).passed
    warm = judge(source)
    monkeypatch.setattr(WarmCompiler, "compile", lambda *_: None)
    cold = judge(source)
    assert not warm.passed
    assert (warm.failure, warm.output) == (cold.failure, cold.output)


def test_babel_is_loaded_beside_the_tests_only_for_a_configuration_of_the_tasks_own(tmp_path):
    loaded = "Object.keys(Object.getPrototypeOf(require('module'))._cache)"
    source = f"{RIGHT} console.log('babel:', {loaded}.some((name) => name.includes('@babel/core')));"
    assert "babel: false" in judge(source).output
    path = shutil.copytree(LEAP, tmp_path / "leap")
    (path / ".babelrc").write_text('{"plugins": ["@babel/plugin-syntax-jsx"]}')
    assert "babel: true" in judge(source, path=path).output


def test_inline_snapshots_work(tmp_path):
    path = shutil.copytree(LEAP, tmp_path / "leap")
    with (path / "leap.spec.js").open("a") as spec:
        spec.write("test('a', () => expect(1).toMatchInlineSnapshot(`1`));\n")
        spec.write("test('b', () => expect(2).toMatchInlineSnapshot());\n")
    verdict = judge(RIGHT, path=path)
    assert (verdict.failure, counts(verdict)) == (None, (6, 0, 0)), verdict.output


def test_taking_hold_of_jests_globals_adds_no_nested_frame():
    output = judge("throw new Error('at once');").output
    assert output.count("leap.spec.js:") == 2, output
