"""Make tasks that are plain folders."""

import yaml

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from support import ROOT

SAMPLE_TASKS = ROOT / "polyglot_harness" / "exercises" / "sample_tasks"
ANSWER = {
    "task.toml": 'edit = ["answer.py"]\ntests = ["answer_test.py"]\n',
    "instructions.md": "Make `answer` return 42.\n",
    "answer.py": "def answer():\n    pass\n",
    "answer_test.py": "from answer import answer\n\n\ndef test_answer():\n    assert answer() == 42\n",
    "reference/answer.py": "def answer():\n    return 42\n",
}


def make_task(folder, changes=None, base=ANSWER):
    """A file whose text is None is left out."""
    write_files(folder, {name: text for name, text in (base | (changes or {})).items() if text is not None})
    return folder


def read_task(folder, changes=None):
    return Exercise.read("python", make_task(folder, changes))


def verified(cli, folder, *options):
    outcome = cli("--verify", "--exercises-dir", folder, *options)
    assert outcome.stdout, outcome.stderr
    return outcome.exit_code, yaml.safe_load(outcome.stdout)
