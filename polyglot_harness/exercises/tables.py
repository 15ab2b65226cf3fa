"""The small TOML files that the author of a task writes."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.userfiles import read_text


@dataclass(frozen=True)
class TomlTable:
    """Keys in any letter case, and values without stray spaces. Each complaint names the file and the key."""

    where: str
    values: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            # Text that is copied from a web page often has no-break spaces.
            return cls.of(str(path), tomllib.loads(read_text(path).replace("\xa0", " ")))
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f'{path} is not valid TOML: {error}. A line looks like this: key = "text"') from None
        except RecursionError:
            raise BadInput(f"{path} is not valid TOML: its brackets are nested too deeply.") from None

    @classmethod
    def of(cls, where: str, values: Mapping[str, Any]) -> Self:
        plain: dict[str, Any] = {}
        for key, value in values.items():
            if (name := key.strip().lower().replace("-", "_")) in plain:
                raise BadInput(f"{where} has the key {name} twice.")
            plain[name] = value
        return cls(where, plain)

    def check_keys(self, known: Collection[str], required: Collection[str]) -> None:
        for key in self.values:
            if key not in known:
                hint = did_you_mean(key, known) or f" The keys are: {', '.join(known)}."
                raise BadInput(f"{self.where} has an unknown key, {key}.{hint}")
        for key in required:
            if str(self.values.get(key, "")).strip() in ("", "[]"):
                raise BadInput(f"{self.where} needs a value for the key {key}.")

    def text(self, key: str, default: str = "") -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str):
            raise self.mistake(key, "must be text in quotes.")
        return value.strip()

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.mistake(key, 'must be text in quotes, or a list such as ["one", "two"].')
        return tuple(item.strip() for item in items)

    def mistake(self, key: str, what: str) -> BadInput:
        return BadInput(f"{self.where}: {key} {what}")
