"""Offer an exercise its baseline's replies, so that only requests that changed are paid for."""

from dataclasses import replace
from pathlib import Path

import msgspec

from polyglot_harness.models.store import Call, read_attempts
from polyglot_harness.runs.rundir import LENT, Manifest, exercise_folder, read_manifest, read_result
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.userfiles import benchmark_dir

# These only shape the messages, which are compared anyway, or how a reply is read.
_NOT_SENT = """reasoning_tag use_system_prompt system_prompt_prefix examples_as_sys_msg reminder lazy overeager"""


def offer(run_dir: Path, exercise_id: str) -> None:
    """The calls go in a file of the exercise's own folder, which also travels to a Ray node."""
    manifest = read_manifest(run_dir)
    if manifest and (baseline := paired_baseline(manifest)):
        calls = [call.borrowed() for call in calls_of(baseline, exercise_id, manifest.settings)]
        (folder := exercise_folder(run_dir, exercise_id)).mkdir(parents=True, exist_ok=True)
        (folder / LENT).write_bytes(msgspec.json.encode(calls))


def offered_calls(folder: Path) -> list[Call]:
    return msgspec.json.decode((folder / LENT).read_bytes(), type=list[Call]) if (folder / LENT).exists() else []


def paired_baseline(manifest: Manifest) -> Path | None:
    """Each repeat has its own, or they would all be one."""
    addresses = manifest.against.baseline if manifest.against and not manifest.against.fresh else ()
    return benchmark_dir() / addresses[manifest.repeat - 1] if manifest.repeat <= len(addresses) else None


def calls_of(run_dir: Path, exercise_id: str, settings: Settings) -> list[Call]:
    """The replies in the run's last attempt that came from a model which `settings` still ask in the same way."""
    if not (manifest := read_manifest(run_dir)):
        return []
    earlier, folder, calls = manifest.settings, exercise_folder(run_dir, exercise_id), []
    if earlier.rejudge:
        return calls_of(Path(earlier.rejudge), exercise_id, settings)
    if earlier.replay and read_result(folder, exercise_id).usage.replay_mismatches:
        return []  # older releases saved such replies under requests that they do not answer
    for role, old, new in (("main", earlier.model, settings.model), ("editor", earlier.editor, settings.editor)):
        if old and new and _asked_alike(old, new):
            for call in (read_attempts(folder, role) or [[]])[-1]:
                call.address = call.address or old.api_base  # format 1 kept it only in the manifest
                calls += [call] if call.reply else []
    return calls


def _asked_alike(old: ModelSettings, new: ModelSettings) -> bool:
    return old == replace(new, **{name: getattr(old, name) for name in _NOT_SENT.split()})
