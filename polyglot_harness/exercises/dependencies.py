"""The names of the libraries that a solution may use, for the prompt. Those for tests and tools are left out."""

import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.userfiles import read_text


def named_in(folder: Path) -> tuple[str, ...]:
    names: list[str] = []
    for file_name, read in _READERS.items():
        if (folder / file_name).is_file():
            try:
                names += read(read_text(folder / file_name))
            except (msgspec.DecodeError, tomllib.TOMLDecodeError) as error:
                raise BadInput(f"{folder / file_name} is not valid: {error}.") from None
    return tuple(dict.fromkeys(names))


class _Dependencies(msgspec.Struct):
    dependencies: dict[str, object] = {}


def _requirements(text: str) -> Iterable[str]:
    names = re.findall(r"(?m)^[ \t]*([A-Za-z0-9][\w.-]*)(?=[\s\[<>=!~;@(]|$)", text)
    return [name for name in names if not name.lower().startswith("pytest")]


def _modules(text: str) -> Iterable[str]:
    blocks = re.findall(r"(?m)^[ \t]*require[ \t]*(\([^)]*|.*)", text)
    lines = [line.strip("( \t") for block in blocks for line in block.splitlines() if "// indirect" not in line]
    return [line.split()[0].strip('"') for line in lines if line and not line.startswith("//")]


def _coordinates(text: str) -> Iterable[str]:
    return re.findall(r"""(?m)^(?:.*\{)?[ \t]*(?:api|implementation)[ \t(]*["']([\w.-]+:[\w.-]+)""", text)


_READERS: dict[str, Callable[[str], Iterable[str]]] = {
    "requirements.txt": _requirements,
    "package.json": lambda text: msgspec.json.decode(text, type=_Dependencies).dependencies,
    "Cargo.toml": lambda text: msgspec.convert(tomllib.loads(text), _Dependencies).dependencies,
    "go.mod": _modules,
    "build.gradle": _coordinates,
}
