"""How an agent is started. presets.toml has those that --agent knows, each under the name of its executable."""

import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from polyglot_harness.settings import Agent


class Preset(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """In `env`, $NAME is a variable that every agent gets, such as $OPENAI_BASE_URL or $GATEWAY_MODEL."""

    install: str = ""  # the command that installs it
    program: str  # the start of a shell command, which the user's further arguments follow
    first: str = ""  # the end of that command
    resume: str | None = None  # its end in a later try, if the agent can take up its conversation
    version: str | None = None  # the command that prints its version, unless that is `NAME --version`
    env: dict[str, str] = {}
    translated_env: dict[str, str] = {}  # added unless the provider is Anthropic
    home: dict[str, str] = {}  # files in its home directory
    instructions: tuple[str, ...] = ()  # the names of the files whose text it gives the model
    settings: tuple[str, ...] = ()  # the other files and folders that it reads in a repository
    readable: tuple[Path, ...] = ()  # beyond the programs that its command names
    wording: Callable[[str], str] | None = None  # from a try's message to its prompt, in place of our templates


PRESETS = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, Preset])


def preset_name(agent: Agent) -> str | None:
    """None for a command of the user's own, which a placeholder or a second command gives away."""
    name, _, arguments = agent.command.partition(" ")
    if agent.aider:
        return name
    if agent.earlier_rules:
        return agent.command if agent.gateway and agent.command in PRESETS else None
    is_own = re.search(r"\{(prompt_file|files)\}|[;&|<>\n]", re.sub(r"'[^'{]*'|\"[^\"{]*\"", "", arguments))
    return name if name in PRESETS and not is_own else None
