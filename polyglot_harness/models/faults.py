"""What each way for a call to fail means."""

import math
import re
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from polyglot_harness.credentials import mask
from polyglot_harness.records import Usage

_LONGEST_MESSAGE = 300


class Remedy(Enum):
    RETRY = auto()
    SLOW_DOWN = auto()  # retry, and hold nothing against the request
    OMIT_TEMPERATURE = auto()
    OMIT_STREAM = auto()
    ABANDON = auto()  # the user has interrupted the run
    COUNT_AS_EXHAUSTED = auto()  # the model's failure, so it is scored
    FAIL_EXERCISE = auto()
    STOP_RUN = auto()


@dataclass(frozen=True)
class _FaultRow:
    statuses: Container[int]
    wording: str  # a pattern to find in the error; the empty one is always found
    remedy: Remedy
    meaning: str


_OVERFLOW = (
    r"ContextWindowExceeded|context_length_exceeded|maximum (context|prompt) length|reduce the length of the messages"
    r"|exceeds? (the |its )?(model's |available |maximum )*context|greater than the context length"
)
_NO_MONEY = r"insufficient.(quota|balance|credit|funds)|exceeded your current quota|credit balance|API usage limits"
_NO_MODEL = r"model_not_found|not a valid model|invalid model|unknown model|model (does )?not exist"
_NO_TEMPERATURE = r"temperature.{0,60}(support|deprecated|only|allowed)|(unsupported|invalid).{0,30}temperature"
_NO_STREAM = r"\bstream(ing|_options)?\b.{0,80}(support|allow|permit|verif|available)|" + (
    r"(support|allow|recognized|unknown|unexpected|verified|cannot|extra).{0,80}\bstream(ing|_options)?\b"
)
# Gemini and DashScope word their limits per minute as OpenAI words an empty account.
_PER_MINUTE = r"PerMinute|retry in \d|(?<!free )allocated quota exceeded|#token-limit|^dashscope .*insufficient_quota"
_CONTEXT_SIZE = r"context (?:length|size|window) (?:is|of) (\d+)|context limit: \d+ \+ \d+ > (\d+)"

# Each option, with the names that providers have for it.
_OPTIONS = {
    "max_tokens": ("--max-tokens", r"max_?(completion_|output_?|new_)?tokens|num_predict"),
    "reasoning_effort": ("--reasoning-effort", r"reasoning.effort|effort|think(ing)?"),
    "thinking": ("--thinking-tokens", r"thinking|budget_tokens"),
    "temperature": ("--temperature", "temperature"),
    "num_ctx": ("--num-ctx", "num_ctx"),
}

_REFUSED = _FaultRow(range(400, 500), "", Remedy.FAIL_EXERCISE, "the request is refused")
# The first row that fits decides.
_TABLE = (
    _FaultRow({400, 413, 422}, _OVERFLOW, Remedy.COUNT_AS_EXHAUSTED, "the request overflows the context"),
    _FaultRow({429}, _PER_MINUTE, Remedy.SLOW_DOWN, "the rate limit is reached"),
    _FaultRow({400, 429}, _NO_MONEY, Remedy.STOP_RUN, "the account has no credit left"),
    _FaultRow({402}, "", Remedy.STOP_RUN, "the account has no credit left"),
    _FaultRow({400}, r"API.key not valid|(incorrect|invalid).API.key", Remedy.STOP_RUN, "the key is refused"),
    _FaultRow({401}, "", Remedy.STOP_RUN, "the key is refused"),
    _FaultRow({403}, r"moderation|flagged", Remedy.FAIL_EXERCISE, "the provider's moderation refused the prompt"),
    _FaultRow({400, 403, 422, 500, 501}, _NO_STREAM, Remedy.OMIT_STREAM, "the server refuses to stream"),
    _FaultRow({403}, "", Remedy.STOP_RUN, "access is denied"),
    _FaultRow({400}, _NO_MODEL, Remedy.STOP_RUN, "the model is unknown"),
    _FaultRow({404, 405, *range(300, 400)}, "", Remedy.STOP_RUN, "the model or the address is unknown"),
    _FaultRow({400, 422}, _NO_TEMPERATURE, Remedy.OMIT_TEMPERATURE, "the temperature is refused"),
    _FaultRow({429}, r"request too large", Remedy.FAIL_EXERCISE, "the request is too large for the rate limit"),
    _FaultRow({429}, "", Remedy.SLOW_DOWN, "the rate limit is reached"),
    _FaultRow({504, 524}, "", Remedy.RETRY, "a gateway gave up waiting, as many do unless the reply is streamed"),
    _FaultRow({408, 409, 425, 499, *range(500, 600)}, "", Remedy.RETRY, "the provider failed"),
    _REFUSED,
)
_BROKEN_STREAM = _FaultRow((), "", Remedy.RETRY, "the stream broke off")
_OTHERWISE = _FaultRow((), "", Remedy.RETRY, "the call failed")
# litellm reports these finish reasons as "stop".
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


@dataclass(frozen=True)
class CallFault:
    remedy: Remedy
    message: str  # one masked line
    retry_after: float = 0.0
    timed_out: bool = False
    from_server: bool = True  # False if nothing shows that there is a model server at the address
    words: str = ""  # the server's own; not masked


_NO_REPLY = CallFault(Remedy.RETRY, "the response holds no reply")


def fault_of_error(error: Exception, provider: str, may_refuse_streams: bool) -> CallFault:
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if kinds & {"ConnectError", "ConnectTimeout"}:
        return CallFault(Remedy.RETRY, f"the server cannot be reached ({one_line(str(causes[-1]))})", from_server=False)
    if "TimeoutException" in kinds:
        return timeout_fault(threads=1)
    if "ImportError" in kinds:
        return CallFault(Remedy.STOP_RUN, f"litellm lacks a package ({one_line(str(causes[-1]))})")
    response = _http_response(causes)
    status = _status(error, response)
    wording = f"{provider} {error} {response.text if response else ''}"[:20_000]
    ruled_out = None if may_refuse_streams and response else Remedy.OMIT_STREAM
    rows = (row for row in _TABLE if status in row.statuses and row.remedy is not ruled_out)
    row = next((row for row in rows if re.search(row.wording, wording, re.I)), _OTHERWISE)
    detail = f"HTTP {response.status_code}: {response.text}" if response else str(error)
    retry_after = _retry_after(response.headers) if response else 0.0
    fault = CallFault(row.remedy, f"{row.meaning} ({one_line(detail)})", retry_after, from_server=bool(response))
    return replace(fault, words=detail[:20_000])


def fault_in_stream(words: str) -> CallFault:
    """The status was 200, and litellm only guesses another, so the wording alone decides."""
    rows = (row for row in _TABLE if row.wording and row.remedy is not Remedy.OMIT_STREAM)
    row = next((row for row in rows if re.search(row.wording, words[:20_000], re.I)), _BROKEN_STREAM)
    return CallFault(row.remedy, f"{row.meaning} ({one_line(words)})", words=words[:20_000])


def blaming_settings(fault: CallFault, settings: Mapping[str, Any], proven: bool) -> CallFault:
    """Stop the run if the user's `settings` caused a refusal. `proven` says that a call with them was answered."""
    if fault.remedy is Remedy.COUNT_AS_EXHAUSTED and _leaves_no_room(settings.get("max_tokens"), fault.words):
        cause = "--max-tokens leaves the prompt no room in the context; lower it"
    elif fault.message.startswith(_REFUSED.meaning) and not proven and (name := _setting_named(settings, fault.words)):
        cause = f"the server refuses {name}"
    else:
        return fault
    return CallFault(Remedy.STOP_RUN, f"{cause} ({one_line(fault.words)})")


def fault_of_response(response: Any, finish_reason: str, usage: Usage, may_be_empty: bool) -> CallFault | None:
    """A response with status 200 can still hold no reply of the model's."""
    if not response.choices:
        return _NO_REPLY
    choice = response.choices[0]
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    native = finish_reason if finish_reason in _BROKEN_OFF else native
    if native in _BROKEN_OFF:
        return CallFault(Remedy.RETRY, f"the provider broke off the reply ({native})")
    if choice.finish_reason == "content_filter":
        return CallFault(Remedy.FAIL_EXERCISE, "the provider's content filter withheld the reply")
    anything = choice.message.content or choice.message.tool_calls or usage.completion_tokens
    return _NO_REPLY if choice.finish_reason == "stop" and not (anything or may_be_empty) else None


def timeout_fault(threads: int) -> CallFault:
    advice = "; if the server is overloaded, lower --threads" if threads > 1 else ""
    return CallFault(Remedy.RETRY, f"no reply came within --request-timeout{advice}", timed_out=True)


def slow_fault(limit: float) -> CallFault:
    """Asking again would cost as much, and end the same way."""
    advice = "Raise it, or shorten the reply with --max-tokens or --reasoning-effort"
    return CallFault(Remedy.FAIL_EXERCISE, f"the model was still writing at --request-timeout {limit:g}. {advice}")


def _leaves_no_room(max_tokens: int | None, wording: str) -> bool:
    """Servers set the whole limit aside. Where that leaves a fair part of the context, the conversation is too long."""
    size = re.search(_CONTEXT_SIZE, wording, re.I)
    return bool(max_tokens and size and str(max_tokens) in wording and max_tokens >= 0.75 * int(size[1] or size[2]))


def _setting_named(settings: Mapping[str, Any], wording: str) -> str | None:
    for name in settings:
        option, pattern = _OPTIONS.get(name, (f"the setting {name}", re.escape(name)))
        if re.search(rf"\b({pattern})\b", wording, re.I):
            return option
    return None


def one_line(text: str) -> str:
    """Fit for a terminal: masked, short, and free of control characters and of litellm's wrapping."""
    text = re.sub(r"litellm\.\w+: ", "", mask(text).partition("Traceback (most recent")[0])
    text = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * _LONGEST_MESSAGE]).split())
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _http_response(causes: list[BaseException]) -> Any:
    """The server's own error response. litellm's exceptions carry made-up ones."""
    import httpx

    return next((cause.response for cause in causes if isinstance(cause, httpx.HTTPStatusError)), None)


def _status(error: Exception, response: Any) -> int:
    status = getattr(error, "status_code", None)
    if response and not 400 <= response.status_code < 500:
        return int(response.status_code)
    if not isinstance(status, int) or (status == 422 and not response):
        return 0  # litellm says 422 for an error that came with status 200 and no code
    return status


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value)) if math.isfinite(float(value)) else 0.0
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
