"""The agents that --agent knows by name. Each runs unattended, and otherwise as its users run it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from polyglot_harness.settings import Agent

# An agent's own time-outs must not end a call while the gateway waits for a slow reply, or out an outage.
_PATIENCE_MS = str(24 * 60 * 60 * 1000)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """In `env`, $NAME is a variable that every agent gets, such as $OPENAI_BASE_URL or $GATEWAY_MODEL.

    Settings go in arguments and variables, so that they hold whatever files --agent-home brings.
    """

    install: str = ""  # the command that installs it
    command: str  # a shell command, as a user would give to --agent; {arguments} are the user's further ones
    resume: str | None = None  # the command for a later try, if the agent can take up its conversation
    version: str | None = None  # the command that prints its version, unless that is `NAME --version`
    env: Mapping[str, str] = field(default_factory=dict)
    translated_env: Mapping[str, str] = field(default_factory=dict)  # added unless the provider is Anthropic
    home: Mapping[str, str] = field(default_factory=dict)  # files in its home directory
    readable: Sequence[Path] = ()  # beyond the programs that its command names
    wording: Callable[[str], str] | None = None  # from a try's message to its prompt, in place of our templates


_CLAUDE = "claude --print --dangerously-skip-permissions --disallowed-tools=WebSearch,WebFetch {arguments}"
_CLAUDE_MODELS = ("MODEL", "DEFAULT_HAIKU_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_OPUS_MODEL")
_CODEX_SETTINGS = (
    'model="$GATEWAY_MODEL"',
    "model_provider=gateway",
    "model_providers.gateway.name=gateway",
    'model_providers.gateway.base_url="$OPENAI_BASE_URL"',
    "model_providers.gateway.env_key=OPENAI_API_KEY",
    f"model_providers.gateway.stream_idle_timeout_ms={_PATIENCE_MS}",
    "approval_policy=never",
    "sandbox_mode=danger-full-access",  # its own sandbox cannot start inside ours
    "allow_login_shell=false",  # a login shell would reset PATH, and lose the toolchain
    "web_search=disabled",
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
)
_CODEX = f"codex exec --skip-git-repo-check -c {' -c '.join(_CODEX_SETTINGS)} {{arguments}}"
_OPENCODE_CONFIG = {
    "model": "gateway/$GATEWAY_MODEL",
    "enabled_providers": ["gateway"],
    "provider": {
        "gateway": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "$OPENAI_BASE_URL", "apiKey": "{env:OPENAI_API_KEY}", "timeout": False},
            "models": {"$GATEWAY_MODEL": {}},
        }
    },
    "permission": {"*": "allow", "webfetch": "deny", "websearch": "deny"},
    "share": "disabled",
}
_QWEN = 'qwen --yolo --auth-type openai --model "$GATEWAY_MODEL" --exclude-tools web_fetch,web_search {arguments}'
# After each try it would pay the model for notes that no later exercise can read.
_QWEN_MEMORY = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False}

PRESETS = {
    "claude": Preset(
        install="npm install -g @anthropic-ai/claude-code",
        command=f"{_CLAUDE} < {{prompt_file}}",
        resume=f"{_CLAUDE} --continue < {{prompt_file}}",
        env={
            **{f"ANTHROPIC_{name}": "$GATEWAY_MODEL" for name in _CLAUDE_MODELS},  # it words a call for its model
            "API_TIMEOUT_MS": _PATIENCE_MS,
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _PATIENCE_MS,
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a line that differs in each request, and so defeats caching
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": "$TMPDIR",
            "IS_SANDBOX": "1",  # or it refuses to run unattended as root
        },
        translated_env={"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"},  # such as tools that are loaded on demand
    ),
    "codex": Preset(
        install="npm install -g @openai/codex",
        command=f"{_CODEX} - < {{prompt_file}}",
        resume=f"{_CODEX} resume --last - < {{prompt_file}}",
    ),
    "mini": Preset(
        install="uv tool install mini-swe-agent",
        command='mini --yolo --exit-immediately --cost-limit 0 --model "openai/$GATEWAY_MODEL" {arguments}'
        ' --task "$(cat {prompt_file})"',
        version="mini --help",
        env={"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors", "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    ),
    "opencode": Preset(
        install="npm install -g opencode-ai",
        # Without a title, it would pay the model for one.
        command="opencode run --title exercise {arguments} < {prompt_file}",
        resume="opencode run --continue {arguments} < {prompt_file}",
        env={
            "OPENCODE_CONFIG_CONTENT": json.dumps(_OPENCODE_CONFIG),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        },
    ),
    "qwen": Preset(
        install="npm install -g @qwen-code/qwen-code",
        command=f"{_QWEN} < {{prompt_file}}",
        resume=f"{_QWEN} --continue < {{prompt_file}}",
        env={
            "QWEN_CODE_API_TIMEOUT_MS": _PATIENCE_MS,
            "QWEN_STREAM_IDLE_TIMEOUT_MS": _PATIENCE_MS,
            "QWEN_STREAM_MAX_LIFETIME_MS": _PATIENCE_MS,
            "QWEN_CODE_SUPPRESS_YOLO_WARNING": "1",
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": "$HOME/.qwen/defaults.json",
            "QWEN_USAGE_STATISTICS_ENABLED": "false",
        },
        home={".qwen/defaults.json": json.dumps({"memory": _QWEN_MEMORY})},
    ),
}


def preset_name(agent: Agent) -> str | None:
    """None for a command of the user's own, which a placeholder or a second command gives away."""
    name, _, arguments = agent.command.partition(" ")
    if agent.aider:
        return name
    if agent.earlier_rules:
        return agent.command if agent.gateway and agent.command in PRESETS else None
    is_own = re.search(r"\{(prompt_file|files)\}|[;&|<>\n]", re.sub(r"'[^'{]*'|\"[^\"{]*\"", "", arguments))
    return name if name in PRESETS and not is_own else None
