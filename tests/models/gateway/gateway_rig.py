"""A gateway in front of a loopback model, with no agent."""

import json
from contextlib import ExitStack

import httpx
import pytest

from loopback import LoopbackModel
from polyglot_harness.control import Control, Limits
from polyglot_harness.models.gateway.handler import CallHandler
from polyglot_harness.models.gateway.server import Gateway
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.settings import Agent, ModelSettings

HELLO = [{"role": "user", "content": "Hello."}]
PATHS = ("chat/completions", "responses", "messages")


@pytest.fixture
def open_gateway(tmp_path):
    """Gives the gateway and the server. A second gateway with the same `folder` continues the first one's exercise."""
    with ExitStack() as stack:

        def start(respond, model="openai/local", folder=None, control=None, **settings):
            upstream = stack.enter_context(LoopbackModel(respond))
            port = upstream.url.rpartition(":")[2]
            (folder := tmp_path / (folder or port)).mkdir(exist_ok=True)
            main = ModelSettings(name=model, api_base=upstream.url, **{"temperature": None, **settings})
            log, control = Logbook(folder), control or Control(Limits(threads=4))
            gateway = Gateway(CallHandler(Agent("any", main, gateway=True), {"main": main}, log, control), f"sk-{port}")
            gateway.log, gateway.url = log, f"http://127.0.0.1:{gateway.port}"
            return stack.enter_context(gateway), upstream

        yield start


def saying(path, messages=HELLO, **more):
    return {"input" if path == "responses" else "messages": messages, **more}


def post(gateway, path, body, token=None, timeout=60, headers=None):
    headers = {"x-api-key": gateway.token if token is None else token, **(headers or {})}
    content = body if isinstance(body, bytes) else json.dumps(body)
    return httpx.post(f"{gateway.url}/v1/{path}", content=content, headers=headers, timeout=timeout)
