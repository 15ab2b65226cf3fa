"""A model server on loopback that speaks OpenAI's chat completions, Anthropic's messages and Ollama's chat.

    with LoopbackModel(lambda request: "the reply") as server:
        cli("run", "--model", "openai/local", "--api-base", server.url)

`respond` gets the request's JSON body, on a thread of its own. It returns the reply's text, or one of
Answer, Refusal, Raw, Drop and Drip.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Answer:
    """A reply. Token counts that are not given are a quarter of the characters."""

    text: str | None
    reasoning: str = ""
    finish: str = "stop"  # "length" is a reply cut at the token limit
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    usage: bool = True  # False leaves the counts out of the response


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
    """All the text of a request, on any route."""
    parts = [request.get("system") or "", *(message["content"] for message in request["messages"])]
    return "\n".join(
        part if isinstance(part, str) else "\n".join(block["text"] for block in part) for part in parts if part
    )


def in_turn(*responses):
    """A `respond` that gives these responses in order, and then the last one again."""
    remaining = iter(responses)
    return lambda request: next(remaining, responses[-1])


class LoopbackModel:
    def __init__(self, respond):
        self.respond = respond
        self.requests = []  # JSON bodies, in order of arrival
        self.headers = []  # of the same requests, with names in lower case
        self.prompt_tokens = 0  # totals of what it reported
        self.completion_tokens = 0
        self.most_at_once = 0
        self.closed = threading.Event()
        self._under_way = 0
        self._lock = threading.Lock()
        self._crashes = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._crashes:
            raise self._crashes[0]

    def _response_to(self, request, headers):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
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
        with suppress(ConnectionError):  # the client gave up
            super().handle()

    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        word = next((word for ending, word in _ROUTES.items() if self.path.endswith(ending)), None)
        if model.closed.is_set():
            response = Drop()
        elif word:
            response = model._response_to(request, {name.lower(): value for name, value in self.headers.items()})
        else:
            response = Refusal(404, f"There is no {self.path} here.")
        match response:
            case Answer():
                body = word(request, response, *model._count(request, response))
                if not response.usage:
                    body.pop("usage")
                self._send(200, json.dumps(body))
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

    def _send(self, status, body, content_type="application/json", headers=None):
        data = body.encode()
        self._begin(status, content_type, {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


def _completion(request, answer, prompt, completion):
    message = {"role": "assistant", "content": answer.text}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    return {
        "id": "chatcmpl-loopback",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": answer.finish}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        },
    }


def _message(request, answer, prompt, completion):
    content = [{"type": "thinking", "thinking": answer.reasoning, "signature": "s"}] if answer.reasoning else []
    if answer.text is not None:
        content.append({"type": "text", "text": answer.text})
    return {
        "id": "msg_loopback",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": {"stop": "end_turn", "length": "max_tokens"}.get(answer.finish, answer.finish),
        "stop_sequence": None,
        "usage": {
            "input_tokens": prompt - answer.cached_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": completion,
        },
    }


def _ollama_chat(request, answer, prompt, completion):
    return {
        "model": request["model"],
        "message": {"role": "assistant", "content": answer.text or ""},
        "done": True,
        "done_reason": answer.finish,
        "prompt_eval_count": prompt,
        "eval_count": completion,
    }


_ROUTES = {"/chat/completions": _completion, "/messages": _message, "/api/chat": _ollama_chat}
