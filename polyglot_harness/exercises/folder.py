"""The files in an exercise's folder."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from polyglot_harness.errors import BadInput

MAX_FILES = 5_000
MAX_BYTES = 200_000_000

# Left behind by running an exercise's own command inside the set.
_OUTPUT = {".git", ".gradle", "__pycache__", ".pytest_cache", "node_modules"}
# A folder with one of these in it was filled by a tool, whatever its name.
_OUTPUT_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "pyvenv.cfg")
# Output only beside the build file of a tool that writes there. Elsewhere they may hold sources.
_OUTPUT_BESIDE = {"build": ("build.gradle", "build.gradle.kts", "CMakeLists.txt"), "target": ("Cargo.toml", "pom.xml")}


def file_names(root: Path, left_out: Collection[str] = (), listed: Collection[str] = ()) -> list[str]:
    """Every file but build output and the paths in `left_out`. A folder with a `listed` file is never output."""
    kept = {str(parent) for name in listed for parent in PurePosixPath(name).parents}
    names, size = [], 0
    try:
        for name, entry in _walk(root, "", set(left_out), kept):
            names.append(name)
            size += entry.stat().st_size
            if len(names) > MAX_FILES or size > MAX_BYTES:
                raise BadInput(f"{root} is past the limit for one task: {MAX_FILES:,} files, or {MAX_BYTES:,} bytes.")
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from None
    return sorted(names)


def file_names_of_format_1(root: Path, left_out: Collection[str]) -> list[str]:
    """The files that a digest in such a manifest covers. Build output was known by name, and only at the top."""
    tops = [path for path in root.iterdir() if path.name not in {*left_out, *_OUTPUT, *_OUTPUT_BESIDE}]
    paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return sorted(path.relative_to(root).as_posix() for path in paths)


def _walk(folder: Path, prefix: str, left_out: set[str], kept: set[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if name in left_out:
                continue
            if entry.is_file():
                yield name, entry
            # Links to folders are followed at the top only, so that they cannot form a loop.
            elif entry.is_dir(follow_symlinks=not prefix) and (name in kept or not _is_output(folder / entry.name)):
                yield from _walk(folder / entry.name, f"{name}/", left_out, kept)


def _is_output(folder: Path) -> bool:
    signs = [folder / marker for marker in _OUTPUT_MARKERS]
    signs += [folder.with_name(name) for name in _OUTPUT_BESIDE.get(folder.name, ())]
    return folder.name in _OUTPUT or any(sign.exists() for sign in signs)
