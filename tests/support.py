"""What tests of several areas share."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest
import yaml

from loopback import text_of

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "polyglot_harness" / "exercises" / "sample"


def need(*programs):
    """Skip where a program is missing, unless POLYGLOT_REQUIRE_TOOLS forbids it."""
    for program in programs:
        if not shutil.which(program):
            give_up = pytest.fail if os.environ.get("POLYGLOT_REQUIRE_TOOLS") == "1" else pytest.skip
            give_up(f"{program} is not installed")


def make_set(root, names):
    """A set of tiny Python exercises. In each, `answer()` in answer.py must return 42."""
    for name in names:
        files = {
            ".docs/instructions.md": f"Exercise {name}: make `answer` return 42.\n",
            ".meta/config.json": json.dumps(
                {"files": {"solution": ["answer.py"], "test": ["answer_test.py"], "example": [".meta/example.py"]}}
            ),
            ".meta/example.py": "def answer():\n    return 42\n",
            "answer.py": "def answer():\n    pass\n",
            "answer_test.py": "from answer import answer\n\n\ndef test_answer():\n    assert answer() == 42\n",
        }
        for file_name, text in files.items():
            path = root / "python" / "exercises" / "practice" / name / file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return root


def answering(value):
    """A reply in the whole format to an exercise of `make_set`."""
    return f"answer.py\n```python\ndef answer():\n    return {value}\n```\n"


def asked_about(request):
    """The name of the exercise of `make_set` that a request is about."""
    return re.search(r"Exercise (\S+):", text_of(request))[1]


def local(server):
    return ("--model", "openai/local", "--api-base", server.url)


def record_of(outcome):
    """The one record that a command printed."""
    assert outcome.exit_code == 0, outcome.stderr
    (record,) = yaml.safe_load(outcome.stdout)
    return record


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)
