"""What each way for a call to fail means."""

import math
import re
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from polyglot_harness.credentials import mask

_LONGEST_MESSAGE = 300


class Remedy(Enum):
    RETRY = auto()
    SLOW_DOWN = auto()  # retry, and hold nothing against the request
    OMIT_TEMPERATURE = auto()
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

# The first row that fits decides.
_TABLE = (
    _FaultRow({400, 413, 422}, _OVERFLOW, Remedy.COUNT_AS_EXHAUSTED, "the request overflows the context"),
    # Gemini words its limits per minute as OpenAI words an empty account.
    _FaultRow({429}, r"PerMinute|retry in \d", Remedy.SLOW_DOWN, "the rate limit is reached"),
    _FaultRow({400, 429}, _NO_MONEY, Remedy.STOP_RUN, "the account has no credit left"),
    _FaultRow({402}, "", Remedy.STOP_RUN, "the account has no credit left"),
    _FaultRow({400}, r"API.key not valid|(incorrect|invalid).API.key", Remedy.STOP_RUN, "the key is refused"),
    _FaultRow({401}, "", Remedy.STOP_RUN, "the key is refused"),
    _FaultRow({403}, "", Remedy.STOP_RUN, "access is denied"),
    _FaultRow({400}, _NO_MODEL, Remedy.STOP_RUN, "the model is unknown"),
    _FaultRow({404, 405, *range(300, 400)}, "", Remedy.STOP_RUN, "the model or the address is unknown"),
    _FaultRow({400, 422}, _NO_TEMPERATURE, Remedy.OMIT_TEMPERATURE, "the temperature is refused"),
    _FaultRow({429}, r"request too large", Remedy.FAIL_EXERCISE, "the request is too large for the rate limit"),
    _FaultRow({429}, "", Remedy.SLOW_DOWN, "the rate limit is reached"),
    _FaultRow({408, 409, 425, 499, *range(500, 600)}, "", Remedy.RETRY, "the provider failed"),
    _FaultRow(range(400, 500), "", Remedy.FAIL_EXERCISE, "the request is refused"),
)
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


def fault_of_error(error: Exception) -> CallFault:
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if kinds & {"ConnectError", "ConnectTimeout"}:
        return CallFault(Remedy.RETRY, f"the server cannot be reached ({one_line(str(causes[-1]))})", from_server=False)
    if "TimeoutException" in kinds:
        return timeout_fault()
    response = _http_response(causes)
    status = _status(error, response)
    wording = f"{error} {response.text if response else ''}"[:20_000]
    row = next((r for r in _TABLE if status in r.statuses and re.search(r.wording, wording, re.I)), _OTHERWISE)
    detail = f"HTTP {response.status_code}: {response.text}" if response else str(error)
    retry_after = _retry_after(response.headers) if response else 0.0
    return CallFault(row.remedy, f"{row.meaning} ({one_line(detail)})", retry_after, from_server=bool(response))


def fault_of_response(response: Any) -> CallFault | None:
    """A response with status 200 can still hold no reply of the model's."""
    if not response.choices:
        return CallFault(Remedy.RETRY, "the response holds no reply")
    choice = response.choices[0]
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    if native in _BROKEN_OFF:
        return CallFault(Remedy.RETRY, f"the provider broke off the reply ({native})")
    if choice.finish_reason == "content_filter":
        return CallFault(Remedy.FAIL_EXERCISE, "the provider's content filter withheld the reply")
    if choice.finish_reason == "stop" and not (
        choice.message.content or choice.message.tool_calls or response.usage.total_tokens
    ):
        return CallFault(Remedy.RETRY, "the response holds no reply")
    return None


def timeout_fault() -> CallFault:
    return CallFault(Remedy.RETRY, "no reply came within --request-timeout", timed_out=True)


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
