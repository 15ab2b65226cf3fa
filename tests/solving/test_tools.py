"""The edit format in which edits are function calls."""

import json
from dataclasses import replace

import pytest
from chat_rig import LEAP, Script, draft_of, make_job
from hypothesis import given
from hypothesis import strategies as st

from loopback import Answer, LoopbackModel, Refusal, in_turn, text_of
from polyglot_harness.records import Failure, Reply, ToolCall
from polyglot_harness.solving.chat import MAX_SINGLE_CALLS, ChatSolver
from polyglot_harness.solving.formats import FORMATS, tools
from polyglot_harness.solving.formats.draft import MAX_EDITS, Mistake
from support import local, make_set, record_of

STUB = {"a.py": "x = 1\ny = 1\n"}
TWO_FILES = replace(LEAP, editable=("a.py", "b.py"))


def call(name, **arguments):
    return ToolCall("id", name, json.dumps(arguments))


def write(content, path="a.py"):
    return call("write_file", path=path, content=content)


def swap(old, new, path="a.py"):
    return call("replace_string", path=path, old_string=old, new_string=new)


def calling(*calls):
    return Reply("", tool_calls=calls)


def apply(*calls, text="", files=STUB):
    draft = draft_of(files)
    FORMATS["tools"].apply(text, draft, calls)
    return draft


def test_calls_are_applied_in_order_and_good_ones_are_kept():
    draft = draft_of(STUB)
    calls = [write("x = 2\r\ny = 2", "/project/a.py"), swap("z", ""), swap("2\r\ny", "3\nz")]
    assert FORMATS["tools"].apply("", draft, calls) == [True, False, True]
    assert draft.files == {"a.py": "x = 3\nz = 2\n"}


def test_an_empty_string_fills_only_an_empty_file():
    assert apply(swap("", "x"), files={"a.py": ""}).files == {"a.py": "x\n"}
    assert apply(swap("", "x")).files == STUB


@pytest.mark.parametrize(
    ("calls", "text", "mistake"),
    [
        ([call("read_file", path="a.py")], "", Mistake.UNKNOWN_TOOL),
        ([ToolCall("id", "write_file", '{"path": "a.py", "content": "x')], "", Mistake.BAD_ARGUMENTS),
        ([call("write_file", path="a.py")], "", Mistake.BAD_ARGUMENTS),
        ([write(["x = 2"])], "", Mistake.BAD_ARGUMENTS),
        ([write("", "conftest.py")], "", Mistake.NOT_EDITABLE),
        ([write("", "../a.py")], "", Mistake.NOT_EDITABLE),
        ([swap("x = 2", "")], "", Mistake.NO_MATCH),
        ([swap("= 1", "= 2")], "", Mistake.NOT_UNIQUE),
        ([write("x")] * (MAX_EDITS + 1), "", Mistake.TOO_LONG),
        ([], "a.py\n```\nx = 2\n```", Mistake.WRONG_FORMAT),
        ([], '<tool_call>{"name": "write_file", "arguments": {"path": "a.py"}}</tool_call>', Mistake.WRONG_FORMAT),
    ],
)
def test_a_bad_call_is_malformed_and_has_a_follow_up(tmp_path, calls, text, mistake):
    outcome = apply(*calls, text=text)
    assert (outcome.files, [problem.mistake for problem in outcome.problems]) == (STUB, [mistake])
    job = make_job(tmp_path, "tools", replace(LEAP, editable=("a.py",)))
    model = Script(Reply(text, tool_calls=tuple(calls)), calling(write("x = 2\n")))
    assert ChatSolver(job, model).solve("task", STUB).files == {"a.py": "x = 2\n"}
    assert job.log.usage.num_malformed_responses == 1
    assert "Your reply changed nothing" in model.requests[1][-1].content
    asked = [each for message in model.requests[1] for each in message.tool_calls]
    assert len(asked) == sum(message.role == "tool" for message in model.requests[1])


@given(st.text().map(lambda text: text.replace("\r", "") + "\n"))
def test_a_rendered_call_parses_back(text):
    assert apply(*tools.render(STUB, {"a.py": text})).files == {"a.py": text}


@given(st.sampled_from(["write_file", "replace_string", ""]), st.text('{}[]":,\\a.pyth \ud800', max_size=30))
def test_any_arguments_are_described_and_refused_or_applied(name, arguments):
    odd = ToolCall("id", name, arguments)
    assert tools.describe(odd).startswith(name)
    assert FORMATS["tools"].apply("", draft_of(STUB), [odd]) == [False]


def test_a_model_that_makes_one_call_at_a_time_can_finish_before_lint_and_tests(tmp_path):
    job = make_job(tmp_path, "tools", TWO_FILES)
    steps = calling(swap("x = 1", "x = z")), calling(swap("x = z", "z = 0\nx = z")), "Done:\n\na.py\n```\nz = 0\n```"
    turn = ChatSolver(job, Script(*steps)).solve("task", STUB | {"b.py": ""})
    assert (turn.files["a.py"], turn.failure) == ("z = 0\nx = z\ny = 1\n", None)
    assert (job.log.usage.num_malformed_responses, job.log.usage.num_user_asks) == (0, 0)


@pytest.mark.parametrize(
    ("replies", "requests"),
    [
        ([calling(write("a = 1"), write("b = 1", "b.py"))], 1),
        ([calling(write("a = 1")), calling(write("b = 1", "b.py"))], 2),
        ([calling(write("a = 1"))] * 3, 2),
        ([calling(write(f"a = {number}")) for number in range(99)], MAX_SINGLE_CALLS),
    ],
)
def test_no_request_is_spent_on_a_model_that_has_finished_or_never_will(tmp_path, replies, requests):
    model = Script(*replies)
    ChatSolver(make_job(tmp_path, "tools", TWO_FILES), model).solve("task", STUB | {"b.py": ""})
    assert len(model.requests) == requests


def test_the_calls_of_a_cut_reply_are_neither_applied_nor_sent_back(tmp_path):
    model = Script(replace(calling(write("x = 2")), exhausted=True), "No.")
    solver = ChatSolver(make_job(tmp_path, "tools", TWO_FILES), model)
    turn = solver.solve("task", STUB)
    assert (turn.files, turn.failure) == (STUB, Failure.CONTEXT_EXHAUSTED)
    solver.solve("again", STUB)
    assert not any(message.tool_calls for message in model.requests[1])


def test_a_run_continues_replays_and_keeps_a_history(cli, benchmark_dir):
    make_set(benchmark_dir / "polyglot-benchmark", ["one"])

    def answer(value):
        arguments = {"path": "answer.py", "content": f"def answer():\n    return {value}\n"}
        return Answer(tool_calls=(("write_file", arguments),))

    with LoopbackModel(in_turn(Answer(tool_calls=(("ls", "{"),)), answer(41), Refusal(401), answer(42))) as server:
        assert cli("run", *local(server), "-e", "tools").exit_code == 1
        record = record_of(cli("run", "--cont"))
    assert (record["pass_num_1"], record["pass_num_2"], record["num_malformed_responses"]) == (0, 1, 1)
    assert len(server.requests) == 4
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["write_file", "replace_string"]
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["system", *["user", "assistant", "tool", "assistant"] * 2, "user"]
    history = next((benchmark_dir / record["dirname"]).rglob(".aider.chat.history.md")).read_text()
    assert "write_file\npath: answer.py\ncontent:\ndef answer():\n    return 42\n" in history
    assert history.count("## Tool call") == history.count("## Tool result") == 3
    again = record_of(cli("again", "--replay", "run"))
    assert (again["pass_num_2"], again.get("replay_mismatches", 0)) == (1, 0)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "openai/responses/local", "ollama_chat/local"])
def test_other_protocols_carry_the_calls_and_nothing_is_taken_for_a_fault(cli, benchmark_dir, monkeypatch, model):
    make_set(benchmark_dir / "polyglot-benchmark", "abcdef")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-for-the-loopback-model")

    def respond(request):
        if "Your call was applied" in text_of(request):
            return "Done."
        arguments = {"path": "answer.py", "old_string": "pass", "new_string": "return 42"}
        return Answer(tool_calls=(("replace_string", arguments),))

    with LoopbackModel(respond) as server:
        record = record_of(cli("run", "--model", model, "--api-base", server.url, "-e", "tools"))
    assert (record["pass_num_1"], len(server.requests), record["provider_errors"]) == (6, 12, 0)
    assert [caveat for caveat in record.get("caveats", ()) if "price" not in caveat] == []
