"""What tests of several areas share."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "polyglot_harness" / "sample"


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
