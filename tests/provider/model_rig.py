"""Open a model as a solver does, without a whole run."""

from types import SimpleNamespace

from polyglot_harness.control import Control, Limits
from polyglot_harness.models import open_model, resolve_model
from polyglot_harness.runs.logbook import Kind, Logbook, read_events
from polyglot_harness.runs.rundir import exercise_folder
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.solving.solver import Job, Message

OPENAI = "openai/local"
ANTHROPIC = "anthropic/claude-sonnet-4-5"


def configured(name, settings_file=None, **flags):
    return resolve_model(ModelSettings(name=name), settings_file, **flags)


class Invocation:
    """The exercises that it opens share one Control."""

    def __init__(self, run_dir, model, replay=None, **limits):
        self.run_dir, self.model = run_dir, model
        self.settings = Settings(model=model, replay=replay and str(replay))
        self.lines = []
        self.control = Control(Limits(**limits), self.lines.append)

    def open(self, name="one"):
        folder = exercise_folder(self.run_dir, f"python/{name}")
        folder.mkdir(parents=True, exist_ok=True)
        job = Job(SimpleNamespace(id=f"python/{name}"), self.settings, Logbook(folder), self.control, None)
        return Asker(job, self.model)


class Asker:
    def __init__(self, job, model):
        self.job, self.log = job, job.log
        self.model = open_model(job, model)

    def __call__(self, text="Hello"):
        return self.model([Message("system", "Be brief."), Message("user", text)])

    def notes(self):
        return [event.text for event in read_events(self.log.folder) if event.kind is Kind.NOTE]
