"""Exercism's description of a track and of an exercise, each a config.json."""

from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.roles import is_outside
from polyglot_harness.userfiles import read_text

_NEVER_EDITED = {"CMakeLists.txt", "Cargo.toml"}  # as in aider's harness, although tracks list them as solution files


class _Files(msgspec.Struct):
    solution: tuple[str, ...]
    test: tuple[str, ...]
    example: tuple[str, ...] = ()
    editor: tuple[str, ...] = ()


def language_of_track(track: Path) -> str:
    config = track / "config.json"
    return str(_value(config, "slug", str)) if config.is_file() else track.name.lower()


def read_roles(folder: Path) -> dict[str, Any]:
    """Fields of Exercise."""
    config = folder / ".meta/config.json"
    files: _Files = _value(config, "files", _Files)
    for name in filter(is_outside, (*files.solution, *files.test, *files.example)):
        raise BadInput(f"{config} lists {name}, which is outside the exercise.")
    for name in (*files.solution, *files.test):
        if not (folder / name).is_file():
            raise BadInput(f"{config} lists {name}, which does not exist.")
    not_editable = {*_NEVER_EDITED, *files.test}
    editable = tuple(name for name in files.solution if name not in not_editable)
    if not editable:
        raise BadInput(f"{config} lists no solution file that a model may edit.")
    taken = {*files.solution, *files.test, *files.example}
    helpers = tuple(name for name in files.editor if not is_outside(name) and name not in taken)
    helpers = tuple(name for name in helpers if (folder / name).is_file())
    # People delete the examples from their copy, and the exercise then has no reference.
    examples = files.example if any((folder / name).is_file() for name in files.example) else ()
    return {"editable": editable, "tests": files.test, "examples": examples, "helpers": helpers}


def _value(config: Path, key: str, kind: type) -> Any:
    try:
        return getattr(msgspec.json.decode(read_text(config), type=msgspec.defstruct("Config", [(key, kind)])), key)
    except msgspec.DecodeError as error:
        raise BadInput(f"{config} is not a valid config: {error}.") from None
