"""What aider is told in one exercise: its models, where to call them, and each try's message."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from posixpath import basename
from typing import Any

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.models.gateway import Relay
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.solving.agents.aider.installation import (
    AIDER,
    DRIVER,
    describe,
    entries_of,
    find_aider,
    settings_text,
)
from polyglot_harness.solving.agents.presets import Preset
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import first_message, retry_message
from polyglot_harness.userfiles import read_text


def models(settings: Settings) -> dict[str, ModelSettings]:
    """Those that aider calls, by role. It chooses the temperature itself, and the weak model writes its summaries."""
    model = settings.model
    assert model
    name = _described(settings).get("weak_model", model.name)
    weak = ModelSettings(name=name, api_base=model.api_base, settings_file=model.settings_file)
    named = {
        each.name: (role, each) for role, each in (("weak", weak), ("editor", settings.editor), ("main", model)) if each
    }
    return {role: replace(each, temperature=None) for role, each in named.values()}


def preset(job: Job, env: Mapping[str, str], relay: Relay | None) -> Preset:
    settings, model, aider = job.settings, job.agent.model, job.agent.aider
    assert model and aider
    found = find_aider(aider)
    entries = _entries_at_start(model.settings_file, aider.aider_inputs.get("settings_file"), relay is None)
    extra = {
        each.name: _flags(each, entries.get(each.name.casefold(), {})) for each in (settings.editor, model) if each
    }
    for role, each in models(settings).items():
        extra[each.name] = extra.get(each.name, {}) | _address(role, each, env, relay)
    driver_job = {
        "model": model.name,
        "edit_format": aider.editing.edit_format,
        "editor_model": settings.editor and settings.editor.name,
        "editor_edit_format": aider.editing.editor_edit_format,
        "settings": settings_text(model, entries),
        "facts": _described(settings).get("facts"),
        "extra_params": extra,
        "reasoning_effort": model.reasoning_effort,
        "thinking_tokens": model.thinking_tokens,
        "request_timeout": model.request_timeout,
        "files": job.exercise.editable,
        "lint": aider.editing.lint,
        "leaderboard": aider.leaderboard,
    }
    python = shlex.quote(found.python)
    command = f'{python} "$HOME/.driver/driver.py" {{prompt_file}}'
    return Preset(
        command=command,
        resume=command,
        version=f"{python} -c 'import aider; print(aider.__version__)'",
        env={"BROWSER": "true", "COLUMNS": "1000", "LITELLM_LOCAL_MODEL_COST_MAP": "True", **found.env},
        home={".driver/driver.py": DRIVER.read_text(), ".driver/job.json": json.dumps(driver_job)},
        readable=[found.checkout / AIDER] if found.checkout else [],
        wording=partial(_as_aiders_harness_words_it, settings=settings, exercise=job.exercise)
        if aider.leaderboard
        else str,
    )


def _described(settings: Settings) -> dict[str, Any]:
    model, aider = settings.model, settings.aider
    if not (model and aider and aider.leaderboard):
        return {}
    entries = _entries_at_start(model.settings_file, aider.aider_inputs.get("settings_file"), False)
    return describe(
        find_aider(aider), model.name, settings.editor and settings.editor.name, settings_text(model, entries)
    )


@cache
def _entries_at_start(settings_file: str | None, digest: str | None, with_keys: bool) -> dict[str, dict[str, Any]]:
    """Read once, so that an edit to the file does not reach a run under way."""
    return entries_of(settings_file, with_keys)


def _flags(model: ModelSettings, own: dict[str, Any]) -> dict[str, Any]:
    """The options that aider has no setting for. `own` is the model's entry in the settings file."""
    # A temperature of 0, or the file's own, is left to aider, which knows when a model would refuse one.
    is_the_files = own.get("use_temperature") is not True and model.temperature == own.get("use_temperature")
    flags = {
        "max_tokens": model.max_tokens,
        "num_ctx": model.num_ctx,
        "temperature": not is_the_files and model.temperature,
    }
    return {name: value for name, value in flags.items() if value}


def _address(role: str, model: ModelSettings, env: Mapping[str, str], relay: Relay | None) -> dict[str, str]:
    if relay is None:
        key_name = f"{model.name.rpartition('/')[0].partition('/')[0]}_API_KEY".upper()
        has_key = any(name.endswith(key_name) for name in os.environ) or "api_key" in str(
            entries_of(model.settings_file, True)
        )
        # The clients insist on a key, and a local server takes any.
        return {"api_base": model.api_base, **({} if has_key else {"api_key": "none"})} if model.api_base else {}
    address = {"api_base": f"{env['ANTHROPIC_BASE_URL']}/{role}/v1", "api_key": env["OPENAI_API_KEY"]}
    # Under its own name, a model is asked in its provider's protocol. If the gateway lacks that, chat serves.
    is_spoken = (
        any(relay.endpoint(role, each) for each in ("chat", "responses", "messages")) and "azure/" not in model.name
    )
    return address if is_spoken else address | {"model": f"litellm_proxy/{model.name}"}


def _as_aiders_harness_words_it(message: str, settings: Settings, exercise: Exercise) -> str:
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
