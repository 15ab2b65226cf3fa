"""Lend an exercise its baseline's replies, so that only requests that changed are paid for."""

from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import structs

from polyglot_harness.models.calls import Call, read_attempts
from polyglot_harness.runs.planning import Task
from polyglot_harness.runs.rundir import LENT, Run, exercise_folder
from polyglot_harness.settings import ModelSettings, Settings

# These only shape the messages, which are compared anyway, or how a reply is read.
_NOT_SENT = """reasoning_tag use_system_prompt system_prompt_prefix examples_as_sys_msg reminder lazy overeager"""


def reusable_calls(baseline: Run, exercise_id: str, settings: Settings) -> list[Call]:
    """The calls behind the baseline's result that went to a model which is still asked in the same way."""
    if not (baseline.manifest and baseline.is_finished(exercise_id)):
        return []
    if baseline.results[exercise_id].usage.replay_mismatches:
        return []  # its replies were given to other requests than those that it saved
    earlier, calls = baseline.manifest.settings, []
    folder = exercise_folder(Path(earlier.rejudge or baseline.path), exercise_id)
    for role, old, new in (("main", earlier.model, settings.model), ("editor", earlier.editor, settings.editor)):
        if old and new and _asked_alike(old, new):
            attempts = read_attempts(folder, role)
            for call in attempts[-1] if attempts else ():
                usage = replace(call.usage, reused_calls=1, reused_cost=call.usage.cost)
                # Format 1 kept the address only in the manifest.
                calls.append(structs.replace(call, usage=usage, address=call.address or old.api_base))
    return [call for call in calls if call.reply]


def lend(baseline: Run, task: Task) -> None:
    """They go in a file of the exercise's own folder, which also travels to a Ray node."""
    folder = exercise_folder(task.run_dir, task.exercise.id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LENT).write_bytes(msgspec.json.encode(reusable_calls(baseline, task.exercise.id, task.settings)))


def lent_calls(folder: Path, role: str) -> list[Call]:
    calls = msgspec.json.decode((folder / LENT).read_bytes(), type=list[Call]) if (folder / LENT).exists() else []
    return [call for call in calls if call.role == role]


def _asked_alike(old: ModelSettings, new: ModelSettings) -> bool:
    return old == replace(new, **{name: getattr(old, name) for name in _NOT_SENT.split()})
