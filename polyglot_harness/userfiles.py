"""Files and paths as users give them."""

import os
from pathlib import Path

from polyglot_harness.errors import BadInput, did_you_mean

MAX_FILE_BYTES = 5_000_000


def read_text(path: Path) -> str:
    """The file's text, with no BOM and with Unix line ends."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise BadInput(f"{path} does not exist.{hint}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def user_path(text: str | Path) -> Path:
    """The shell leaves a ~ alone in `--option=~/path`, and so does a .env file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib's raises for an unknown user


def nearest_file(name: str) -> Path | None:
    """In the working directory or above it. A named pipe counts, since password managers serve .env as one."""
    paths = (folder / name for folder in (Path.cwd(), *Path.cwd().parents))
    return next((path for path in paths if os.access(path, os.F_OK) and not path.is_dir()), None)


def is_path(name: str) -> bool:
    return "/" in name or name in (".", "..")


def benchmark_dir() -> Path:
    return user_path(os.environ.get("AIDER_BENCHMARK_DIR") or "tmp.benchmarks").resolve()


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "polyglot-harness"
    return Path(os.environ.get("POLYGLOT_CACHE_DIR") or default).resolve()
