"""What the programs in a directory need beside them."""

from collections.abc import Iterator
from pathlib import Path

# The parts of an installation that its programs need. The rest may be private, as ~/.cargo/credentials.toml is.
_INSTALLED = "bin conf include lib lib64 libexec pyvenv.cfg share shims ssl/openssl.cnf version versions"


def installation(folder: Path) -> Iterator[Path]:
    home = Path.home()
    if not home.is_relative_to(folder):
        yield folder
    if folder.name in ("bin", "shims") and not (home / ".local").is_relative_to(folder.parent):
        yield from (folder.parent / name for name in _INSTALLED.split())
