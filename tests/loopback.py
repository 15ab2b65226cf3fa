"""A model server on loopback that speaks OpenAI's chat and Responses, Anthropic, Ollama, Gemini and Bedrock.

    with LoopbackModel(lambda request: "the reply") as server:
        cli("run", "--model", "openai/local", "--api-base", server.url)

`respond` gets the request's JSON body, on a thread of its own. It returns the reply's text, or one of
Answer, Refusal, Raw, Drop and Drip. An Answer is streamed if the request asks for that.
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopback_protocols import PROTOCOLS

_TICK = 0.05  # seconds; the events that fall due within one are written together, each as its own HTTP chunk


@dataclass(frozen=True)
class Answer:
    """A reply. Token counts that are not given are a quarter of the characters."""

    text: str | None = None
    reasoning: str = ""
    finish: str = "stop"  # "length" is a reply cut at the token limit
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    usage: bool = True  # False leaves the counts out of the response
    tool_calls: tuple = ()  # pairs of a name and its arguments, which are a dict or the very text to send
    more_text: str = ""  # a second message item, on the Responses route
    fields: dict = field(default_factory=dict)  # further keys of the response, such as another "model"
    usage_fields: dict = field(default_factory=dict)
    chunk_size: int = 16  # characters in each event of a stream
    seconds: float = 0.0  # for which it writes; a stream spreads its events over them
    streams: bool = True  # False ignores a request to stream
    breaks: str | None = None  # the stream stops before the "first" token, "midway", or before the "usage"
    break_by: str = "drop"  # of the connection; or "end", as if the body were whole; or "error", an error event


@dataclass(frozen=True)
class Refusal:
    """An HTTP error, in the route's own format."""

    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """Exactly this body."""

    body: str
    status: int = 200
    content_type: str = "application/json"


class Drop:
    """Close the connection without a response."""


class Drip:
    """Send a space ten times a second, until the client or the server goes away."""


def text_of(request):
    """All the text of a request's conversation, on any route, the results of tools included."""
    return "\n".join(_texts([request.get(key) for key in ("system", "instructions", "messages", "input", "contents")]))


def _texts(part):
    if isinstance(part, dict):
        part = [part.get(key) for key in ("content", "parts", "text", "output")]
    if isinstance(part, list):
        return [text for each in part for text in _texts(each)]
    return [part] if part else []


def in_turn(*responses):
    """A `respond` that gives these responses in order, and then the last one again."""
    remaining = iter(responses)
    return lambda request: next(remaining, responses[-1])


class LoopbackModel:
    def __init__(self, respond, tls=None):
        """`tls` is an SSLContext."""
        self.respond = respond
        self.requests = []  # JSON bodies, in order of arrival
        self.headers = []  # of the same requests, with names in lower case
        self.paths = []
        self.hang_ups = 0  # responses that the client did not wait out
        self.prompt_tokens = 0  # totals of what it reported
        self.completion_tokens = 0
        self.most_at_once = 0
        self.closed = threading.Event()
        self._under_way = 0
        self._lock = threading.Lock()
        self._crashes = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._crashes:
            raise self._crashes[0]

    def _response_to(self, request, headers, path):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self.paths.append(path)
            self._under_way += 1
            self.most_at_once = max(self.most_at_once, self._under_way)
        try:
            response = self.respond(request)
            return Answer(response) if isinstance(response, str) else response
        except Exception as error:  # a mistake in the test must not pass for a provider's fault
            self._crashes.append(error)
            return Refusal(400, f"respond raised {error!r}")
        finally:
            with self._lock:
                self._under_way -= 1

    def _count(self, request, answer):
        prompt, completion = answer.prompt_tokens, answer.completion_tokens
        if prompt is None:
            prompt = len(text_of(request)) // 4 + 1
        if completion is None:
            completion = len((answer.text or "") + answer.reasoning) // 4 + 1
        if answer.usage:
            with self._lock:
                self.prompt_tokens += prompt
                self.completion_tokens += completion
        return prompt, completion


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        protocol = next((each for ending, each in PROTOCOLS.items() if path.endswith(ending)), None)
        if model.closed.is_set():
            response = Drop()
        elif protocol:
            response = model._response_to(request, {name.lower(): value for name, value in self.headers.items()}, path)
        else:
            response = Refusal(404, f"There is no {self.path} here.")
        try:
            self._respond(model, request, protocol, response)
        except OSError:
            with model._lock:
                model.hang_ups += 1
            raise

    def _respond(self, model, request, protocol, response):
        match response:
            case Answer():
                wording = protocol(request, response, *model._count(request, response))
                if (request.get("stream") or "stream" in self.path) and response.streams:
                    self._stream(wording, response)
                else:
                    self.server.model.closed.wait(response.seconds)
                    self._send(200, json.dumps(wording.body()))
            case Refusal(status, message, code, headers):
                error = {"message": message, "type": code or "error", "code": code}
                self._send(status, json.dumps({"type": "error", "error": error}), headers=headers)
            case Raw(body, status, content_type):
                self._send(status, body, content_type)
            case Drip():
                self._begin(200, "application/json", {"Content-Length": 10**9})
                while not model.closed.wait(0.1):
                    self.wfile.write(b" ")
                self.close_connection = True
            case _:
                self.close_connection = True

    def _stream(self, wording, answer):
        opening, middle, finish, usage = wording.events()
        events = {
            None: [*opening, *middle, *finish, *usage],
            "first": opening,
            "midway": [*opening, *middle[: len(middle) // 2]],
            "usage": [*opening, *middle, *finish],
        }[answer.breaks]
        if answer.breaks and answer.break_by == "error":
            events.append(wording.error_event())
        self._begin(200, wording.content_type, {"Transfer-Encoding": "chunked"})
        started, due = time.monotonic(), []
        for number, event in enumerate(events):
            early = started + answer.seconds * number / len(events) - time.monotonic()
            if early > _TICK:
                self.wfile.write(b"".join(due))
                due.clear()
                if self.server.model.closed.wait(early):
                    break
            data = wording.frame(event)
            data = data.encode() if isinstance(data, str) else data
            due.append(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"".join(due))
        if answer.breaks and answer.break_by == "drop":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, body, content_type="application/json", headers=None):
        data = body.encode()
        self._begin(status, content_type, {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
