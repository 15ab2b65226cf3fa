"""What makes two requests the same one, so that a saved reply can answer the second."""

import re
from functools import lru_cache
from typing import Any

from polyglot_harness.models.gateway.protocols import Json, is_tool_result

# The model reads none of these fields, and agents fill them with the ids of a session.
_LABELS = ("model", "metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier")
_TODAY = re.compile(r"((?:[Tt]oday's|[Cc]urrent)[ _]date(?: is)?[:> ] ?)[\w ,/-]{0,30}?\d{4}(?:-\d\d-\d\d)?")
# Only what a model would not act on. A reply that uses a session's id or a temporary path must not be given again.
_READINGS = re.compile(
    r"""\d+\.\d+\ ?(?:[mµn]?s|sec|secs|seconds)\b | \ \(\d+\ ms\) | (?<=_seconds":)\ ?[\d.e-]+ | \(cached\)  # durations
      | [A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d | \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d[.\d]*  # times, as of files
      | (?<=\ at\ )0x[\da-f]{6,} | (?<=Chunk\ ID:\ )\w+ | (?<=chunk_id":)\ ?"\w+" | (?<=PGID:\ )\d+""",
    re.VERBOSE,
)


def without_labels(request: Json) -> Json:
    return {name: value for name, value in request.items() if name not in _LABELS}


def essence(request: Json) -> Json:
    """The request less what differs between two runs of one conversation."""
    kept = without_labels(request)
    return kept | {
        name: _steady(kept[name]) for name in ("system", "instructions", "messages", "input") if name in kept
    }


def _steady(value: Any, in_result: bool = False) -> Any:
    """A number in a prompt is the user's own wording, so readings are dropped only from what a tool has printed."""
    if isinstance(value, str):
        return _steady_text(value, in_result)
    if isinstance(value, list):
        return [_steady(each, in_result) for each in value]
    if isinstance(value, dict):
        in_result = in_result or is_tool_result(value)
        return {name: _steady(each, in_result) for name, each in value.items() if name != "id"}
    return value


@lru_cache(maxsize=4096)  # each call repeats the conversation so far
def _steady_text(text: str, in_result: bool) -> str:
    text = _TODAY.sub(r"\1", text) if "date" in text else text
    return _READINGS.sub("", text) if in_result else text
