"""toolchain.toml: how to test a language, as data."""

from pathlib import Path

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.roles import is_outside
from polyglot_harness.exercises.tables import TomlTable
from polyglot_harness.exercises.task_file import LANGUAGE_NAME
from polyglot_harness.settings import DeclaredToolchain

TOOLCHAIN_FILE = "toolchain.toml"
_KEYS = ("test", "report", "build", "prepare", "prepare_with", "version")


def read_toolchains(path: Path) -> dict[str, DeclaredToolchain]:
    """By language."""
    toolchains = {}
    for name, values in TomlTable.read(path).values.items():
        if not (isinstance(values, dict) and LANGUAGE_NAME.fullmatch(name)):
            raise BadInput(f"{path}: {name} must stand under a heading that names a language, such as [lua].")
        language = language_named(name).name
        if language in toolchains:
            raise BadInput(f"{path} declares {language} twice.")
        toolchains[language] = _toolchain(TomlTable.of(f"{path} [{name}]", values))
    if not toolchains:
        raise BadInput(f'{path} declares no toolchain. It needs a heading such as [lua], and then test = "COMMAND".')
    return toolchains


def _toolchain(table: TomlTable) -> DeclaredToolchain:
    table.check_keys(_KEYS, required=("test",))
    report = table.text("report")
    if is_outside(report) or any("**" in part and part != "**" for part in report.split("/")) or report == ".":
        raise table.mistake("report", f"must be a path or a pattern inside the task's folder, not {report}.")
    if table.texts("prepare_with") and not table.text("prepare"):
        raise table.mistake("prepare_with", "has no effect without prepare.")
    return DeclaredToolchain(
        test=table.text("test"),
        report=report,
        build=table.text("build"),
        prepare=table.text("prepare"),
        prepare_with=table.texts("prepare_with"),
        version=table.text("version"),
    )
