"""What the gateway adds to a call, in each protocol. Usage: perf/gateway.py [CALLS]

A loopback model answers at once. The same conversation, which grows as an agent's does, goes straight to that model
and through the gateway in turn. The difference is all that the harness adds: passing on or translating the call, saving
it to disk and writing the history.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

from polyglot_harness.control import Control
from polyglot_harness.models.gateway.handler import CallHandler
from polyglot_harness.models.gateway.server import Gateway
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.settings import Agent, ModelSettings

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import loopback

Json = dict[str, Any]

STEPS = 20  # in one conversation
SYSTEM = "Work with care, and say what you did. " * 500
SCHEMA = {"type": "object", "properties": {"command": {"type": "string", "description": "What to run. " * 40}}}
TOOLS: list[Json] = [{"name": f"tool_{n}", "description": "It does a thing. " * 150} for n in range(12)]
ARGUMENTS = {"command": "cat source.py"}
OUTPUT = "a line of a source file\n" * 80


def chat(ids: list[str]) -> Json:
    messages: list[Json] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Do the task."}]
    for each in ids:
        call = {"id": each, "type": "function", "function": {"name": "tool_0", "arguments": json.dumps(ARGUMENTS)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": each, "content": OUTPUT})
    tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS]
    return {"messages": messages, "tools": tools}


def responses(ids: list[str]) -> Json:
    items: list[Json] = [{"role": "user", "content": "Do the task."}]
    for each in ids:
        items.append({"type": "function_call", "call_id": each, "name": "tool_0", "arguments": json.dumps(ARGUMENTS)})
        items.append({"type": "function_call_output", "call_id": each, "output": OUTPUT})
    tools = [tool | {"type": "function", "parameters": SCHEMA} for tool in TOOLS]
    return {"instructions": SYSTEM, "input": items, "tools": tools}


def messages(ids: list[str]) -> Json:
    turns: list[Json] = [{"role": "user", "content": "Do the task."}]
    for each in ids:
        call = {"type": "tool_use", "id": each, "name": "tool_0", "input": ARGUMENTS}
        turns.append({"role": "assistant", "content": [call]})
        turns.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": each, "content": OUTPUT}]})
    return {"system": SYSTEM, "messages": turns, "tools": [tool | {"input_schema": SCHEMA} for tool in TOOLS]}


CASES = (
    ("chat/completions", chat, "openai/local"),
    ("responses", responses, "openai/local"),
    ("messages", messages, "anthropic/local"),
    ("chat/completions", chat, "anthropic/local"),
    ("responses", responses, "hosted_vllm/local"),
    ("messages", messages, "openai/local"),
)


def milliseconds(client: httpx.Client, url: str, body: bytes) -> float:
    started = time.perf_counter()
    client.post(url, content=body).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def measure(path: str, word: Callable[[list[str]], Json], calls: int, gateway: Gateway, model_url: str) -> str:
    direct, through, sizes = [], [], []
    with httpx.Client(headers={"x-api-key": gateway.token}, timeout=120) as client:
        for number in range(-1, calls):  # the first call imports litellm
            ids = [f"call_{number // STEPS}_{step}" for step in range(number % STEPS)]
            body = json.dumps(word(ids) | {"model": "local", "stream": True}).encode()
            sizes.append(len(body) / 1000)
            direct.append(milliseconds(client, f"{model_url}/v1/{path}", body))
            through.append(milliseconds(client, f"http://127.0.0.1:{gateway.port}/v1/{path}", body))
    added = [slow - quick for slow, quick in zip(through[1:], direct[1:], strict=True)]
    return (
        f"{statistics.median(sizes):.0f} KB a request; direct {statistics.median(direct[1:]):.1f} ms; "
        f"added {statistics.median(added):.1f} ms at the median, {statistics.quantiles(added, n=10)[-1]:.1f} ms at 90%"
    )


def main(calls: int = 200) -> None:
    answer = loopback.Answer("I will look.", tool_calls=(("tool_0", ARGUMENTS),))
    with tempfile.TemporaryDirectory() as folder, loopback.LoopbackModel(lambda request: answer) as server:
        for path, word, name in CASES:
            model = ModelSettings(name=name, api_base=server.url, temperature=None)
            log = Logbook(Path(tempfile.mkdtemp(dir=folder)))
            with Gateway(CallHandler(Agent("any", model), {"main": model}, log, Control()), "sk-any") as gateway:
                figures = measure(path, word, calls, gateway, server.url)
            print(f"{path}, {'translated' if log.usage.translated_calls else 'passed through'}: {figures}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
