"""The options that choose an agent, and those that do not reach it."""

from collections.abc import Iterator
from dataclasses import replace

from polyglot_harness.cli.options import Options
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.settings import REFERENCE, Settings
from polyglot_harness.solving.agents.aider import AIDER
from polyglot_harness.solving.agents.presets import PRESETS
from polyglot_harness.solving.agents.workspace import BUILD, FILES, SHOWN

_FOR_THE_CHAT = ("edit_format", "no_lint")
_PRICES = ("input_price", "output_price")
_FOR_A_CALL = (
    *("api_base", "temperature", "max_tokens", "reasoning_effort", "thinking_tokens", "num_ctx"),
    *("read_model_settings", "request_timeout"),
)


def with_agent(options: Options, settings: Settings) -> Settings:
    agent = options.value("agent") or settings.agent
    if agent and agent.lower() in (*PRESETS, AIDER):
        agent = agent.lower()
    # A continued run stays as it was, even if its command has since become the name of a preset.
    is_new_preset = agent in PRESETS and agent != settings.agent
    workspace = (options.value("agent_workspace") or (BUILD if is_new_preset else settings.agent_workspace)).lower()
    gateway = settings.gateway or options.gateway or is_new_preset
    settings = replace(settings, agent=agent, gateway=gateway, agent_workspace=workspace)
    _check(settings)
    return replace(settings, edit_format=Settings.edit_format) if gateway else settings


def _check(settings: Settings) -> None:
    workspace = settings.agent_workspace
    if workspace not in SHOWN:
        raise BadInput(f"--agent-workspace takes {', '.join(SHOWN)}, not {workspace}.{did_you_mean(workspace, SHOWN)}")
    if settings.agent in (None, AIDER) and (settings.gateway or workspace != FILES):
        flag = "--gateway" if settings.gateway else "--agent-workspace"
        raise BadInput(f"{flag} goes with an --agent other than aider.")
    if settings.gateway and (settings.model is None or settings.model.name == REFERENCE):
        raise BadInput("Name the model that the agent's calls go to, as in: --model anthropic/claude-sonnet-4-5")


def agent_warnings(options: Options, settings: Settings) -> Iterator[str]:
    if settings.agent in (None, AIDER) or settings.rejudge:
        return
    if flags := _given(options, _FOR_THE_CHAT):
        yield f"An agent edits in its own way, so these have no effect: {flags}."
    if not settings.gateway and (flags := _given(options, _FOR_A_CALL)):
        yield f"The command makes its own calls, so these do not reach it without --gateway: {flags}."
    if not settings.model and (flags := _given(options, _PRICES)):
        yield f"Prices belong to a model, so these have no effect without --model: {flags}."


def _given(options: Options, names: tuple[str, ...]) -> str:
    given = (name for name in names if options.values(name) and options.value(name) is not False)
    return ", ".join(f"--{name.replace('_', '-')}" for name in given)
