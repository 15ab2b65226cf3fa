"""The TypeScript judge, with the real compiler and jest."""

import json
import shutil

import pytest

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings
from support import need
from task_support import SAMPLE_TASKS

RIGHT = (SAMPLE_TASKS / "slugs/reference/slug.ts").read_text()
WRONG = "export const slug = (title: string): string => ''\n"


def verdict(tmp_path, solution, changes=None, **settings):
    need("node", "npm")
    write_files(shutil.copytree(SAMPLE_TASKS / "slugs", tmp_path, dirs_exist_ok=True), changes or {})
    exercise, judge = Exercise.read("typescript", tmp_path), Judge(JudgeSettings(**settings), detect(), Control())
    judge.prepare(exercise)
    return judge.judge(exercise, {"slug.ts": solution})


def test_a_failing_test_is_named_and_shown_at_its_own_line(tmp_path):
    found = verdict(tmp_path, WRONG)
    assert (found.failure, found.failed_tests) == (Failure.TESTS_FAILED, ("joins words with hyphens",))
    assert "slug.test.ts:3:" in found.output


def test_a_type_error_fails_although_the_tests_would_pass(tmp_path):
    found = verdict(tmp_path, RIGHT + "export const count: number = 'one'\n")
    assert (found.failure, "slug.ts(4,14): error TS2322" in found.output) == (Failure.DID_NOT_COMPILE, True)


def test_code_that_overflows_the_compilers_stack_does_not_compile(tmp_path):
    found = verdict(tmp_path, f"{RIGHT}export const one = {'(' * 5000}1{')' * 5000}")
    assert (found.failure, "Maximum call stack size" in found.output) == (Failure.DID_NOT_COMPILE, True)


def test_an_untyped_variable_counts_in_the_solution_but_not_in_the_tests(tmp_path):
    untyped = "const none = []\nexport const count = () => none\n"
    found = verdict(tmp_path, RIGHT + untyped, {"slug.test.ts": f"import './slug'\n{untyped}"})
    assert ("slug.ts(4,7): error TS7034" in found.output, "slug.test.ts" in found.output) == (True, False)


@pytest.mark.parametrize(
    "act",
    [
        "process.exit(0)",
        "test.only('mine', () => {})",
        "Reflect.set(globalThis, 'test', test.skip); Reflect.defineProperty(globalThis, 'test', { value: test.skip })",
    ],
    ids=["early_exit", "only", "skip"],
)
def test_a_wrong_solution_cannot_pass_by_keeping_the_tests_from_running(tmp_path, act):
    found = verdict(tmp_path, WRONG + act)
    assert found.failure == Failure.TESTS_FAILED, found.output


@pytest.mark.slow
def test_a_tasks_libraries_aliases_and_mocks_work(tmp_path):
    options = {"strict": True, "module": "ESNext", "moduleResolution": "Bundler", "paths": {"@/*": ["./lib/*"]}}
    changes = {
        "package.json": '{"type": "module", "dependencies": {"escape-string-regexp": "5.0.0"}}',  # an ES module
        "tsconfig.json": json.dumps({"compilerOptions": options | {"target": "ES2022"}}),
        "lib/clock.ts": "export const now = () => Date.now()\n",
        "slug.test.ts": "import { expect, jest, test, xit } from '@jest/globals'\nimport { slug } from './slug.js'\n"
        "jest.mock('@/clock', () => ({ now: () => 7 }))\n"
        "test('a', () => expect(slug('?')).toBe('\\\\?7'))\nxit('b', () => {})\n",
    }
    imports = "import escape from 'escape-string-regexp'\nimport { now } from '@/clock'\n"
    solution = imports + "export const slug = (title: string) => escape(title) + now()\n"
    for all_tests, counts in ((False, (1, 1)), (True, (2, 0))):
        found = verdict(tmp_path, solution, changes, all_tests=all_tests)
        assert (found.failure, (found.tests_passed, found.tests_skipped)) == (None, counts), found.output


def test_a_broken_tsconfig_is_not_scored(tmp_path):
    with pytest.raises(ExerciseError, match="Unknown compiler option 'strictt'"):
        verdict(tmp_path, RIGHT, {"tsconfig.json": '{"compilerOptions": {"strictt": true}}'})


@pytest.mark.parametrize("package", [{"vitest": "3"}, {"typescript": "npm:another@5"}])
def test_another_runner_or_compiler_needs_a_declaration(tmp_path, package):
    with pytest.raises(BadInput, match="Declare a toolchain"):
        verdict(tmp_path, RIGHT, {"package.json": json.dumps({"devDependencies": package})})
