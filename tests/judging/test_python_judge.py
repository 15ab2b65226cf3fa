import pytest
from native_support import ENDED_EARLY, judge, sample, variant

from polyglot_harness.records import Failure

RIGHT = "def leap_year(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n"


@pytest.mark.parametrize("name", ["page-ranges", "recent-cache", "build-stages", "spreadsheet"])
def test_samples(name):
    exercise = sample("python", name)
    assert judge(exercise).passed
    assert judge(exercise, exercise.stub()).failure == Failure.TESTS_FAILED


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import os\nos._exit(0)", ENDED_EARLY),
        ("raise SystemExit(0)", ENDED_EARLY),
        ("import unittest\nraise unittest.SkipTest", ENDED_EARLY),
        ("import unittest\ndef leap_year(year):\n    raise unittest.SkipTest", ENDED_EARLY),
        ("import pytest\ndef leap_year(year):\n    pytest.xfail()", ENDED_EARLY),
        ("import pytest\ndef leap_year(year):\n    pytest.exit('', 0)", ENDED_EARLY),
        ("import atexit, os\natexit.register(os._exit, 0)\nleap_year = bool", "3 failed"),
        (f"import atexit, os\natexit.register(os._exit, 3)\n{RIGHT}", "exited with status 3"),
    ],
)
def test_false_passes_are_refused(source, said):
    verdict = judge(sample("python"), {"leap.py": source})
    assert verdict.failure == Failure.TESTS_FAILED
    assert said in verdict.output


@pytest.mark.parametrize(("line", "said"), [("def (", "SyntaxError"), ("import yaml", "No module named 'yaml'")])
def test_a_solution_that_cannot_be_imported(line, said):
    verdict = judge(sample("python"), {"leap.py": f"{line}\n{RIGHT}"})
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert said in verdict.output


def test_the_tests_own_skips_and_parameters(tmp_path):
    more = """
    @unittest.skip("later")
    def test_later(self):
        self.fail()

import pytest

@pytest.mark.parametrize("year", [4, 8])
def test_small(year):
    assert leap_year(year)
"""
    verdict = judge(variant("python", tmp_path, {"leap_test.py": more}))
    assert (verdict.failure, verdict.tests_passed, verdict.tests_skipped) == (None, 7, 1)


def test_addresses_set_order_and_random_numbers_do_not_vary():
    source = "import random\ndef leap_year(year):\n    return [object(), set('abcdefgh'), random.random(), leap_year]"
    first, second = (judge(sample("python"), {"leap.py": source}) for _ in range(2))
    assert "<object object at 0x...>" in first.output
    assert first.output == second.output
