"""Open a model as a solver does, without a whole run."""

import time

from polyglot_harness.control import Control, Limits
from polyglot_harness.models.model import LiveModel, ReplayModel
from polyglot_harness.models.settings_file import new_model, resolve_model
from polyglot_harness.records import Message
from polyglot_harness.runs.logbook import Kind, Logbook, read_events
from polyglot_harness.runs.rundir import exercise_folder

OPENAI = "openai/local"
ANTHROPIC = "anthropic/claude-sonnet-4-5"
RESPONSES = "openai/responses/local"
OLLAMA = "ollama_chat/local"
GEMINI = "gemini/gemini-2.5-flash"
BEDROCK = "bedrock/us.amazon.nova-pro-v1:0"
ROUTES = [OPENAI, RESPONSES, ANTHROPIC, OLLAMA]


def configured(name, settings_file=None, **flags):
    return resolve_model(new_model(name), settings_file, **flags)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Invocation:
    """The exercises that it opens share one Control."""

    def __init__(self, run_dir, model, replay=None, **limits):
        self.run_dir, self.model = run_dir, model
        self.replay = replay
        self.lines = []
        self.control = Control(Limits(**limits), self.lines.append)

    def open(self, name="one"):
        folder = exercise_folder(self.run_dir, f"python/{name}")
        folder.mkdir(parents=True, exist_ok=True)
        log, replayed = Logbook(folder), self.replay and exercise_folder(self.replay, f"python/{name}")
        return Asker(self.model, log, self.control, replayed)


class Asker:
    def __init__(self, settings, log, control, replayed):
        self.settings, self.log, self.control, self.replayed = settings, log, control, replayed
        self.model = self.open("main")

    def open(self, role):
        if self.replayed:
            return ReplayModel(self.replayed, self.log, role)
        return LiveModel(self.settings, self.log, self.control, role)

    def __call__(self, text="Hello"):
        return self.model([Message("system", "Be brief."), Message("user", text)])

    def notes(self):
        return [event.text for event in read_events(self.log.folder) if event.kind is Kind.NOTE]
