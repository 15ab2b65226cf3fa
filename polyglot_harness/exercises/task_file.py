"""The TOML files that the author of a set writes: task.toml, and toolchain.toml, which says how to test a language."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.folder import file_names
from polyglot_harness.exercises.languages import LANGUAGES, language_named, language_of
from polyglot_harness.exercises.roles import ANSWERS, is_build_file, is_outside, matcher
from polyglot_harness.settings import DeclaredToolchain
from polyglot_harness.userfiles import read_text

TASK_FILE, TOOLCHAIN_FILE = "task.toml", "toolchain.toml"
_LANGUAGE_NAME = re.compile(r"[a-z0-9][a-z0-9_+#.-]{0,39}")
_PATHS = "paths"
_KEYS: dict[str, object] = dict.fromkeys(("edit", "tests", "context", "create"), _PATHS)
_KEYS |= {"language": str, "libraries": tuple, "instructions": str, "reference": str}
_REPOSITORY_KEYS = {"repository": str, "parent": str, "commit": str, "toolchain": dict, "thin": bool, "format": int}
_SPELLINGS: dict[object, str] = {str: "text in quotes", dict: 'a heading, or a table such as { NAME = "text" }'}
FORMAT = 1
_LISTS = ("tests", "edit", "context")  # where patterns overlap, the earlier one takes the file
_MAX_PATTERNS = 100


class _Table(dict[str, Any]):
    """Keys in any letter case, and values without stray spaces. Each complaint names the file and the key."""

    def __init__(self, where: str, values: Mapping[str, Any], kinds: Mapping[str, object]) -> None:
        self.where = where
        for typed, value in values.items():
            if (key := typed.strip().lower().replace("-", "_")) in self:
                raise BadInput(f"{where} has the key {key} twice.")
            if key not in kinds:
                hint = did_you_mean(key, kinds) or f" The keys are: {', '.join(kinds)}."
                raise BadInput(f"{where} has an unknown key, {key}.{hint}")
            self[key] = self._checked(key, value, kinds[key])

    def require(self, *keys: str) -> None:
        for key in (key for key in keys if not self.get(key)):
            raise BadInput(f"{self.where} needs a value for the key {key}.")

    def mistake(self, key: str, what: str) -> BadInput:
        return BadInput(f"{self.where}: {key} {what}")

    def path(self, key: str, text: str) -> str:
        path = str(PurePosixPath(text.replace("\\", "/")))
        if is_outside(path) or path == ".":
            raise self.mistake(key, f"names {path}, which is not inside the task's folder.")
        if not path.isprintable():
            raise self.mistake(key, f"names {path!r}, which holds a control character. Write paths with /.")
        return path

    def _checked(self, key: str, value: Any, kind: object) -> Any:
        if kind in (tuple, _PATHS):
            items = value if isinstance(value, list) else [value]
            texts = [item.strip() if isinstance(item, str) else "" for item in items]
            if not all(texts):
                raise self.mistake(key, 'must be text in quotes, or a list such as ["one", "two"].')
            return tuple(dict.fromkeys(self.path(key, text) for text in texts) if kind == _PATHS else texts)
        if kind in _SPELLINGS and type(value) is not kind:
            raise self.mistake(key, f"must be {_SPELLINGS[kind]}.")
        return value.strip() if kind is str else value


def _values_in(path: Path) -> dict[str, Any]:
    try:
        # Text that is copied from a web page often has no-break spaces.
        return tomllib.loads(read_text(path).replace("\xa0", " "))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f'{path} is not valid TOML: {error}. A line looks like this: key = "text"') from None


def read_toolchains(path: Path) -> dict[str, DeclaredToolchain]:
    """By language."""
    toolchains = {}
    for typed, values in _values_in(path).items():
        name = typed.strip().lower()
        if not (isinstance(values, dict) and _LANGUAGE_NAME.fullmatch(name)):
            raise BadInput(f"{path}: {name} must stand under a heading that names a language, such as [lua].")
        if (language := language_named(name).name) in toolchains:
            raise BadInput(f"{path} declares {language} twice.")
        toolchains[language] = _toolchain(f"{path} [{name}]", values)
    if not toolchains:
        raise BadInput(f'{path} declares no toolchain. It needs a heading such as [lua], and then test = "COMMAND".')
    return toolchains


def _toolchain(where: str, values: Mapping[str, Any]) -> DeclaredToolchain:
    table = _Table(where, values, {key: type(value) for key, value in vars(DeclaredToolchain(test="")).items()})
    table.require("test")
    report = table.get("report", "")
    if is_outside(report) or any("**" in part and part != "**" for part in report.split("/")) or report == ".":
        raise table.mistake("report", f"must be a path or a pattern inside the task's folder, not {report}.")
    if table.get("prepare_with") and not table.get("prepare"):
        raise table.mistake("prepare_with", "has no effect without prepare.")
    if not all(isinstance(value, str) for value in table.get("env", {}).values()):
        raise table.mistake("env", "must hold only text in quotes.")
    return DeclaredToolchain(**table)


def read_language(folder: Path) -> str:
    table = _read(folder)
    edit, given = table.get("edit") or table["tests"], table.get("language", "").lower()
    row = next(filter(None, map(language_of, edit)), None)
    if not given:
        if row is None:
            raise table.mistake("language", f'is needed, because {edit[0]} does not tell it. Add: language = "NAME"')
        return row.name
    name = language_named(given).name
    if not _LANGUAGE_NAME.fullmatch(name):
        raise table.mistake("language", f"must be one word, not {given!r}.")
    if name not in LANGUAGES and row and difflib.get_close_matches(name, [row.name], cutoff=0.8):
        raise table.mistake("language", f"is {given}, which is not known. Did you mean {row.name}?")
    return name


def read_roles(folder: Path) -> dict[str, Any]:
    """Fields of Exercise."""
    table = _read(folder)
    reference = _one_path(table, "reference", folder, "reference")
    instructions = _one_path(table, "instructions", folder, "instructions.md")
    lists = {key: table.get(key, ()) for key in _LISTS}
    create, libraries = table.get("create", ()), table.get("libraries")
    fields = {"instruction_files": (instructions,), "reference_folder": reference, "creatable": create}
    if "repository" in table:
        fields |= {"examples": lists["edit"] + create, "dependencies": libraries or (), **_repository(table, folder)}
    else:
        fields["answers"] = answers = (*ANSWERS, reference, TASK_FILE)
        names = file_names(folder, answers, [entry for paths in lists.values() for entry in paths])
        lists = _assigned(table, lists, {*names} - {instructions})
        _check_patterns(table, "create", create)
        examples = file_names(folder / reference) if (folder / reference).is_dir() else ()
        fields["examples"] = tuple(f"{reference}/{name}" for name in examples)
        fields["dependencies"] = libraries_in(folder) if libraries is None else libraries
    return fields | {"editable": lists["edit"], "tests": lists["tests"], "read_only": lists["context"]}


def _read(folder: Path) -> _Table:
    values = _values_in(path := folder / TASK_FILE)
    if str(values.get("format", FORMAT)) != str(FORMAT):
        raise BadInput(f"{path}: format is not {FORMAT}, so a later release made this task. Upgrade to read it.")
    table = _Table(str(path), values, _KEYS | _REPOSITORY_KEYS)
    table.require(*(("repository", "parent", "commit") if table.keys() & _REPOSITORY_KEYS else ("edit",)), "tests")
    return table


def _repository(table: _Table, folder: Path) -> dict[str, Any]:
    repository = (folder / table["repository"].replace("\\", "/")).resolve()
    if not (repository / "objects").is_dir():
        raise table.mistake("repository", f"names {repository}, which is no bare repository. Copy the whole set.")
    commits = {key: table[key].lower() for key in ("parent", "commit")}
    for key in (key for key, commit in commits.items() if not re.fullmatch("[0-9a-f]{40}", commit)):
        raise table.mistake(key, "must be the 40 digits of a commit's id.")
    toolchain = _toolchain(f"{table.where} [toolchain]", table["toolchain"]) if "toolchain" in table else None
    return {**commits, "repository": repository, "toolchain": toolchain}


def _one_path(table: _Table, key: str, folder: Path, default: str) -> str:
    if not table.get(key):
        return next((path.name for path in sorted(folder.iterdir()) if path.name.lower() == default), default)
    if not (folder / (path := table.path(key, table[key]))).exists():
        hint = did_you_mean(path, (each.name for each in folder.iterdir()))
        raise table.mistake(key, f"names {path}, which does not exist.{hint}")
    return path


def _check_patterns(table: _Table, key: str, patterns: tuple[str, ...]) -> tuple[str, ...]:
    for number, pattern in enumerate(patterns):
        if number == _MAX_PATTERNS:
            raise table.mistake(key, f"has over {_MAX_PATTERNS} entries that name no file, such as {patterns[0]}.")
        try:
            matcher(pattern)
        except (ValueError, re.error):
            raise table.mistake(key, f"has {pattern}, which is not a valid pattern.") from None
    return patterns


def _assigned(table: _Table, entries: dict[str, tuple[str, ...]], names: set[str]) -> dict[str, tuple[str, ...]]:
    """Each file gets one role. A file's own name counts for more than a pattern that matches it."""
    role: dict[str, str] = {}
    for key, name in ((each, entry) for each in _LISTS for entry in entries[each] if entry in names):
        if role.setdefault(name, key) != key:
            raise table.mistake(key, f"names {name}, and so does {role[name]}. A file has one role.")
        if key == "edit" and is_build_file(name):
            raise table.mistake(key, f"names {name}, which controls the tests. To show it, list it under context.")
    for key in _LISTS:
        for pattern in _check_patterns(table, key, tuple(entry for entry in entries[key] if entry not in names)):
            # Editors and file managers leave hidden files among the sources.
            found = sorted(name for name in filter(matcher(pattern), names) if name.rpartition("/")[2][0] != ".")
            if not found:
                nearest = did_you_mean(pattern, names) or did_you_mean(pattern.lower(), names)
                raise table.mistake(key, f"names {pattern}, which matches no file of the task.{nearest}")
            role |= {name: key for name in found if name not in role and not (key == "edit" and is_build_file(name))}
    lists = {key: tuple(name for name in role if role[name] == key) for key in _LISTS}
    for key in ("edit", "tests"):
        if not lists[key]:
            raise table.mistake(key, "matches only files that have another role.")
    return lists


def libraries_in(folder: Path) -> tuple[str, ...]:
    """Those that a solution may use, for the prompt. Those for tests and tools are left out."""
    names: list[str] = []
    for file_name, read in _LIBRARY_FILES.items():
        if (folder / file_name).is_file():
            try:
                names += read(read_text(folder / file_name))
            except (msgspec.DecodeError, tomllib.TOMLDecodeError) as error:
                raise BadInput(f"{folder / file_name} is not valid: {error}.") from None
    return tuple(dict.fromkeys(names))


class _Dependencies(msgspec.Struct):
    dependencies: dict[str, object] = {}


def _modules(text: str) -> Iterable[str]:
    blocks = re.findall(r"(?m)^[ \t]*require[ \t]*(\([^)]*|.*)", text)
    lines = [line.strip("( \t") for block in blocks for line in block.splitlines() if "// indirect" not in line]
    return [line.split()[0].strip('"') for line in lines if line and not line.startswith("//")]


_LIBRARY_FILES: dict[str, Callable[[str], Iterable[str]]] = {
    "requirements.txt": re.compile(r"(?mi)^[ \t]*(?!pytest)([a-z0-9][\w.-]*)(?=[\s\[<>=!~;@(]|$)").findall,
    "package.json": lambda text: msgspec.json.decode(text, type=_Dependencies).dependencies,
    "Cargo.toml": lambda text: msgspec.convert(tomllib.loads(text), _Dependencies).dependencies,
    "go.mod": _modules,
    "build.gradle": re.compile(r"""(?m)^(?:.*\{)?[ \t]*(?:api|implementation)[ \t(]*["']([\w.-]+:[\w.-]+)""").findall,
}
