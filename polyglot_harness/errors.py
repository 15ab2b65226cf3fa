"""Failures that are not the model's. None of them is ever scored."""

import difflib
import errno
from collections.abc import Iterable, Sequence
from pathlib import Path


class HarnessError(Exception):
    """A failure whose message is one line, fit to show to the user."""

    exit_status = 1


class BadInput(HarnessError):
    """A wrong option or file, found before any money is spent."""

    exit_status = 2


class ExerciseError(HarnessError):
    """One exercise cannot be scored. It is saved as errored, and done again before the run ends and by --cont."""


class LastingError(ExerciseError):
    """Its cause will not pass by itself, so only --cont does the exercise again."""


class RanOut(LastingError):
    """A replay or a rejudging needs a reply or a try that its source never made, which only a failure does."""


class RunStopped(HarnessError):
    """No exercise can go on. Those under way stay unfinished, for --cont."""

    run_dirs: Sequence[Path] = ()


class LimitReached(RunStopped):
    """The run has used up --max-cost or --max-time."""


class Interrupted(RunStopped):
    """The user pressed Ctrl-C."""

    exit_status = 130


def stops_the_run(error: Exception) -> bool:
    """On a full disk, the next exercise would pay for replies that cannot be saved."""
    return isinstance(error, RunStopped) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def last_line(text: object) -> str:
    """Where a program or a traceback gives its cause."""
    return str(text).strip().rpartition("\n")[2][:300]
