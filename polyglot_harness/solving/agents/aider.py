"""The real aider as a preset: find it, take from it what a run's settings need, and tell its driver what to do."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from posixpath import basename
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from polyglot_harness.credentials import is_secret_name
from polyglot_harness.errors import BadInput, last_line
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.models.litellm.route import plan_route
from polyglot_harness.models.settings_file import credentials_of, read_entries, split_secrets
from polyglot_harness.settings import Aider, ModelSettings, Settings
from polyglot_harness.solving.agents.presets import Preset
from polyglot_harness.solving.formats import FORMATS
from polyglot_harness.solving.templates import first_message, read_prompts, retry_message
from polyglot_harness.userfiles import read_text

AIDER = "aider"
_DRIVER = Path(__file__).with_name("aider_driver.py")
_PROMPTS = "benchmark/prompts.py"


def find_aider(settings: Aider) -> tuple[str, Path | None]:
    """The Python of its environment, and the checkout whose code runs in place of the installed aider's."""
    given = Path(settings.aider_path) if settings.aider_path else None
    checkout = given if given and given.is_dir() else None
    if checkout and not (checkout / AIDER / "__init__.py").is_file():
        raise BadInput(f"--aider-path {checkout} is a directory, but not a checkout of aider.")
    if settings.leaderboard and not (checkout and (checkout / _PROMPTS).is_file()):
        raise BadInput(f"--leaderboard needs --aider-path to name a checkout of aider, for its {_PROMPTS}.")
    candidates = [f"{checkout}/.venv/bin/{AIDER}", AIDER] if checkout else [str(given or AIDER)]
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise BadInput(f"{candidates[-1]} is not installed. Install it with: uv tool install --python 3.12 aider-chat")
    with Path(program).open("rb") as file:
        python = Path(os.fsdecode(file.readline(512)).removeprefix("#!").strip())
    if not (python.is_absolute() and python.name.startswith("python")):
        python = Path(program).resolve().with_name("python")  # for a long path, pip and uv start Python through sh
    if not shutil.which(python):
        raise BadInput(f"Cannot tell which Python runs {program}. Give --aider-path an aider in a virtual environment.")
    # `pip install -e` leaves aider's code outside its environment, where the sandbox would hide it.
    for record in python.parent.parent.glob("lib/*/site-packages/aider_chat-*.dist-info/direct_url.json"):
        if (origin := json.loads(record.read_bytes())).get("dir_info", {}).get("editable"):
            checkout = checkout or Path(unquote(urlsplit(origin["url"]).path))
    return str(python), checkout


def with_aiders_defaults(model: ModelSettings, editor: str | None, settings: Aider) -> ModelSettings:
    """The model, suggesting the edit format and the editor that this aider would choose for it."""
    job = _job(model, editor, replace(settings, aider_inputs=aider_inputs(settings, model)))
    return replace(model, **_describe(*find_aider(settings), json.dumps(job))["defaults"])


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
    _, checkout = find_aider(aider)
    assert checkout, "find_aider insists on one"
    prompts = settings.prompts | read_prompts(checkout / _PROMPTS)
    return replace(settings, prompts=prompts, commit_hash=repositories.revision(checkout, 7))


def models(settings: Settings) -> dict[str, ModelSettings]:
    """Those that aider calls, by role, as the gateway asks them: aider chooses the temperature itself."""
    model = settings.model
    assert model
    roles = {"editor": settings.editor or model, "main": model}
    with suppress(BadInput, KeyError):  # only --leaderboard has summaries, and aider does without a model with no key
        name = _facts(settings)["weak_model"]
        weak = ModelSettings(name=name, api_base=model.api_base, settings_file=model.settings_file)
        roles = {"weak": plan_route(weak).model, **roles}
    return dict({each.name: (role, replace(each, temperature=None)) for role, each in roles.items()}.values())


def preset(settings: Settings, exercise: Exercise, gateway: Callable[[str], dict[str, str]] | None) -> Preset:
    """`gateway` gives, for a role, the arguments that lead aider's litellm there."""
    model, aider = settings.model, settings.aider
    assert model and aider
    (python, checkout), editing, extra = find_aider(aider), aider.editing, dict[str, dict[str, Any]]()
    entries = _entries(model.settings_file, aider.aider_inputs.get("settings_file"))
    for each in filter(None, (editing.editor, model)):
        # A temperature of 0, or the file's own, is left to aider, which knows when a model would refuse one.
        in_file = entries.get(each.name.casefold(), {}).get("use_temperature")
        temperature = each.temperature if in_file is True or in_file != each.temperature else None
        flags = {"max_tokens": each.max_tokens, "num_ctx": each.num_ctx, "temperature": temperature}
        extra[each.name] = {name: value for name, value in flags.items() if value}
    for role, each in models(settings).items():
        extra[each.name] = extra.get(each.name, {}) | (gateway(role) if gateway else _own_address(each))
    editor = editing.editor.name if editing.editor else None
    job = _job(model, editor, aider) | asdict(editing) | {"files": exercise.editable}
    job |= {"facts": _facts(settings).get("facts"), "extra_params": extra, "leaderboard": aider.leaderboard}
    return Preset(
        program=f'{shlex.quote(python)} "$HOME/.driver/driver.py" {{prompt_file}}',
        version=f"{shlex.quote(python)} -c 'import aider; print(aider.__version__)'",
        env={"BROWSER": "true", "COLUMNS": "1000", "LITELLM_LOCAL_MODEL_COST_MAP": "True", **_python_path(checkout)},
        home={".driver/driver.py": _DRIVER.read_text(), ".driver/job.json": json.dumps(job)},
        readable=(checkout / AIDER,) if checkout else (),
        wording=partial(_as_aiders_harness_words_it, settings, exercise) if aider.leaderboard else str,
    )


def _own_address(model: ModelSettings) -> dict[str, Any]:
    arguments = plan_route(model).arguments
    return {name: arguments[name] for name in ("api_base", "api_key", *credentials_of(model)) if name in arguments}


def _python_path(checkout: Path | None) -> dict[str, str]:
    return {"PYTHONPATH": str(checkout)} if checkout else {}


def _facts(settings: Settings) -> dict[str, Any]:
    model, aider, editor = settings.model, settings.aider, settings.editor
    if not (model and aider and aider.leaderboard):
        return {}
    return _describe(*find_aider(aider), json.dumps(_job(model, editor.name if editor else None, aider)))


@cache
def _describe(python: str, checkout: Path | None, job: str) -> dict[str, Any]:
    """This runs outside the sandbox, so that aider can download its facts about models, as under its own harness."""
    env = {name: value for name, value in os.environ.items() if not is_secret_name(name)} | _python_path(checkout)
    argv = [python, "-c", _DRIVER.read_text(), "describe"]  # run as a file, it would import this module for aider
    done = subprocess.run(argv, input=job, env=env, cwd="/", capture_output=True, text=True)
    if done.returncode:
        raise BadInput(f"aider cannot start: {last_line(done.stderr)}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _job(model: ModelSettings, editor: str | None, aider: Aider) -> dict[str, Any]:
    """For the driver: the models, and the user's settings file with the temperature that is in force."""
    entries = _entries(model.settings_file, aider.aider_inputs.get("settings_file"))
    if own := entries.get(model.name.casefold()):
        use_temperature = model.temperature or model.temperature is not None
        entries = entries | {model.name.casefold(): own | {"name": model.name, "use_temperature": use_temperature}}
    return {"model": asdict(model), "editor_model": editor, "settings": yaml.safe_dump(list(entries.values()))}


@cache
def _entries(settings_file: str | None, digest: str | None) -> dict[str, dict[str, Any]]:
    """Less its keys and addresses. An edit to the file must not reach a run under way."""
    public, _ = split_secrets(read_entries(Path(settings_file)) if settings_file else {})  # which also masks them
    for entry in public.values():
        for name in ("api_base", "base_url"):
            (entry.get("extra_params") or {}).pop(name, None)
    return public


def _as_aiders_harness_words_it(settings: Settings, exercise: Exercise, message: str) -> str:
    """It joins the parts as they are, with nothing between them, and names files without their directories."""
    prompts, file_list = settings.prompts, " ".join(map(basename, exercise.editable))
    if exercise.read_only or exercise.declarations or exercise.dependencies or exercise.creatable:
        return message  # it could not describe such a task
    if message == first_message(prompts, exercise):
        paths = [exercise.path / name for name in exercise.instruction_files]
        text, template = "".join(read_text(path) for path in paths if path.is_file()), "instructions_addendum"
    else:
        text, template = message.removesuffix(retry_message(prompts, exercise, "")).rstrip(), "test_failures"
    return text + prompts[template].format(file_list=file_list)
