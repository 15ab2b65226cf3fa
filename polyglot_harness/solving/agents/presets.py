"""The agents that --agent knows by name. Each runs unattended, and calls the model through the gateway."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

# An agent's own time-outs must not end a call while the gateway waits for a slow reply, or out an outage.
_PATIENCE_MS = 24 * 60 * 60 * 1000


@dataclass(frozen=True, kw_only=True)
class Preset:
    """In `env` and `home`, $NAME is a variable that the gateway sets, such as $OPENAI_BASE_URL or $GATEWAY_MODEL."""

    install: str  # the command that installs it
    command: str  # a shell command, as a user would give to --agent
    resume: str | None = None  # the command for a later try, if the agent can take up its conversation
    version: str | None = None  # the command that prints its version, unless that is `NAME --version`
    env: Mapping[str, str] = field(default_factory=dict)
    home: Mapping[str, str] = field(default_factory=dict)  # files in its home directory


_CODEX_CONFIG = f"""
model = "$GATEWAY_MODEL"
model_provider = "gateway"
approval_policy = "never"
sandbox_mode = "danger-full-access"  # its own sandbox cannot start inside ours
allow_login_shell = false  # a login shell would reset PATH, and lose the toolchain
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.gateway]
name = "gateway"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
stream_idle_timeout_ms = {_PATIENCE_MS}
"""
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
# After each try it would pay the model for notes that no later exercise can read.
_QWEN_MEMORY = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False}
_CLAUDE = "claude --print --dangerously-skip-permissions --disallowed-tools=WebSearch,WebFetch"
_QWEN = 'qwen --yolo --auth-type openai --model "$GATEWAY_MODEL" --exclude-tools web_fetch,web_search'

PRESETS = {
    "claude": Preset(
        install="npm install -g @anthropic-ai/claude-code",
        command=f"{_CLAUDE} < {{prompt_file}}",
        resume=f"{_CLAUDE} --continue < {{prompt_file}}",
        env={
            "ANTHROPIC_MODEL": "$GATEWAY_MODEL",
            "API_TIMEOUT_MS": str(_PATIENCE_MS),
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(_PATIENCE_MS),
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a line that differs in each request, and so defeats caching
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",  # such as tools that Anthropic's servers load on demand
            "CLAUDE_CODE_TMPDIR": "$TMPDIR",
            "IS_SANDBOX": "1",  # or it refuses to run unattended as root
        },
    ),
    "codex": Preset(
        install="npm install -g @openai/codex",
        command="codex exec --skip-git-repo-check - < {prompt_file}",
        resume="codex exec resume --last --skip-git-repo-check - < {prompt_file}",
        home={".codex/config.toml": _CODEX_CONFIG},
    ),
    "mini": Preset(
        install="uv tool install mini-swe-agent",
        command='mini --yolo --exit-immediately --cost-limit 0 --model "openai/$GATEWAY_MODEL"'
        ' --task "$(cat {prompt_file})"',
        version="mini --help",
        env={
            "MSWEA_CONFIGURED": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
    ),
    "opencode": Preset(
        install="npm install -g opencode-ai",
        # Without a title, it would pay the model for one.
        command="opencode run --title exercise < {prompt_file}",
        resume="opencode run --continue < {prompt_file}",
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
            "QWEN_CODE_API_TIMEOUT_MS": str(_PATIENCE_MS),
            "QWEN_STREAM_IDLE_TIMEOUT_MS": str(_PATIENCE_MS),
            "QWEN_STREAM_MAX_LIFETIME_MS": str(_PATIENCE_MS),
            "QWEN_CODE_SUPPRESS_YOLO_WARNING": "1",
            "QWEN_USAGE_STATISTICS_ENABLED": "false",
        },
        home={".qwen/settings.json": json.dumps({"memory": _QWEN_MEMORY})},
    ),
}
