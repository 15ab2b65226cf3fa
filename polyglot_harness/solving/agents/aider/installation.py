"""Find aider, and take from it what a run's settings need."""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from polyglot_harness.credentials import is_secret_name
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
    found = describe(find_aider(settings), model.name, editor, settings_text(model, entries_of(model.settings_file)))
    return replace(model, **{name: found[name] for name in ("edit_format", "editor_model_name", "editor_edit_format")})


@cache
def describe(aider: AiderInstallation, model: str, editor: str | None, settings: str) -> dict[str, Any]:
    """This runs outside the sandbox, so that aider can download its facts about models, as under its own harness."""
    job = json.dumps({"model": model, "editor_model": editor, "editor_edit_format": None, "settings": settings})
    env = {name: value for name, value in os.environ.items() if not is_secret_name(name)} | aider.env
    done = subprocess.run([aider.python, DRIVER, "describe"], input=job, env=env, capture_output=True, text=True)
    if done.returncode:
        raise BadInput(f"aider cannot start: {last_line(done.stderr)}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def entries_of(settings_file: str | None, with_keys: bool = False) -> dict[str, dict[str, Any]]:
    entries = read_entries(Path(settings_file)) if settings_file else {}
    public = split_secrets(entries)[0]  # on a Ray node, this is what masks them
    for parameters in (entry.get("extra_params") or {} for entry in public.values()):
        for name in ("api_base", "base_url"):  # an address may hold a key too
            parameters.pop(name, None)
    return entries if with_keys else public


def settings_text(model: ModelSettings, entries: dict[str, dict[str, Any]]) -> str:
    """The user's settings file as aider reads it, with the temperature that is in force."""
    if own := entries.get(model.name.casefold()):
        use_temperature = model.temperature or model.temperature is not None
        entries = entries | {model.name.casefold(): own | {"name": model.name, "use_temperature": use_temperature}}
    return yaml.safe_dump(list(entries.values()))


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
