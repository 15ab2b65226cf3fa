"""A job and a scripted model, for tests of the chat solver."""

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Reply
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Chat, Editing, ModelSettings, Settings
from polyglot_harness.solving.formats.draft import Draft
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import load_prompts
from support import ROOT, SAMPLE

PROMPTS = load_prompts(ROOT / "prompts.py", None)
LEAP = Exercise.read("python", SAMPLE / "python/exercises/practice/leap")
FILES = {"leap.py": "def leap(year):\n    pass\n"}
GOOD = "```python\ndef leap(year):\n    return 1\n```"


def make_job(folder, edit_format="whole", exercise=LEAP, **options):
    model = ModelSettings(name="scripted", **options)
    settings = Settings(
        solver=Chat(model, Editing(editor=model, edit_format=edit_format, editor_edit_format="editor-whole")),
        prompts=PROMPTS,
    )
    return Job(exercise, settings, Logbook(folder), Control(), Sandbox())


def draft_of(files):
    return Draft(files, files.__contains__, known=(), deletable=())


class Script:
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, messages, **parameters):
        self.requests.append(messages)
        reply = self.replies.pop(0)
        return Reply(reply) if isinstance(reply, str) else reply
