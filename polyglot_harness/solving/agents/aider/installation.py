"""Find aider, and take from it what a run's settings need."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from polyglot_harness.errors import BadInput, last_line
from polyglot_harness.exercises import repositories
from polyglot_harness.models.settings_file import read_entries, split_secrets
from polyglot_harness.settings import Aider, ModelSettings, Settings
from polyglot_harness.solving.formats import FORMATS
from polyglot_harness.solving.templates import read_prompts

AIDER = "aider"
DRIVER = Path(__file__).with_name("driver.py")
_PROMPTS = "benchmark/prompts.py"


@dataclass(frozen=True)
class AiderInstallation:
    program: str
    python: str  # of the program's environment
    checkout: Path | None  # whose code runs in place of the installed aider's

    @property
    def env(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self.checkout)} if self.checkout else {}


def find_aider(settings: Aider) -> AiderInstallation:
    given = Path(settings.aider_path) if settings.aider_path else None
    checkout = given if given and given.is_dir() else None
    if checkout and not (checkout / AIDER / "__init__.py").is_file():
        raise BadInput(f"--aider-path {checkout} is a directory, but not a checkout of aider.")
    if settings.leaderboard and not (checkout and (checkout / _PROMPTS).is_file()):
        raise BadInput(f"--leaderboard needs --aider-path to name a checkout of aider, for its {_PROMPTS}.")
    candidates = [f"{checkout}/.venv/bin/{AIDER}", AIDER] if checkout else [str(given or AIDER)]
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise BadInput(f"{candidates[-1]} is not installed. Install it with: uv tool install --python 3.12 aider-chat")
    python = _python_of(Path(program))
    return AiderInstallation(program, python, checkout or _editable_source(Path(python)))


def _editable_source(python: Path) -> Path | None:
    """`pip install -e` leaves aider's code outside its environment, where the sandbox would hide it."""
    for record in python.parent.parent.glob("lib/*/site-packages/aider_chat-*.dist-info/direct_url.json"):
        origin = json.loads(record.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            return Path(unquote(urlsplit(origin["url"]).path))
    return None


def _python_of(program: Path) -> str:
    with program.open("rb") as file:
        named = Path(os.fsdecode(file.readline(512)).removeprefix("#!").strip())
    # Where the path is long or has a space, pip and uv start Python through sh.
    python = named if named.is_absolute() and named.name.startswith("python") else program.resolve().with_name("python")
    if not shutil.which(python):
        raise BadInput(
            f"Cannot tell which Python runs {program}. Give --aider-path the aider in a virtual environment."
        )
    return str(python)


def with_aiders_defaults(model: ModelSettings, editor: str | None, settings: Aider) -> ModelSettings:
    """The model, suggesting the edit format and the editor that this aider would choose for it."""
    aider = find_aider(settings)
    entries = read_entries(Path(model.settings_file)) if model.settings_file else {}
    if own := entries.get(model.name.casefold()):
        entries[model.name.casefold()] = own | {"name": model.name}
    with tempfile.NamedTemporaryFile("w") as file:
        yaml.safe_dump(list(entries.values()), file)
        file.flush()
        job = {"model": model.name, "editor_model": editor, "editor_edit_format": None, "settings_files": [file.name]}
        argv = [aider.python, str(DRIVER), "describe"]
        done = subprocess.run(argv, input=json.dumps(job), env=os.environ | aider.env, capture_output=True, text=True)
    if done.returncode:
        raise BadInput(f"aider cannot start: {last_line(done.stderr)}")
    return replace(model, **json.loads(done.stdout.splitlines()[-1]))


def aider_inputs(settings: Aider, model: ModelSettings) -> dict[str, str]:
    """What decides aider's scores from outside the options, so that --cont can refuse a change."""
    for name in (settings.editing.edit_format, settings.editing.editor_edit_format):
        if name in FORMATS and FORMATS[name].uses_tools:
            raise BadInput(f"aider has no edit format {name}.")
    inputs = {}
    if settings.aider_path and (revision := repositories.revision(Path(settings.aider_path))):
        inputs["checkout"] = revision
    if model.settings_file:
        public, _ = split_secrets(read_entries(Path(model.settings_file)))
        inputs["settings_file"] = hashlib.sha256(repr(public).encode()).hexdigest()[:12]
    return inputs


def for_leaderboard(settings: Settings, aider: Aider) -> Settings:
    """With the checkout's prompts and commit."""
    checkout = find_aider(aider).checkout
    assert checkout, "find_aider insists on one"
    prompts = settings.prompts | read_prompts(checkout / _PROMPTS)
    return replace(settings, prompts=prompts, commit_hash=repositories.revision(checkout, 7))
