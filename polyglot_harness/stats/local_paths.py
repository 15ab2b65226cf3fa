"""Keep this machine's paths out of what is made to be shared. A path is cut down to its last part: `…/run.py`."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from polyglot_harness.runs.rundir import Run
from polyglot_harness.userfiles import benchmark_dir

_PART = r"[^\s/'\"`<>|:;,=(){}\[\]]+"
# Not in go/say, a URL or ../x, but after file:// and in the name of a model that is a file: hosted_vllm//models/m.
_START = r"(?:(?<![\w.~/…*<)\]}:-])|(?<=:)(?!//)|(?<=file://)|(?<=\w/))"
_HOMES = rf"/(?:home|Users)/{_PART}"  # the run may have been made by someone else
_QUOTED = re.compile(r"""(['"])~?/[^'"\n]*/([^'"\n/]+)/?\1""")  # only quotes tell where a path with spaces ends
_ABSOLUTE = re.compile(rf"{_START}(?:~|(?=/{_PART}/))(?:/({_PART}))+/?")


def folders_of(run: Run) -> set[str]:
    """Where the run and its inputs are, and where the run was when it was made."""
    made_in = {result.testdir.partition(f"/{result.language}/exercises/")[0] for result in run.results.values()}
    folders = {str(run.path), *made_in}
    if run.manifest:
        settings, aider = run.manifest.settings, run.manifest.settings.aider
        folders |= {run.manifest.exercises_dir, *(settings.agent.read if settings.agent else ())}
        folders |= set(filter(None, (settings.replay, settings.rejudge, aider.aider_path if aider else None)))
    return {os.path.dirname(folder) if folder.count("/") > 1 else folder for folder in folders}  # noqa: PTH120


def without_paths(text: str, folders: Iterable[str] = ()) -> str:
    """Cut every absolute path. For commands, settings, caveats and errors."""
    text = _QUOTED.sub(lambda path: path[0] if re.search(r"\s~?/", path[0]) else path.expand(r"\1…/\2\1"), text)
    return _ABSOLUTE.sub(r"…/\1", without_local_folders(text, folders))


def without_local_folders(text: str, folders: Iterable[str] = ()) -> str:
    """Cut only the paths in these folders, or in the user's own. For prompts and code, where `/api/users` must stay."""
    own = (os.path.expanduser("~"), Path.cwd(), benchmark_dir(), tempfile.gettempdir(), sys.prefix)  # noqa: PTH111
    names = {str(folder).rstrip("/") for folder in (*own, Path(__file__).parents[2], *folders)}
    longest_first = sorted((name for name in names if name.startswith("/")), key=len, reverse=True)
    known = "|".join([*map(re.escape, longest_first), _HOMES])
    pattern = rf"(?=/){_START}(?:{known})(?![\w-])(?:/({_PART}))*"
    return re.sub(pattern, lambda match: f"…/{match[1]}" if match[1] else "…", text)
