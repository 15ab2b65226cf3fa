"""Install the libraries that an exercise's requirements.txt names, without running any of their code."""

import re
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.cache import blaming, cached, run_tool
from polyglot_harness.userfiles import read_text

# Only wheels: building anything else would run its setup.py, with the user's files and keys in reach.
_PIP = ("-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-user", "--disable-pip-version-check")


def install(exercise: Exercise) -> tuple[Path, ...]:
    """The directory that holds the libraries, if there are any."""
    path = exercise.path / "requirements.txt"
    if not (lines := sorted(_requirements(path)) if path.is_file() else []):
        return ()

    def build(directory: Path) -> None:
        (directory / path.name).write_text("\n".join(lines), encoding="utf-8")
        with blaming(f"{path} cannot be installed from wheels."):
            run_tool([sys.executable, "-P", *_PIP, "--target=.", "-r", path.name], cwd=directory)

    return (cached("python-libraries", (sys.version, lines), build),)


def _requirements(path: Path) -> Iterator[str]:
    for line in re.sub(r"(?m)(?:^|[ \t])#.*|\\[ \t]*\n", " ", read_text(path)).splitlines():
        wanted, *hashes = re.split(r"\s+(?=--hash=)", line.strip())
        try:
            # pip would build a folder, an archive or an address, and would put the user's variables into ${NAME}.
            if wanted and (Requirement(wanted).url or re.search(r"\$|\.(?:zip|tar|tgz|tbz|txz|tlz|whl)\b", line, re.I)):
                raise InvalidRequirement
        except InvalidRequirement:
            raise BadInput(f"{path} has the line {wanted!r}. Give a name and a version, as in attrs==25.3.0.") from None
        if wanted:
            yield " ".join([str(Requirement(wanted)), *(each.split()[0] for each in hashes)])


def versions(libraries: Sequence[Path]) -> dict[str, str]:
    return {found.name: found.version for found in metadata.distributions(path=list(map(str, libraries)))}
