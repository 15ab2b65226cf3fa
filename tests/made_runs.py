"""Runs written straight to disk, with chosen outcomes."""

from collections import Counter
from pathlib import Path

from polyglot_harness.records import FORMAT_VERSION, Failure, Result, Try, Usage
from polyglot_harness.runs import rundir
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.settings import Agent, Chat, Editing, ModelSettings, Settings

ORIGINAL = Path(__file__).resolve().parent / "data" / "original-runs"
ORIGINAL_A = ORIGINAL / "2026-12-25-16-46-32--fixture-a"
ORIGINAL_B = ORIGINAL / "2026-12-25-16-48-44--fixture-b"
DATE = "2026-01-02-03-04-05"
USAGE = Usage(cost=0.01, prompt_tokens=1000, completion_tokens=200, duration=5.0, model_seconds=4.0)


def settings_for(model="openai/m", agent=None, replay=None, lint=True, **changes):
    """`agent` is a command, or an Agent."""
    model = ModelSettings(name=model)
    agent = Agent(agent, model) if isinstance(agent, str) else agent
    return Settings(**{"solver": agent or Chat(model, Editing(lint=lint), replay)} | changes)


def result_for(exercise_id, marks, settings=None, failure=Failure.TESTS_FAILED, **changes):
    """`marks` has a letter for each try, P or F; or is E for an error."""
    settings = settings or settings_for()
    language, name = exercise_id.split("/")
    outcomes = () if marks == "E" else tuple(mark == "P" for mark in marks)
    fields = {
        "format_version": FORMAT_VERSION,
        "model": settings.solver_name,
        "edit_format": settings.editing and settings.editing.edit_format,
        "tests_outcomes": outcomes,
        "tries": tuple(Try(passed=passed, failure=None if passed else failure) for passed in outcomes),
        "exception": "The provider kept failing." if marks == "E" else None,
        "usage": USAGE,
    }
    return Result(language=language, testcase=name, **fields | changes)


def make_run(root, name, outcomes, settings=None, events=None, **manifest):
    """`outcomes` gives, by id, marks, a Result, or None for unfinished. A list stands for python/e000 onwards."""
    if isinstance(outcomes, list):
        outcomes = {f"python/e{number:03}": marks for number, marks in enumerate(outcomes)}
    settings = settings or settings_for()
    run_dir = root / f"{DATE}--{name}"
    run_dir.mkdir(parents=True)
    fields = {
        "harness_version": "0.1.0",
        "experiment": run_dir.name,
        "command": f"polyglot-harness {name}",
        "exercises_dir": "set",
        "set_sizes": dict(Counter(id.split("/")[0] for id in outcomes)),
        "selection": dict.fromkeys(outcomes, "digest"),
    }
    rundir.write_manifest(run_dir, rundir.Manifest(settings=settings, **fields | manifest))
    for exercise_id, outcome in outcomes.items():
        folder = rundir.exercise_folder(run_dir, exercise_id)
        folder.mkdir(parents=True)
        if outcome is not None:
            result = outcome if isinstance(outcome, Result) else result_for(exercise_id, outcome, settings)
            rundir.write_result(run_dir, result)
        if events:
            _log(Logbook(folder), events(exercise_id))
    return rundir.load_run(run_dir)


def run_in_memory(name, outcomes):
    """For simulations, which need more runs than it is quick to write. `outcomes` is a list of marks or results."""
    made = (
        each if isinstance(each, Result) else result_for(f"python/e{n:03}", each) for n, each in enumerate(outcomes)
    )
    results = {result.id: result for result in made}
    return rundir.Run(Path(name), None, tuple(results), results)


def make_repeats(root, name, repeats, **options):
    return [
        make_run(root, f"{name}-r{number}", outcomes, experiment=f"{DATE}--{name}", repeat=number, **options)
        for number, outcomes in enumerate(repeats, 1)
    ]


def _log(logbook, tries):
    for events in tries:
        logbook.begin_try()
        for kind, text in events:
            logbook.add(kind, text)
