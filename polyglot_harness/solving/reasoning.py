"""Part a model's reasoning from its answer, where the server has left the two in one text."""

import re

_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think")
_CHANNEL = re.compile(r"<\|channel\|>\s*+(\w*+)(?>(?:[^<]|<\|constrain\|>)*)<\|message\|>")
_HARMONY_MARKER = re.compile(r"<\|start\|>(?:assistant)?|<\|(?:end|return|call|channel|message|constrain)\|>")
# As in `TAG = "</think>"`.
_NOT_QUOTED = r"""(?:(?<!["'`])(?:{0})|(?:{0})(?!["']|`[^`]))"""


def split_reasoning(text: str, tag: str | None = None) -> tuple[str, str]:
    """The reasoning and the answer. `tag` is one more tag that this model reasons in."""
    channels, text = _split_channels(text)
    tagged, answer = _split_tags(text, (*_TAGS, tag.strip("</> ")) if tag else _TAGS)
    reasoning = "\n\n".join(part.strip() for part in channels + tagged if part.strip())
    return reasoning, answer.lstrip("\r\n")


def _split_channels(text: str) -> tuple[list[str], str]:
    """OpenAI's harmony format, in which the answer is the channel `final`."""
    opening, *rest = _CHANNEL.split(text)
    # With no markers it is all answer. Otherwise the first marker was part of the server's prompt.
    channels = [("analysis" if "final" in rest[::2] else "final", opening), *zip(rest[::2], rest[1::2], strict=True)]
    cleaned = [(name, _HARMONY_MARKER.sub("", body)) for name, body in channels]
    answer = "\n".join(body for name, body in cleaned if name == "final" and body)
    return [body for name, body in cleaned if name != "final"], answer


def _split_tags(text: str, tags: tuple[str, ...]) -> tuple[list[str], str]:
    names = "|".join(map(re.escape, tags))
    opening = rf"^[ \t]*+(?:<(?:{names})>|\[THINK\]|◁think▷)"
    closing = _NOT_QUOTED.format(rf"</(?:{names})>|\[/THINK\]|◁/think▷")
    reasoning: list[str] = []
    answer: list[str] = []
    is_open, position = False, 0
    for match in re.finditer(f"(?P<opening>{opening})|{closing}", text, re.MULTILINE):
        (reasoning if is_open else answer).append(text[position : match.start()])
        if not match["opening"] and not is_open and not reasoning:
            reasoning, answer = answer, []  # the opening tag was part of the server's prompt
        is_open, position = bool(match["opening"]), match.end()
    (reasoning if is_open else answer).append(text[position:])
    return reasoning, "".join(answer)
