"""Exercism's description of an exercise: .meta/config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.roles import is_outside
from polyglot_harness.userfiles import read_text

CONFIG = ".meta/config.json"
_NEVER_EDITED = {"CMakeLists.txt", "Cargo.toml"}  # as in aider's harness, although tracks list them as solution files


@dataclass(frozen=True)
class _ConfigFiles:
    solution: tuple[str, ...]
    test: tuple[str, ...]
    example: tuple[str, ...] = ()
    editor: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Config:
    files: _ConfigFiles


def read_roles(folder: Path) -> dict[str, Any]:
    """Fields of Exercise."""
    config = folder / CONFIG
    try:
        files = msgspec.json.decode(read_text(config), type=_Config).files
    except msgspec.DecodeError as error:
        raise BadInput(f"{config} is not a valid exercise config: {error}.") from None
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
    return {"editable": editable, "tests": files.test, "examples": files.example, "helpers": helpers}
