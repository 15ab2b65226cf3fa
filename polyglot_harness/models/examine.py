"""Find a reply's symptoms. The names are those in runs/symptoms.py."""

import re
from collections.abc import Iterator

from polyglot_harness.models.client import CallOutcome
from polyglot_harness.models.query import Query
from polyglot_harness.models.reasoning import split_reasoning
from polyglot_harness.records import Reply
from polyglot_harness.settings import ModelSettings

# How chat templates have a model begin a call, which the server should then take out of the text.
_CALL_MARKUP = re.compile(
    r"<[|\uff5c]?(?:\w+:)?tool[_▁]call|<function=|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|to=functions\."
    r'|\{\s*"name":\s*"[\w.-]+",\s*"(?:arguments|parameters)":'
)
# Tokenizers split words from numbers, and both from the punctuation after them, so each of these is a token at least.
_TOKEN_AT_LEAST = re.compile(r"[A-Za-z]+|\d+|[!-/:-@\[-`{-~]+(?![A-Za-z])")
_SURELY_CUT = 0.75  # of that count
_FEWEST_LOST = 400  # tokens


def symptoms_of(reply: Reply, outcome: CallOutcome, query: Query, model: ModelSettings) -> Iterator[str]:
    if outcome.overflow:
        yield "overflow"
        return
    thought, answer = split_reasoning(reply.text, model.reasoning_tag)
    reasoned = bool(reply.reasoning.strip() or outcome.usage.reasoning_tokens or thought)
    if reply.exhausted:
        yield "endless" if outcome.endless else "cut"
    else:
        yield from _lost_answer(reply, answer.strip(), reasoned, query)
    if _was_cut(query, outcome) or outcome.usage.prompt_tokens == model.num_ctx:
        yield "prompt_cut"
    if model.thinking_tokens == 0 or model.reasoning_effort in ("none", "disable"):
        if reasoned:
            yield "unwanted_reasoning"
    elif not reasoned and (model.thinking_tokens or model.reasoning_effort not in (None, "default", "minimal")):
        yield "no_reasoning"


def _lost_answer(reply: Reply, answer: str, reasoned: bool, query: Query) -> Iterator[str]:
    has_tools = bool(query.parameters.get("tools"))
    if reply.tool_calls:
        if not (has_tools or answer):
            yield "only_tool_call"
    elif has_tools and _CALL_MARKUP.search(answer or reply.text):
        yield "call_in_text"
    elif not answer and query.messages[-1].role != "tool":
        yield "only_reasoning" if reasoned else "empty"


def _was_cut(query: Query, outcome: CallOutcome) -> bool:
    """Ollama drops what does not fit in its context without a word. Only its count of the prompt's tokens tells."""
    counted = outcome.usage.prompt_tokens
    if not counted or outcome.usage.estimated_calls or query.size < 4 * counted:
        return False
    at_least = sum(len(_TOKEN_AT_LEAST.findall(message.content)) for message in query.messages)
    return counted < min(_SURELY_CUT * at_least, at_least - _FEWEST_LOST)
