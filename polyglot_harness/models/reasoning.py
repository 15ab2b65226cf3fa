"""Part a model's reasoning from its answer, where the server has left the two in one text."""

import re
from collections.abc import Sequence

# What opens reasoning and what closes it, from the chat templates of open models.
MARKERS = (
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM, Kimi K2, Nemotron, OLMo, Phi, Granite and most others
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("<thought>", "</thought>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker, Sky-T1
    ("<seed:think>", "</seed:think>"),  # Seed-OSS
    ("<mm:think>", "</mm:think>"),  # MiniMax M3
    ("<longcat_think>", "</longcat_think>"),  # LongCat
    ("[THINK]", "[/THINK]"),  # Magistral, Ministral
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    (None, "[BEGIN FINAL RESPONSE]"),  # Apriel, whose reasoning the template opens
)
# What some of them put around the answer. It would hide a file name after it, or a fence before it.
_AROUND_ANSWER = (  # the outermost first
    ("", "<|close|>message<|sep|>"),
    ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
    ("<answer>", "</answer>"),
    ("<response>", "</response>"),
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_TEXT|>", "<|END_TEXT|>"),
    ("<|begin_of_solution|>", "<|end_of_solution|>"),
    ("", "[END FINAL RESPONSE]"),
)
_CHANNEL = re.compile(r"<\|channel\|>\s*+(\w*+)(?>(?:[^<]|<\|constrain\|>)*)<\|message\|>")
_HARMONY_MARKER = re.compile(r"<\|start\|>(?:assistant)?|<\|(?:end|return|call|channel|message|constrain)\|>")
# As in `TAG = "</think>"`.
_NOT_QUOTED = r"""(?:(?<!["'`])(?:{0})|(?:{0})(?!["']|`[^`]))"""


def split_reasoning(text: str, tag: str | None = None) -> tuple[str, str]:
    """The reasoning and the answer. `tag` is one more tag that this model reasons in."""
    channels, text = _split_channels(text)
    name = (tag or "").strip("</> ")
    tagged, answer = _split_at_markers(text, (*MARKERS, (f"<{name}>", f"</{name}>")) if name else MARKERS)
    reasoning = "\n\n".join(part.strip() for part in channels + tagged if part.strip())
    return reasoning, _unwrapped(answer).lstrip("\r\n")


def _split_channels(text: str) -> tuple[list[str], str]:
    """OpenAI's harmony format, in which the answer is the channel `final`."""
    opening, *rest = _CHANNEL.split(text)
    # With no markers it is all answer. Otherwise the first marker was part of the server's prompt.
    channels = [("analysis" if "final" in rest[::2] else "final", opening), *zip(rest[::2], rest[1::2], strict=True)]
    cleaned = [(name, _HARMONY_MARKER.sub("", body)) for name, body in channels]
    answer = "\n".join(body for name, body in cleaned if name == "final" and body)
    return [body for name, body in cleaned if name != "final"], answer


def _unwrapped(answer: str) -> str:
    for start, end in _AROUND_ANSWER:
        if start and answer.lstrip().startswith(start):
            answer = answer.lstrip().removeprefix(start)
        if answer.rstrip().endswith(end):
            answer = answer.rstrip().removesuffix(end)
    return answer


def _split_at_markers(text: str, markers: Sequence[tuple[str | None, str]]) -> tuple[list[str], str]:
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
