"""Find a reply's symptoms. The names are those in runs/symptoms.py."""

import re
from collections.abc import Iterator

from polyglot_harness.models.reasoning import split_reasoning
from polyglot_harness.records import Reply, Usage
from polyglot_harness.settings import ModelSettings

# Only exact repetition counts: the verses of a song and the rows of a table differ. A table's rows may be all alike,
# so the repeated stretch must also be longer than any honest answer.
ENDLESS = 50_000  # characters
ENDLESS_WHEN_SLOW = 5_000  # after --request-timeout, since a slow model would need hours for the other
# How chat templates have a model begin a call, which the server should then take out of the text.
_CALL_MARKUP = re.compile(
    r"<[|\uff5c]?(?:\w+:)?tool[_▁]call|<function=|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|to=functions\."
    r'|\{\s*"name":\s*"[\w.-]+",\s*"(?:arguments|parameters)":'
)
# Tokenizers split words from numbers, and both from the punctuation after them, so each of these is a token at least.
_TOKEN_AT_LEAST = re.compile(r"[A-Za-z]+|\d+|[!-/:-@\[-`{-~]+(?![A-Za-z])")


def symptoms_of(
    reply: Reply, usage: Usage, model: ModelSettings, prompt: str, has_tools: bool, may_be_empty: bool
) -> Iterator[str]:
    thought, answer = split_reasoning(reply.text, model.reasoning_tag)
    answer, reasoned = answer.strip(), bool(reply.reasoning.strip() or usage.reasoning_tokens or thought)
    if reply.exhausted:
        yield "cut"
    elif reply.tool_calls:
        if not (has_tools or answer):
            yield "only_tool_call"
    elif has_tools and _CALL_MARKUP.search(answer or reply.text):
        yield "call_in_text"
    elif not (answer or may_be_empty or reply.malformed):
        yield "only_reasoning" if reasoned else "empty"
    if not usage.estimated_calls and (_was_cut(prompt, usage.prompt_tokens) or usage.prompt_tokens == model.num_ctx):
        yield "prompt_cut"
    if model.thinking_tokens == 0 or model.reasoning_effort in ("none", "disable"):
        if reasoned:
            yield "unwanted_reasoning"
    elif not reasoned and (model.thinking_tokens or model.reasoning_effort not in (None, "default", "minimal")):
        yield "no_reasoning"


def repeats_itself(text: str, stretch: int) -> bool:
    """Whether the last `stretch` characters are one passage, five times or more."""
    tail = text[-stretch:]
    period = tail.find(tail[: stretch - stretch // 5], 1)
    return len(text) >= stretch and period > 0 and tail[period:] == tail[:-period]


def _was_cut(prompt: str, counted: int) -> bool:
    """Ollama drops what does not fit in its context without a word. Only its count of the prompt's tokens tells."""
    at_least = len(_TOKEN_AT_LEAST.findall(prompt)) if len(prompt) >= 4 * counted else 0
    return 0 < counted < min(0.75 * at_least, at_least - 400)
