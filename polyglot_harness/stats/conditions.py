"""What a run's record says of who answered, how they were asked, and how the answers were judged."""

from collections.abc import Sequence
from dataclasses import fields

from polyglot_harness.records import Result
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import AGENT_TIMEOUT, JudgeSettings, ModelSettings, Settings
from polyglot_harness.stats.figures import Record, joined, worth_saying

_OPTIONAL_SETTINGS = ("editor_model", "editor_edit_format", "reasoning_effort", "thinking_tokens")


def identity(run: Run) -> Record:
    row: Record = {"dirname": run.name, "test_cases": len(run.results)}
    for key in ("model", "edit_format", "commit_hash", *_OPTIONAL_SETTINGS):
        value = joined(getattr(result, key) for result in run.results.values())
        if value is not None or key not in _OPTIONAL_SETTINGS:
            row[key] = value
    if run.manifest:  # so that a run with no result yet still says what it is
        row["model"] = row["model"] or run.manifest.settings.solver_name
        if editing := run.manifest.settings.editing:  # agents edit in their own way
            row["edit_format"] = row["edit_format"] or editing.edit_format
    return row


def conditions(manifest: Manifest, results: Sequence[Result]) -> Record:
    settings, agent = manifest.settings, manifest.settings.agent
    row: Record = {
        **_how_asked(settings),
        **_as_called(results),
        "prompts_digest": settings.prompts_digest,
        "set_revision": manifest.set_revision,
        "isolation": manifest.isolation,
    }
    unusual = {
        "fair": settings.fair,
        "left_out": list(manifest.left_out),
        "all_tests": settings.judge.all_tests,
        "test_commands": dict(settings.judge.test_commands),
        "declared_toolchains": {language: each.test for language, each in settings.judge.toolchains.items()},
        "agent": agent and agent.command,
        "gateway": agent and agent.gateway,
        "agent_workspace": agent and agent.workspace,
        "agent_timeout": agent and agent.timeout != AGENT_TIMEOUT and agent.timeout,
        "agent_version": joined(result.details.get("agent_version") for result in results),
        "leaderboard": settings.leaderboard and f"polyglot-harness {manifest.harness_version}",
        "replay": settings.replay,
        "rejudge": settings.rejudge,
        "against": manifest.against and ", ".join(sorted(manifest.against.names)),
        "stopped_early_at": len(results) < len(manifest.selection) and manifest.against and manifest.against.stopped_at,
        "self_check": settings.is_reference,
    }
    row |= worth_saying(unusual)
    if settings.editing and not settings.editing.lint:
        row["lint"] = False
    if settings.judge.test_timeout != JudgeSettings.test_timeout:
        row["test_timeout"] = settings.judge.test_timeout
    return row


def _how_asked(settings: Settings) -> Record:
    """Every model setting that can change a score and is not at its default, so that no two settings look alike."""
    if not settings.model or settings.is_reference:
        return {}
    main = _changed(settings.model)
    row = {"temperature": main.pop("temperature", settings.model.temperature)}
    if "max_tokens" in main:
        row["max_tokens"] = main.pop("max_tokens")
    others = {key: value for key, value in main.items() if key not in _OPTIONAL_SETTINGS}
    return row | worth_saying(
        {"model_settings": others, "editor_settings": settings.editor and _changed(settings.editor)}
    )


def _as_called(results: Sequence[Result]) -> Record:
    """Who answered, at which address and prices. The temperature and the token limit are those that were sent."""
    values: dict[str, list[object]] = {}
    for result in results:
        for key, seen in result.details.get("calls", {}).items():
            values.setdefault(key, []).extend(seen)
    return {key: joined(values[key]) for key in sorted(values, key=lambda key: (key.startswith("editor_"), key))}


def _changed(model: ModelSettings) -> Record:
    default = ModelSettings(name=model.name)
    values = {field.name: getattr(model, field.name) for field in fields(model) if field.compare}
    return {name: value for name, value in values.items() if value != getattr(default, name)}
