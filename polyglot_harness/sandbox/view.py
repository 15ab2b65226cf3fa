"""Which files a command may read. Both kinds of isolation enforce this one answer."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.credentials import holds_credentials
from polyglot_harness.sandbox.command import Command

# Docker Desktop is reported to refuse Landlock's rules on mounted directories, so nothing of the checkout is here.
# /etc is listed piece by piece, because it also holds passwords and private keys.
# The public certificates are needed offline too: npm ends at once if it is denied those that its settings name.
SYSTEM = """
    usr bin sbin lib lib32 lib64 sys/devices/system/cpu sys/fs/cgroup
    etc/alternatives etc/ld.so.cache etc/passwd etc/group etc/nsswitch.conf etc/hosts etc/localtime etc/os-release
    etc/java* etc/crypto-policies etc/ssl/openssl.cnf etc/pki/tls/openssl.cnf
    etc/ssl/certs/ca-certificates.crt etc/pki/tls/certs/ca-bundle.crt
"""
NETWORK = """
    etc/resolv.conf etc/host.conf etc/gai.conf etc/services etc/protocols etc/mime.types
    etc/ssl/certs etc/ssl/cert.pem etc/ca-certificates etc/pki/ca-trust etc/pki/tls/certs etc/pki/tls/cert.pem
"""
# The parts of an installation that its programs need. The rest may be private, as ~/.cargo/credentials.toml is.
_INSTALLED = "bin conf include lib lib64 libexec pyvenv.cfg share shims ssl/openssl.cnf version versions"


def installation(folder: Path) -> Iterator[Path]:
    """What the programs in a directory need beside them."""
    home = Path.home()
    if not home.is_relative_to(folder):
        yield folder
    if folder.name in ("bin", "shims") and not (home / ".local").is_relative_to(folder.parent):
        yield from (folder.parent / name for name in _INSTALLED.split())


@dataclass(frozen=True)
class View:
    """Where one path lies inside another, the inner one decides. A path that is in both lists is hidden."""

    readable: dict[Path, Path]  # the name by which a command knows it -> the same without symlinks
    hidden: frozenset[Path]

    @classmethod
    def of(cls, command: Command, hidden: Sequence[Path]) -> "View":
        concealed = frozenset(path.resolve() for path in hidden if path.exists())
        readable = _matches(SYSTEM) | (_matches(NETWORK) if command.network else {})
        for path in command.readable:
            if path.exists():
                real = path.resolve()
                readable |= {path.absolute(): real, real: real}
        # Users keep keys beside a task set, a run or .env, or above them. That place may be readable, as /usr/src is.
        shown = set(readable.values())
        for folder in {parent for path in hidden for parent in path.resolve().parents}:
            if not shown.isdisjoint((folder, *folder.parents)):
                files = {path.resolve() for path in folder.glob("*") if path.is_file() and holds_credentials(path)}
                concealed |= files - shown
        return cls({name: real for name, real in readable.items() if real not in concealed}, concealed)

    def hidden_in(self, directory: Path) -> list[Path]:
        return [path for path in self.hidden if path.is_relative_to(directory)]


@functools.cache
def _matches(patterns: str) -> dict[Path, Path]:
    return {path: path.resolve() for pattern in patterns.split() for path in Path("/").glob(pattern) if path.exists()}
