"""A slice of perf/parity.py: the judge agrees with the exercises' own commands on seeded mutants of the samples."""

import re
import subprocess
import sys

import pytest
from native_support import PROGRAMS

from support import ROOT, SAMPLE, need


# Go's judge is the go command itself, and its baseline would first compile the standard library.
@pytest.mark.parametrize("language", [pytest.param("cpp", marks=pytest.mark.slow), "python", "rust"])
def test_the_judge_and_the_own_command_agree(language):
    need(*PROGRAMS[language])
    argv = [sys.executable, ROOT / "perf" / "parity.py", SAMPLE, "--languages", language, "--cases", "1"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    both_pass, both_fail = map(int, re.search(r"(\d+) both pass, (\d+) both fail", done.stdout).groups())
    assert both_pass >= 2 and both_fail >= 5
