"""From the name that a user gives to a model's first settings."""

import re

from polyglot_harness.settings import ModelSettings

# aider's short names, so that its commands carry over.
ALIASES = {
    "sonnet": "claude-sonnet-4-6",
    "haiku": "claude-haiku-4-5",
    "opus": "claude-opus-4-7",
    "4": "gpt-4-0613",
    "4o": "gpt-4o",
    "4-turbo": "gpt-4-1106-preview",
    "35turbo": "gpt-3.5-turbo",
    "35-turbo": "gpt-3.5-turbo",
    "3": "gpt-3.5-turbo",
    "deepseek": "deepseek/deepseek-chat",
    "r1": "deepseek/deepseek-reasoner",
    "flash": "gemini/gemini-flash-latest",
    "flash-lite": "gemini/gemini-2.5-flash-lite",
    "gemini": "gemini/gemini-3-pro-preview",
    "gemini-2.5-pro": "gemini/gemini-2.5-pro",
    "gemini-3-pro-preview": "gemini/gemini-3-pro-preview",
    "gemini-exp": "gemini/gemini-2.5-pro-exp-03-25",
    "grok3": "xai/grok-3-beta",
    "quasar": "openrouter/openrouter/quasar-alpha",
    "optimus": "openrouter/openrouter/optimus-alpha",
}
# Google advises against a low temperature from Gemini 3 on: the model may loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|(pro|flash|flash-lite)-latest)", re.I)


def full_name(name: str) -> str:
    return ALIASES.get(name.lower(), name)


def new_model(name: str) -> ModelSettings:
    """The defaults for a model that a run has not used before."""
    name = full_name(name)
    return (
        ModelSettings(name=name, temperature=None) if _KEEPS_ITS_TEMPERATURE.search(name) else ModelSettings(name=name)
    )
