"""The options that choose an agent, and those that do not reach it."""

from collections.abc import Iterator

from polyglot_harness.cli.options import Options, chosen
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.settings import REFERENCE, Agent, ModelSettings, Settings
from polyglot_harness.solving.agents.aider import AIDER
from polyglot_harness.solving.agents.presets import PRESETS
from polyglot_harness.solving.agents.workspace import BUILD, FILES, SHOWN
from polyglot_harness.userfiles import user_path

_FOR_THE_CHAT = ("edit_format", "no_lint")
_PRICES = ("input_price", "output_price")
_FOR_A_CALL = (
    *("api_base", "temperature", "max_tokens", "reasoning_effort", "thinking_tokens", "num_ctx"),
    *("read_model_settings", "request_timeout"),
)


def configure_agent(options: Options, earlier: Agent | None, model: ModelSettings | None) -> Agent | None:
    """None for a chat. The reference model, or an edit format that no agent but aider has, asks for one."""
    command = options.value("agent")
    if not command:
        for_chat = options.value("model") == REFERENCE or (options.edit_format and earlier and not earlier.aider)
        if options.no_agent or earlier is None or (for_chat and options.against):
            return None
        command = earlier.command
    command = command.lower() if command.lower() in (*PRESETS, AIDER) else command
    # A continued run stays as it was, even if its command has since become the name of a preset.
    is_new_preset = command in PRESETS and not (earlier and command == earlier.command)
    old = earlier or Agent(command)
    return Agent(
        command,
        model,
        gateway=chosen(options.gateway, old.gateway or is_new_preset),
        workspace=(options.value("agent_workspace") or (BUILD if is_new_preset else old.workspace)).lower(),
        timeout=chosen(options.agent_timeout, old.timeout),
        env=tuple(options.agent_env or old.env),
        read=tuple(str(user_path(path).resolve()) for path in options.agent_read or ()) or old.read,
    )


def check_agent_options(options: Options, settings: Settings) -> None:
    agent, workspace = settings.agent, options.value("agent_workspace")
    if workspace and workspace.lower() not in SHOWN:
        raise BadInput(f"--agent-workspace takes {', '.join(SHOWN)}, not {workspace}.{did_you_mean(workspace, SHOWN)}")
    if (agent is None or agent.aider) and (options.gateway or (workspace or FILES).lower() != FILES):
        flag = "--gateway" if options.gateway else "--agent-workspace"
        raise BadInput(f"{flag} goes with an --agent other than aider.")
    if agent and agent.gateway and (agent.model is None or agent.model.name == REFERENCE):
        raise BadInput("Name the model that the agent's calls go to, as in: --model anthropic/claude-sonnet-4-5")
    if not settings.aider and (options.leaderboard or options.aider_path):
        raise BadInput(f"{'--leaderboard' if options.leaderboard else '--aider-path'} goes with --agent aider.")
    if settings.leaderboard and options.prompts:
        raise BadInput("--leaderboard uses the checkout's own prompts, so it cannot go with --prompts.")


def agent_warnings(options: Options, settings: Settings) -> Iterator[str]:
    if not settings.agent or settings.aider or settings.rejudge:
        return
    if flags := _given(options, _FOR_THE_CHAT):
        yield f"An agent edits in its own way, so these have no effect: {flags}."
    if not settings.agent.gateway and (flags := _given(options, _FOR_A_CALL)):
        yield f"The command makes its own calls, so these do not reach it without --gateway: {flags}."
    if not settings.model and (flags := _given(options, _PRICES)):
        yield f"Prices belong to a model, so these have no effect without --model: {flags}."


def _given(options: Options, names: tuple[str, ...]) -> str:
    given = (name for name in names if options.values(name) and options.value(name) is not False)
    return ", ".join(f"--{name.replace('_', '-')}" for name in given)
