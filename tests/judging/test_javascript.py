import json
import shutil
import subprocess

import pytest

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import detect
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


@pytest.mark.parametrize(("text", "cause"), [("{", "not a valid package file"), ("{}", "does not list jest")])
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
    subprocess.run(["shellcheck", ROOT / "npm-test.sh"], check=True)
