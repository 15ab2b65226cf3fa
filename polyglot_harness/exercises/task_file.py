"""Our own description of an exercise: task.toml."""

import difflib
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from polyglot_harness.errors import did_you_mean
from polyglot_harness.exercises import dependencies
from polyglot_harness.exercises.folder import file_names
from polyglot_harness.exercises.languages import LANGUAGES, language_named, language_of
from polyglot_harness.exercises.patterns import matcher
from polyglot_harness.exercises.roles import ANSWERS, is_build_file, is_outside
from polyglot_harness.exercises.tables import TomlTable

TASK_FILE = "task.toml"
LANGUAGE_NAME = re.compile(r"[a-z0-9][a-z0-9_+#.-]{0,39}")
_KEYS = ("edit", "tests", "context", "create", "language", "libraries", "instructions", "reference")
_LISTS = ("tests", "edit", "context")  # where patterns overlap, the earlier one takes the file
_MAX_PATTERNS = 100


def read_language(folder: Path) -> str:
    table = _read(folder)
    edit = _paths(table, "edit")
    given = table.text("language").lower()
    row = next(filter(None, map(language_of, edit)), None)
    if not given:
        if row is None:
            raise table.mistake("language", f'is needed, because {edit[0]} does not tell it. Add: language = "NAME"')
        return row.name
    name = language_named(given).name
    if not LANGUAGE_NAME.fullmatch(name):
        raise table.mistake("language", f"must be one word, not {given!r}.")
    if name not in LANGUAGES and row and difflib.get_close_matches(name, [row.name], cutoff=0.8):
        raise table.mistake("language", f"is {given}, which is not known. Did you mean {row.name}?")
    return name


def read_roles(folder: Path) -> dict[str, Any]:
    """Fields of Exercise."""
    table = _read(folder)
    reference = _one_path(table, "reference", folder, "reference")
    instructions = _one_path(table, "instructions", folder, "instructions.md")
    answers = (*ANSWERS, reference, TASK_FILE)
    entries = {key: _paths(table, key) for key in _LISTS}
    names = file_names(folder, answers, [entry for paths in entries.values() for entry in paths])
    lists = _assigned(table, entries, {name for name in names if name != instructions})
    has_reference = (folder / reference).is_dir()
    return {
        "editable": lists["edit"],
        "tests": lists["tests"],
        "read_only": lists["context"],
        "examples": tuple(f"{reference}/{name}" for name in file_names(folder / reference)) if has_reference else (),
        "creatable": _patterns(table, "create", _paths(table, "create")),
        "dependencies": table.texts("libraries") if "libraries" in table.values else dependencies.named_in(folder),
        "instruction_files": (instructions,),
        "answers": answers,
        "reference_folder": reference,
    }


def _read(folder: Path) -> TomlTable:
    table = TomlTable.read(folder / TASK_FILE)
    table.check_keys(_KEYS, required=("edit", "tests"))
    return table


def _paths(table: TomlTable, key: str) -> tuple[str, ...]:
    paths = tuple(dict.fromkeys(str(PurePosixPath(text.replace("\\", "/"))) for text in table.texts(key)))
    for path in paths:
        if is_outside(path) or path == ".":
            raise table.mistake(key, f"names {path}, which is not inside the task's folder.")
        if not path.isprintable():
            raise table.mistake(key, f"names {path!r}, which holds a control character. Write paths with /.")
    return paths


def _one_path(table: TomlTable, key: str, folder: Path, default: str) -> str:
    if not table.text(key):
        return next((path.name for path in sorted(folder.iterdir()) if path.name.lower() == default), default)
    (path,) = _paths(table, key)
    if not (folder / path).exists():
        hint = did_you_mean(path, (each.name for each in folder.iterdir()))
        raise table.mistake(key, f"names {path}, which does not exist.{hint}")
    return path


def _patterns(table: TomlTable, key: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    for number, pattern in enumerate(patterns):
        if number == _MAX_PATTERNS:
            raise table.mistake(key, f"has over {_MAX_PATTERNS} entries that name no file, such as {patterns[0]}.")
        try:
            matcher(pattern)
        except (ValueError, re.error):
            raise table.mistake(key, f"has {pattern}, which is not a valid pattern.") from None
    return patterns


def _assigned(table: TomlTable, entries: dict[str, tuple[str, ...]], names: set[str]) -> dict[str, tuple[str, ...]]:
    """Each file gets one role. A file's own name counts for more than a pattern that matches it."""
    role: dict[str, str] = {}
    for key, name in ((each, entry) for each in _LISTS for entry in entries[each] if entry in names):
        if role.setdefault(name, key) != key:
            raise table.mistake(key, f"names {name}, and so does {role[name]}. A file has one role.")
        if key == "edit" and is_build_file(name):
            raise table.mistake(key, f"names {name}, which controls the tests. To show it, list it under context.")
    for key in _LISTS:
        for pattern in _patterns(table, key, tuple(entry for entry in entries[key] if entry not in names)):
            for name in _matching(table, key, pattern, names):
                if not (key == "edit" and is_build_file(name)):
                    role.setdefault(name, key)
    lists = {key: tuple(name for name in role if role[name] == key) for key in _LISTS}
    for key in ("edit", "tests"):
        if not lists[key]:
            raise table.mistake(key, "matches only files that have another role.")
    return lists


def _matching(table: TomlTable, key: str, pattern: str, names: Collection[str]) -> list[str]:
    # Editors and file managers leave hidden files among the sources.
    found = sorted(name for name in filter(matcher(pattern), names) if not name.rpartition("/")[2].startswith("."))
    if not found:
        nearest = did_you_mean(pattern, names) or did_you_mean(pattern.lower(), names)
        raise table.mistake(key, f"names {pattern}, which matches no file of the task.{nearest}")
    return found
