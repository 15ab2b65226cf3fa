"""What can come of one call, and what each way for it to fail means. A provider's fault is one row of `_TABLE`."""

import re
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from polyglot_harness.credentials import mask
from polyglot_harness.errors import LastingError
from polyglot_harness.models.store import Call


class Remedy(Enum):
    RETRY = auto()
    SLOW_DOWN = auto()  # retry, and hold nothing against the request
    OMIT_TEMPERATURE = auto()
    OMIT_STREAM = auto()
    OVERFLOW = auto()  # this and the next are the model's failures, so they are scored
    MALFORMED = auto()
    FAIL_EXERCISE = auto()
    STOP_RUN = auto()


@dataclass(frozen=True)
class Fault:
    remedy: Remedy
    message: str  # one masked line
    retry_after: float = 0.0
    timed_out: bool = False
    from_server: bool = True  # False if nothing shows that there is a model server at the address
    words: str = ""  # the server's own; not masked


# Of one call. One with no reply has a fault, and may still be charged. Beside a reply, a fault says why it was ended.
Outcome = tuple[Call, Fault | None]


class Refused(LastingError):
    """Asking again would not help."""

    def __init__(self, model_name: str, fault: Fault) -> None:
        super().__init__(f"{model_name}: {fault.message}.")
        self.fault = fault


ABANDONED = Fault(Remedy.FAIL_EXERCISE, "the run was interrupted")
NO_REPLY = Fault(Remedy.RETRY, "the response holds no reply")

_BAD_CALL = r"(failed to parse|error parsing) tool call|tool_use_failed"
_OVERFLOW = (
    r"ContextWindowExceeded|context_length_exceeded|maximum (context|prompt) length|reduce the length of the messages"
    r"|exceeds? (the |its )?(model's |available |maximum )*context|greater than the context length"
    r"|(prompt|input) is too long|when (context the|the context) overflows|reached context length of"
)
_NO_MONEY = (
    r"insufficient.(quota|balance|credit|funds)|exceeded your current quota|credit balance|API usage limits"
    r"|budget has been exceeded|ExceededBudget|budget_exceeded"
)
_NO_MODEL = r"model_not_found|not a valid model|invalid model|unknown model|model (does )?not exist"
_NO_TEMPERATURE = r"temperature.{0,60}(support|deprecated|only|allowed)|(unsupported|invalid).{0,30}temperature"
_NO_STREAM = r"\bstream(ing|_options)?\b.{0,80}(support|allow|permit|verif|available)|" + (
    r"(support|allow|recognized|unknown|unexpected|verified|cannot|extra).{0,80}\bstream(ing|_options)?\b"
)
# Gemini and DashScope word their limits per minute as OpenAI words an empty account.
_PER_MINUTE = r"PerMinute|retry in \d|(?<!free )allocated quota exceeded|#token-limit|^dashscope .*insufficient_quota"
_REFUSED = "the request is refused"
_FINISH = -1  # in place of a status: the wording is that of a reply's finish reason

# The HTTP statuses, a pattern to find in the error, the remedy, and what the user reads. The first row that fits
# decides. An error that comes with status 200, as in a stream, fits by its wording alone.
_TABLE: tuple[tuple[Container[int], str, Remedy, str], ...] = (
    ({_FINISH}, r"^(MALFORMED_\w+|UNEXPECTED_TOOL_CALL)$", Remedy.MALFORMED, "the provider cannot read the reply"),
    ({_FINISH}, r"^(network_)?error$|^abort$|^insufficient_sys", Remedy.RETRY, "the provider broke off the reply"),
    ({_FINISH}, r"^content_filter$", Remedy.FAIL_EXERCISE, "the provider's content filter withheld the reply"),
    ({400, 500}, _BAD_CALL, Remedy.MALFORMED, "the server cannot read the model's tool call"),
    ({400, 413, 422}, _OVERFLOW, Remedy.OVERFLOW, "the request overflows the context"),
    ({402}, r"in_flight_budget_exhausted", Remedy.SLOW_DOWN, "the calls under way hold all the credit"),
    ({429}, _PER_MINUTE, Remedy.SLOW_DOWN, "the rate limit is reached"),
    ({400, 422, 429}, _NO_MONEY, Remedy.STOP_RUN, "the account has no credit left"),
    ({402}, "", Remedy.STOP_RUN, "the account has no credit left"),
    ({400}, r"API.key not valid|(incorrect|invalid).API.key", Remedy.STOP_RUN, "the key is refused"),
    ({401}, "", Remedy.STOP_RUN, "the key is refused"),
    ({403}, r"moderation|flagged", Remedy.FAIL_EXERCISE, "the provider's moderation refused the prompt"),
    ({400, 403, 422, 500, 501}, _NO_STREAM, Remedy.OMIT_STREAM, "the server refuses to stream"),
    ({403}, "", Remedy.STOP_RUN, "access is denied"),
    ({400}, _NO_MODEL, Remedy.STOP_RUN, "the model is unknown"),
    ({404, 405, *range(300, 400)}, "", Remedy.STOP_RUN, "the model or the address is unknown"),
    ({400, 422}, _NO_TEMPERATURE, Remedy.OMIT_TEMPERATURE, "the temperature is refused"),
    ({429}, r"request too large", Remedy.FAIL_EXERCISE, "the request is too large for the rate limit"),
    ({429}, "", Remedy.SLOW_DOWN, "the rate limit is reached"),
    ({504, 524}, "", Remedy.RETRY, "a gateway gave up waiting, as many do unless the reply is streamed"),
    ({408, 409, 425, 499, *range(500, 600)}, "", Remedy.RETRY, "the provider failed"),
    (range(400, 500), "", Remedy.FAIL_EXERCISE, _REFUSED),
    ({200}, "", Remedy.RETRY, "the stream broke off"),
)

_CONTEXT_SIZE = r"context (?:length|size|window) (?:is|of) (\d+)|context limit: \d+ \+ \d+ > (\d+)"
# Each option, with the names that providers have for it.
_OPTIONS = {
    "max_tokens": ("--max-tokens", r"max_?(completion_|output_?|new_)?tokens|num_predict"),
    "reasoning_effort": ("--reasoning-effort", r"reasoning.effort|effort|think(ing)?"),
    "thinking": ("--thinking-tokens", r"thinking|budget_tokens"),
    "temperature": ("--temperature", "temperature"),
    "num_ctx": ("--num-ctx", "num_ctx"),
}


def of_response(
    status: int, text: str, headers: Mapping[str, str] | None = None, provider: str = "", may_unstream: bool = False
) -> Fault:
    """`may_unstream` says that the request asked for a stream, and could do without."""
    words = (f"HTTP {status}: {text}" if status >= 300 else text)[:20_000]
    for statuses, wording, remedy, meaning in _TABLE:
        fits = status in statuses or (status == 200 and wording and _FINISH not in statuses)
        allowed = may_unstream or remedy is not Remedy.OMIT_STREAM
        if fits and allowed and re.search(wording, f"{provider} {words}", re.I):
            return Fault(remedy, f"{meaning} ({one_line(words)})", _retry_after(headers or {}), words=words)
    return Fault(Remedy.RETRY, f"the call failed ({one_line(words)})")


def of_finish(reason: str) -> Fault | None:
    """A response with status 200 can still hold no reply of the model's."""
    rows = (row for row in _TABLE if _FINISH in row[0] and re.search(row[1], reason))
    return next((Fault(remedy, f"{meaning} ({reason})") for _, _, remedy, meaning in rows), None)


def of_transport(error: BaseException) -> Fault:
    """For a call that got no response."""
    chain = list(causes(error))
    kinds, cause = {kind.__name__ for each in chain for kind in type(each).__mro__}, one_line(str(chain[-1]))
    if kinds & {"ConnectError", "ConnectTimeout", "ProxyError"}:
        return Fault(Remedy.RETRY, f"the server cannot be reached ({cause})", from_server=False)
    if "ImportError" in kinds:
        return Fault(Remedy.STOP_RUN, f"litellm lacks a package ({cause})")
    failed = Fault(Remedy.RETRY, f"the call failed ({one_line(str(error))})", from_server=False)
    return silence(threads=1) if "TimeoutException" in kinds else failed


def silence(threads: int) -> Fault:
    advice = "; if the server is overloaded, lower --threads" if threads > 1 else ""
    return Fault(Remedy.RETRY, f"the model was silent for all of --request-timeout{advice}", timed_out=True)


def blaming_settings(fault: Fault, settings: Mapping[str, Any], proven: bool) -> Fault:
    """Stop the run if the user's `settings` caused a refusal. `proven` says that a call with them was answered."""
    size, limit, cause = re.search(_CONTEXT_SIZE, fault.words, re.I), settings.get("max_tokens"), None
    # Servers set the whole limit aside. Where that leaves a fair part of the context, the conversation is too long.
    if size and limit and str(limit) in fault.words and limit >= 0.75 * int(size[1] or size[2]):
        cause = "--max-tokens leaves the prompt no room in the context; lower it"
    elif fault.remedy is Remedy.OMIT_TEMPERATURE and settings.get("temperature"):
        cause = "the temperature is refused"
    elif fault.message.startswith(_REFUSED) and not proven:
        options = (_OPTIONS.get(name, (f"the setting {name}", re.escape(name))) for name in settings)
        named = (option for option, pattern in options if re.search(rf"\b({pattern})\b", fault.words, re.I))
        cause = next((f"the server refuses {option}" for option in named), None)
    return Fault(Remedy.STOP_RUN, f"{cause} ({one_line(fault.words)})") if cause else fault


def one_line(text: str, longest: int = 300) -> str:
    """Fit for a terminal: masked, short, and free of control characters and of litellm's wrapping."""
    text = re.sub(r"litellm\.\w+: ", "", mask(text).partition("Traceback (most recent")[0])
    text = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * longest]).split())
    return text if len(text) <= longest else f"{text[:longest]}..."


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date."""
    value, seconds = headers.get("retry-after", ""), 0.0
    with suppress(ValueError, OverflowError):
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return min(max(0.0, seconds), 1e9)
