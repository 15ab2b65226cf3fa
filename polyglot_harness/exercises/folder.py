"""The files in a folder: which of them belong to a task, and how they are copied and written."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from polyglot_harness.credentials import hide, holds_credentials
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.roles import MAX_DEPTH, is_protected, parents_of

MAX_FILES = 5_000
MAX_BYTES = 200_000_000

# Left behind by running an exercise's own command.
_OUTPUT = {".git", ".gradle", "__pycache__", ".pytest_cache", "node_modules"}
# A folder with one of these in it was filled by a tool, whatever its name.
_OUTPUT_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "pyvenv.cfg")
# Output only beside the build file of a tool that writes there. Elsewhere they may hold sources.
_OUTPUT_BESIDE = {"build": ("build.gradle", "build.gradle.kts", "CMakeLists.txt"), "target": ("Cargo.toml", "pom.xml")}
# Editors and archivers keep copies of files here, which a test runner would take for more tests.
_COPIES = {".ipynb_checkpoints", ".history", ".idea", ".vscode", "__MACOSX"}


def walk(root: Path, kept: Collection[str], skipped: Collection[str] = (), *, follow: bool = False) -> Iterator[str]:
    """Every path below `root`, less build output that is not among the `kept` folders. A folder's ends with a slash.

    Links to folders are followed at the top at most, so that they cannot form a loop.
    """
    prefixes = [""]
    for prefix in prefixes:
        with os.scandir(root / prefix) as found:
            for entry in (entry for entry in found if prefix + entry.name not in skipped):
                name = prefix + entry.name
                if not entry.is_dir(follow_symlinks=follow and not prefix):
                    yield name
                elif name in kept or not (_is_output(root / name) or name.count("/") >= MAX_DEPTH):
                    prefixes.append(f"{name}/")
                    yield f"{name}/"


def entries(root: Path, skipped: Collection[str] = (), listed: Collection[str] = ()) -> list[str]:
    """A task's files, and its empty folders. A `listed` file belongs to the task whatever it looks like."""
    names, files, size = [], 0, 0
    try:
        for name in walk(root, parents_of(listed), skipped, follow=True):
            if name in listed or _belongs(root, name):
                names.append(name)
                files, size = files + (not name.endswith("/")), size + (root / name).stat().st_size
            if files > MAX_FILES or size > MAX_BYTES:
                raise BadInput(f"{root} is past the limit for one task: {MAX_FILES:,} files, or {MAX_BYTES:,} bytes.")
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from None
    filled = {f"{parent}/" for parent in parents_of(name.rstrip("/") for name in [*names, *skipped])}
    return sorted(set(names) - filled)


def file_names(root: Path, skipped: Collection[str] = (), listed: Collection[str] = ()) -> list[str]:
    return [name for name in entries(root, skipped, listed) if not name.endswith("/")]


def as_earlier_formats_listed(root: Path, skipped: Collection[str], listed: Collection[str]) -> Iterator[list[str]]:
    """The files that a digest covers in a manifest of format 2, and of format 1, which knew build output by name."""
    yield sorted(name for name in walk(root, parents_of(listed), skipped, follow=True) if (root / name).is_file())
    tops = [path for path in root.iterdir() if path.name not in {*skipped, *_OUTPUT, *_OUTPUT_BESIDE}]
    yield sorted(path.relative_to(root).as_posix() for top in tops for path in (top, *top.rglob("*")) if path.is_file())


def copy(source: Path, names: Iterable[str], destination: Path) -> None:
    """The copy is writable even where the source is not."""
    for name in names:
        (destination / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            shutil.copyfile(source / name, destination / name)
            if (source / name).stat().st_mode & 0o100:
                (destination / name).chmod(0o755)


def write_files(directory: Path, change: Mapping[str, str | bytes | None]) -> None:
    """Lay a change over a directory. As with git, a folder goes when its last file is deleted."""
    for name in (name for name, content in change.items() if content is None):
        with suppress(OSError):
            (directory / name).unlink()
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()
    for name, content in change.items():
        if content is not None:
            path = directory / name
            for link in (directory / step for step in (*Path(name).parents[-2::-1], Path(name))):
                if link.is_symlink():  # it may lead anywhere
                    link.unlink()
            path.parent.mkdir(parents=True, exist_ok=True)
            is_new_script = content[:3] in ("#!/", b"#!/") and not path.exists()
            path.write_bytes(content if isinstance(content, bytes) else _encoded(content))
            if is_new_script:
                path.chmod(0o755)


def _encoded(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # an agent's file that is not UTF-8
    except UnicodeEncodeError:
        return text.encode(errors="replace")  # half of a surrogate pair, from a model


def _belongs(root: Path, name: str) -> bool:
    if not _COPIES.isdisjoint(name.split("/")):
        return False
    if not (path := root / name).is_file():
        return name.endswith("/")
    if "/" in name and "/." not in name and is_protected(name):
        return True  # even a private key, which was made for the tests
    # Whoever runs from the task's folder may keep a key there, in a file of any name.
    text = path.read_bytes().decode("latin-1") if "/" not in name and path.stat().st_size < 100_000 else ""
    return not (holds_credentials(path) or (text and hide(text) != text))


def _is_output(folder: Path) -> bool:
    signs = [folder / marker for marker in _OUTPUT_MARKERS]
    signs += [folder.with_name(name) for name in _OUTPUT_BESIDE.get(folder.name, ())]
    return folder.name in _OUTPUT or any(map(os.path.exists, signs))
