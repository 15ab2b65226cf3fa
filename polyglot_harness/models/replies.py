"""Read a reply: part its reasoning from its answer, and find its symptoms, whose names are in runs/symptoms.py."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from polyglot_harness.records import Reply, Usage
from polyglot_harness.settings import ModelSettings

_TABLE = tomllib.loads(Path(__file__).with_name("markers.toml").read_text(encoding="utf-8"))
MARKERS: list[list[str]] = _TABLE["reasoning"]
_CHANNEL = re.compile(r"<\|channel\|>\s*+(\w*+)(?>(?:[^<]|<\|constrain\|>)*)<\|message\|>")
_HARMONY_MARKER = re.compile(r"<\|start\|>(?:assistant)?|<\|(?:end|return|call|channel|message|constrain)\|>")
# As in `TAG = "</think>"`.
_NOT_QUOTED = r"""(?:(?<!["'`])(?:{0})|(?:{0})(?!["']|`[^`]))"""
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


def split_reasoning(text: str, tag: str | None = None) -> tuple[str, str]:
    """The reasoning and the answer. `tag` is one more tag that this model reasons in."""
    channels, text = _split_channels(text)
    name = (tag or "").strip("</> ")
    tagged, answer = _split_at_markers(text, [*MARKERS, [f"<{name}>", f"</{name}>"]] if name else MARKERS)
    reasoning = "\n\n".join(part.strip() for part in channels + tagged if part.strip())
    for start, end in _TABLE["around_answer"]:
        answer = answer.lstrip().removeprefix(start) if start and answer.lstrip().startswith(start) else answer
        answer = answer.rstrip().removesuffix(end) if answer.rstrip().endswith(end) else answer
    return reasoning, answer.lstrip("\r\n")


def _split_channels(text: str) -> tuple[list[str], str]:
    """OpenAI's harmony format, in which the answer is the channel `final`."""
    opening, *rest = _CHANNEL.split(text)
    # With no markers it is all answer. Otherwise the first marker was part of the server's prompt.
    channels = [("analysis" if "final" in rest[::2] else "final", opening), *zip(rest[::2], rest[1::2], strict=True)]
    cleaned = [(name, _HARMONY_MARKER.sub("", body)) for name, body in channels]
    answer = "\n".join(body for name, body in cleaned if name == "final" and body)
    return [body for name, body in cleaned if name != "final"], answer


def _split_at_markers(text: str, markers: Sequence[Sequence[str]]) -> tuple[list[str], str]:
    opening = r"^[ \t]*+(?:{})".format("|".join(re.escape(start) for start, _ in markers if start))
    closing = _NOT_QUOTED.format("|".join(re.escape(end) for _, end in markers))
    reasoning: list[str] = []
    answer: list[str] = []
    is_open, position = False, 0
    for match in re.finditer(f"(?P<opening>{opening})|{closing}", text, re.MULTILINE):
        (reasoning if is_open else answer).append(text[position : match.start()])
        if not match["opening"] and not is_open and not reasoning:
            reasoning, answer = answer, []  # the opening marker was part of the server's prompt
        is_open, position = bool(match["opening"]), match.end()
    (reasoning if is_open else answer).append(text[position:])
    return reasoning, "".join(answer)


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
    # Ollama drops what does not fit in its context without a word. Only its count of the prompt's tokens tells.
    counted = 0 if usage.estimated_calls else usage.prompt_tokens
    at_least = len(_TOKEN_AT_LEAST.findall(prompt)) if len(prompt) >= 4 * counted else 0
    if 0 < counted < min(0.75 * at_least, at_least - 400) or counted == model.num_ctx:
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
