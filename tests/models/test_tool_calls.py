"""Tool calls, through litellm, saved calls and replay."""

import json

import pytest
from model_rig import ANTHROPIC, OLLAMA, OPENAI, RESPONSES, ROUTES, Invocation, configured

from loopback import Answer, LoopbackModel, Raw, in_turn, text_of
from polyglot_harness.models.store import read_attempts
from polyglot_harness.records import Message
from polyglot_harness.runs.rundir import CALLS

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Read a file.", "parameters": SCHEMA}}]
CALLING = Answer("Looking.", "Which file?", tool_calls=(("read", {"path": "a.py"}), ("read", {"path": "b.py"})))


def converse(ask, tools=TOOLS, turns=2):
    messages, replies = [Message("user", "Hello")], []
    for _ in range(turns):
        replies.append(reply := ask.model(messages, tools=tools, tool_choice="auto"))
        messages.append(Message("assistant", reply.text, reply.tool_calls))
        messages += [Message("tool", f"contents {call.id}", tool_call_id=call.id) for call in reply.tool_calls]
    return replies


@pytest.mark.parametrize("name", ROUTES)
def test_tool_calls_go_both_ways_and_are_continued_and_replayed(tmp_path, name):
    with LoopbackModel(in_turn(CALLING, "Done.")) as server:
        model = configured(name, api_base=server.url)
        converse(Invocation(tmp_path / "run", model).open(), turns=1)
        ask = Invocation(tmp_path / "run", model).open()
        first, second = converse(ask)
        replay = Invocation(tmp_path / "again", model, tmp_path / "run").open()
        assert converse(replay) == [first, second]
    assert [(call.name, json.loads(call.arguments)) for call in first.tool_calls] == list(CALLING.tool_calls)
    assert (first.text, first.reasoning, second.text) == ("Looking.", "Which file?", "Done.")
    assert (len(server.requests), replay.log.usage.replay_mismatches) == (2, 0)
    assert "Read a file." in json.dumps(server.requests[0]["tools"])
    assert ask.log.details["parameters"]["tools"] == ["read"]
    assert all(f"contents {call.id}" in text_of(server.requests[1]) for call in first.tool_calls)
    sent_back = {ANTHROPIC: '"signed"', RESPONSES: '"signed"', OPENAI: "Which file?", OLLAMA: "Which file?"}[name]
    assert sent_back in json.dumps(server.requests[1])


def test_other_tools_make_another_request(tmp_path):
    other = [{"type": "function", "function": TOOLS[0]["function"] | {"description": "Read."}}]
    with LoopbackModel(in_turn("first", "second")) as server:
        run = Invocation(tmp_path / "run", configured(OPENAI, api_base=server.url))
        assert [converse(run.open(), tools, 1)[0].text for tools in (TOOLS, other)] == ["first", "second"]
    replay = Invocation(tmp_path / "again", run.model, tmp_path / "run").open()
    converse(replay, turns=1)
    assert replay.notes() == ["Replay: call 1 to the main model differs in its tools, tool calls or parameters."]


def test_the_users_settings_win_over_a_callers_and_what_cannot_be_sent_is_left_out(tmp_path):
    with LoopbackModel(in_turn("Hi")) as server:
        ask = Invocation(tmp_path, configured(ANTHROPIC, api_base=server.url, max_tokens=77)).open()
        ask.model([Message("user", "Hello")], max_completion_tokens=5, stop=["END"], logit_bias={"1": 1})
    assert (server.requests[0]["max_tokens"], server.requests[0]["stop_sequences"]) == (77, ["END"])


def test_arguments_that_are_no_json_reach_the_caller_and_are_not_sent_back(tmp_path):
    with LoopbackModel(in_turn(Answer(tool_calls=(("read", '{"path": '),)), "Done.")) as server:
        first, _ = converse(Invocation(tmp_path, configured(OPENAI, api_base=server.url)).open())
    assert first.tool_calls[0].arguments == '{"path": '
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_long_conversation_is_saved_once(tmp_path):
    text = " ".join(map(str, range(3000)))
    with LoopbackModel(in_turn(Answer(text, tool_calls=(("read", {}),), chunk_size=5000))) as server:
        ask = Invocation(tmp_path, configured(OPENAI, api_base=server.url)).open()
        converse(ask, turns=10)
    assert (ask.log.folder / CALLS).read_text().count(text) < 20
    (calls,) = read_attempts(ask.log.folder, "main")
    assert [m.content for m in calls[-1].messages] == [m["content"] for m in server.requests[-1]["messages"]]


A, B = '{"path": "a.py"}', '{"path": "b.py"}'


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "x", "read", A), (0, "y", "read", B)],
        [(0, "", "read", A), (0, "", "read", B)],
        [(0, "x", "read", A[:5]), (0, None, None, A[5:]), (0, "y", "read", ""), (0, None, None, B)],
        [(0, "x", "read", A[:5]), (1, "y", "read", B[:5]), (0, "x", "read", A[5:]), (1, None, "read", B[5:])],
        [(0, "x", "read", ""), (0, "x2", None, A), (1, "y", "read", ""), (1, "y2", None, B)],
        [(0, "x", "read", ""), (0, None, "read", A), (1, "y", "read", ""), (1, "", "read", B)],
    ],
    ids=["one index", "no ids", "one index in pieces", "interleaved", "an id for each piece", "the name again"],
)
def test_streamed_calls_stay_apart_however_they_are_numbered(tmp_path, pieces):
    calls = [{"index": at, "id": id_, "function": {"name": name, "arguments": text}} for at, id_, name, text in pieces]
    choices = [*({"delta": {"tool_calls": [call]}} for call in calls), {"delta": {}, "finish_reason": "tool_calls"}]
    body = "".join(f"data: {json.dumps({'id': '1', 'choices': [{'index': 0, **each}]})}\n\n" for each in choices)
    with LoopbackModel(in_turn(Raw(body, content_type="text/event-stream"))) as server:
        (reply,) = converse(Invocation(tmp_path, configured(OPENAI, api_base=server.url)).open(), turns=1)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("read", A), ("read", B)]
    assert len({call.id for call in reply.tool_calls} - {""}) == 2


@pytest.mark.parametrize(
    ("text", "tools", "count"),
    [
        ("<tool_call>\n<function=read>\n<parameter=path>a.py</parameter>", TOOLS, 1),
        (f'```json\n{{\n  "name": "read",\n  "arguments": {A}\n}}\n```', TOOLS, 1),
        (f"[TOOL_CALLS]read[ARGS]{A}", TOOLS, 1),
        ('I used the read tool. The file holds {"name": "Ann", "age": 3}.', TOOLS, 0),
        ("<tool_call>an agent's own syntax</tool_call>", None, 0),
    ],
)
def test_a_call_that_the_server_left_in_the_text_is_a_symptom(tmp_path, text, tools, count):
    with LoopbackModel(in_turn(text)) as server:
        ask = Invocation(tmp_path, configured(OPENAI, api_base=server.url)).open()
        converse(ask, tools, turns=1)
    assert ask.log.details["symptoms"].get("call_in_text", 0) == count
