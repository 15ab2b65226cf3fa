"""The options that choose an agent and its set-up, and those that do not reach it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from polyglot_harness.cli.options import Options, chosen
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.workspace import BUILD, FILES, SHOWN
from polyglot_harness.models import resolve_model
from polyglot_harness.settings import REFERENCE, Agent, ModelSettings, Settings
from polyglot_harness.solving.agents import setup
from polyglot_harness.solving.agents.aider import AIDER
from polyglot_harness.solving.agents.presets import PRESETS, preset_name
from polyglot_harness.userfiles import user_path
from polyglot_harness.views.progress import tell

_FOR_AN_AGENT = ("gateway", "agent_workspace", "agent_files", "agent_home", "repo_setup")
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
    if options.prompts and chosen(options.leaderboard, bool(earlier and earlier.aider and earlier.aider.leaderboard)):
        raise BadInput("--leaderboard uses the checkout's own prompts, so it cannot go with --prompts.")
    usual = Agent(command, gateway=True, workspace=FILES if command == AIDER else BUILD)
    old = earlier or usual
    # Another agent takes over the earlier one's choices, but not what was only the default then, or only aider's.
    rules = usual if command != old.command and (old.earlier_rules or old.aider or command == AIDER) else old
    return Agent(
        command,
        model if command == AIDER or rules.earlier_rules else model and _as_the_agent_samples(model, options, earlier),
        gateway=chosen(options.gateway, rules.gateway),
        workspace=(options.value("agent_workspace") or rules.workspace).lower(),
        timeout=chosen(options.agent_timeout, old.timeout),
        env=tuple(options.agent_env or old.env),
        read=tuple(str(user_path(path).resolve()) for path in options.agent_read or ()) or old.read,
        earlier_rules=rules.earlier_rules,
        setup=_setup(options, old),
        repo_setup=chosen(options.repo_setup, old.repo_setup),
    )


def _as_the_agent_samples(model: ModelSettings, options: Options, earlier: Agent | None) -> ModelSettings:
    """A temperature of 0 is only the chat's default. An agent gets one if the user asks for it."""
    was_chosen = (
        earlier and earlier.model and earlier.model.temperature == 0 and not (earlier.aider or earlier.earlier_rules)
    )
    if model.temperature != 0 or options.values("temperature") or was_chosen:
        return model
    from_file = resolve_model(replace(model, temperature=None), options.read_model_settings)
    return replace(model, temperature=from_file.temperature)


def _setup(options: Options, old: Agent) -> dict[str, str]:
    """Each option replaces its half of an earlier set-up."""
    texts = dict(old.setup)
    for name, prefix in (("agent_files", setup.FILES_PREFIX), ("agent_home", setup.HOME_PREFIX)):
        if (folder := options.value(name)) is not None:
            found = (
                {} if folder == Path("none") else setup.read_folder(user_path(folder), f"--agent-{prefix[:-1]}", tell)
            )
            texts = {path: text for path, text in texts.items() if not path.startswith(prefix)}
            texts |= {prefix + path: text for path, text in found.items()}
    return texts


def check_agent_options(options: Options, settings: Settings) -> None:
    agent, workspace = settings.agent, options.value("agent_workspace")
    if workspace and workspace.lower() not in SHOWN:
        raise BadInput(f"--agent-workspace takes {', '.join(SHOWN)}, not {workspace}.{did_you_mean(workspace, SHOWN)}")
    if agent is None and (flags := _given(options, _FOR_AN_AGENT)):
        raise BadInput(f"{flags} goes with --agent.")
    if agent and agent.aider and (agent.workspace != FILES or agent.setup):
        raise BadInput(
            "aider sees only the files to edit, so --agent-workspace and a set-up go with an agent other than aider."
        )
    has_model = agent and agent.model and agent.model.name != REFERENCE
    if agent and not has_model and (options.gateway or preset_name(agent) or (agent.gateway and agent.model)):
        raise BadInput("Name the model that the agent's calls go to, with --model.")
    if not settings.aider and (options.leaderboard or options.aider_path):
        raise BadInput(f"{'--leaderboard' if options.leaderboard else '--aider-path'} goes with --agent aider.")


def agent_warnings(options: Options, settings: Settings) -> Iterator[str]:
    if not settings.agent or settings.aider or settings.rejudge:
        return
    if flags := _given(options, _FOR_THE_CHAT):
        yield f"An agent edits in its own way, so these have no effect: {flags}."
    if not settings.agent.gateway and (flags := _given(options, _FOR_A_CALL)):
        yield f"Under --no-gateway the command makes its own calls, so these do not reach it: {flags}."
    if not settings.model and (flags := _given(options, (*_PRICES, *_FOR_A_CALL * settings.agent.gateway))):
        yield f"These belong to a model, so they have no effect without --model: {flags}."


def _given(options: Options, names: tuple[str, ...]) -> str:
    given = (name for name in names if options.values(name) and options.value(name) is not False)
    return ", ".join(f"--{name.replace('_', '-')}" for name in given)
