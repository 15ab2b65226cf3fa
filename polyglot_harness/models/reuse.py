"""Under --against, let an exercise reuse the replies that other runs have paid for.

Each reply goes to one repeat, so that none counts twice on one side. A reply that a repeat has used or been given
stays with it, and a baseline's goes to the repeat that is paired with it. Any other goes to a repeat that has no reply
to that request yet: if possible, to the one that took the reply before it in its conversation.
"""

import functools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.models.store import Call, read_attempts, reusable_calls
from polyglot_harness.runs.catalog import find_again
from polyglot_harness.runs.rundir import MANIFEST, REUSABLE, exercise_folder, read_manifest
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.userfiles import benchmark_dir

# These only shape the messages, which are compared anyway, or how a reply is read.
_NOT_SENT = """reasoning_tag use_system_prompt system_prompt_prefix examples_as_sys_msg reminder lazy overeager"""
_lock = threading.Lock()


class ReplySource(NamedTuple):
    kind: Literal["side", "baseline", "other"]  # the side is the run itself and its fellow repeats
    repeat: int
    path: Path
    roles: dict[str, ModelSettings]  # its models that are asked in the same way as ours

    def conversations(self, exercise_id: str, latest: int | None = None) -> Iterator[list[Call]]:
        """Those of each role's `latest` attempts, or of all. The one behind the result comes first."""
        folder = exercise_folder(self.path, exercise_id)
        for role, model in self.roles.items():
            for calls in read_attempts(folder, role)[::-1][:latest]:
                for call in calls:
                    call.address = call.address or model.api_base  # format 1 kept it only in the manifest
                yield [call for call in calls if call.reply]
        yield reusable_calls(folder) if self.kind == "side" else []


def prepare(run_dir: Path, exercise_id: str) -> None:
    """The calls go in a file of the exercise's own folder, which also travels to a Ray node."""
    watched = (run_dir / MANIFEST, run_dir.parent, benchmark_dir())
    with _lock:
        if sources := _sources(run_dir, *(path.stat().st_mtime_ns for path in watched if path.exists())):
            calls = [msgspec.structs.replace(call.as_reused(), messages=()) for call in _share(sources, exercise_id)]
            (folder := exercise_folder(run_dir, exercise_id)).mkdir(parents=True, exist_ok=True)
            (folder / REUSABLE).write_bytes(msgspec.json.encode(calls))


def baseline_source(address: str, repeat: int, settings: Settings) -> ReplySource | None:
    """A replayed or rejudged run leads on to the one that bought its replies."""
    with suppress(BadInput, RecursionError):  # it is gone, or has been given the name of its own source
        if manifest := read_manifest(path := find_again(address)):
            if origin := manifest.settings.rejudge or manifest.settings.replay:
                return baseline_source(origin, repeat, settings)
            return ReplySource("baseline", repeat, path, _asked_alike(manifest.settings, settings))
    return None


def _share(sources: Sequence[ReplySource], exercise_id: str) -> Iterator[Call]:
    """That of the first source's repeat."""
    repeats = sorted(source.repeat for source in sources if source.kind == "side")
    owners: dict[str, int] = {}  # the repeat, by the reply's id
    answered: set[tuple[object, ...]] = set()
    served: dict[object, str] = {}
    for source, calls in ((each, calls) for each in sources for calls in each.conversations(exercise_id)):
        repeat, times = source.repeat, Counter[object]()
        for call in calls:
            times[request := (call.role, call.address, call.key)] += 1
            # A name and an address may have stood for another model once, as on a server of the user's own.
            name = call.facts.get("served_model")
            same_model = not name or served.setdefault(request[:2], name) == name
            free = (n for n in (repeat, *repeats) if n in repeats and (n, request, times[request]) not in answered)
            owner = source.repeat if source.kind != "other" else next(free, 0) if same_model else 0
            if owner and call.id not in owners:
                owners[call.id] = owner
                answered.add((owner, request, times[request]))
                yield from [call] if owner == sources[0].repeat else []
            repeat = owners.get(call.id, repeat)


@functools.lru_cache
def _sources(run_dir: Path, *times_of_change: int) -> list[ReplySource]:
    """In the order of their claims, the run itself first. Of other runs, the newest comes first."""
    own = read_manifest(run_dir)
    if not (own and own.against and own.settings.called_models) or own.against.fresh:
        return []
    paths = {*run_dir.parent.glob(f"*/{MANIFEST}"), *benchmark_dir().glob(f"*/{MANIFEST}")}
    paths |= {path for path in benchmark_dir().glob(f"*/*/{MANIFEST}") if path.parts[-3] != "OLD"}  # --clean's
    side, others = [ReplySource("side", own.repeat, run_dir, _asked_alike(own.settings, own.settings))], []
    for path in sorted({path.parent for path in paths} - {run_dir}, key=lambda path: path.name, reverse=True):
        with suppress(BadInput, OSError):
            if (run := read_manifest(path)) and run.settings.called_models:
                source = ReplySource("other", run.repeat, path, _asked_alike(run.settings, own.settings))
                # The repeats that are added to a renamed run go by its new name.
                if {run.cell_name, path.name} & {own.cell_name, run_dir.name}:
                    side.append(source._replace(kind="side"))
                elif source.roles:
                    others.append(source)
    baselines = (baseline_source(address, n, own.settings) for n, address in enumerate(own.against.baseline, 1))
    return [*side, *filter(None, baselines), *sorted(others, key=lambda source: source.repeat)]


def _asked_alike(old: Settings, new: Settings) -> dict[str, ModelSettings]:
    """The old models, by role."""

    def sent(model: ModelSettings) -> ModelSettings:
        unsent: dict[str, Any] = dict.fromkeys(_NOT_SENT.split())
        return replace(model, **unsent, extra_params={k: v for k, v in model.extra_params.items() if "_cost" not in k})

    pairs = {"main": (old.model, new.model), "editor": (old.editor, new.editor)}
    pairs |= {"weak": pairs["main"]} if old.aider else {}  # it follows from the main one
    return {role: was for role, (was, now) in pairs.items() if was and now and sent(was) == sent(now)}
