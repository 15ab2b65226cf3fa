"""Whole runs of a stand-in agent behind the gateway."""

import json
import shlex
import sys
import time

import pytest
from agent_rig import GATEWAY, SOLVE, STAND_IN, need_sandbox, running, shell, shop, tool_results

from loopback import Answer, LoopbackModel, Refusal, in_turn, text_of
from polyglot_harness.models import model as live
from polyglot_harness.runs.logbook import Kind, read_events
from support import local, record_of

PRICES = ("--input-price", 1e6, "--output-price", 0)  # a dollar for each prompt token
KEY = "sk-the-real-key-0123456789"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "FIRST_WAIT", 0.05)


def events(benchmark_dir):
    (path,) = benchmark_dir.rglob(".aider.events.jsonl")
    return read_events(path.parent)


def test_an_agent_is_metered_exactly_and_one_thread_is_enough(cli, tiny_set):
    tiny_set("one", "two", "three")
    with LoopbackModel(running("ls", SOLVE)) as server:
        record = record_of(cli("run", *GATEWAY, *local(server), *PRICES, "--threads", 1, "--max-tokens", 77))
    assert (record["pass_num_1"], record["agent_calls"], record["tool_calls"]) == (3, 9, 6)
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
    assert record["total_cost"] == server.prompt_tokens
    assert (record["gateway"], record["agent_workspace"], record["edit_format"]) == (True, "build", None)
    assert {(request["model"], request["max_tokens"]) for request in server.requests} == {("local", 77)}
    # One agent at a time, so that a stop leaves no more exercises half done than there are threads.
    assert [len(tool_results(request)) for request in server.requests] == [0, 1, 2] * 3


def test_the_history_shows_calls_and_tool_use_once_each(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    with LoopbackModel(running("echo first", SOLVE, reasoning="Hm.")) as server:
        record_of(cli("run", *GATEWAY, *local(server)))
    shown = events(benchmark_dir)
    step = [Kind.REASONING, Kind.TOOL_CALL, Kind.TOOL_RESULT]
    kinds = [Kind.MESSAGE, *step, *step, Kind.REASONING, Kind.REPLY, Kind.AGENT, Kind.EDIT, Kind.TESTS]
    assert [event.kind for event in shown] == kinds
    assert [event.text for event in shown[2:4]] == ['shell {"command": "echo first"}', "first"]


def test_an_agent_holds_no_real_key(cli, tiny_set, monkeypatch):
    tiny_set("one")
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    with LoopbackModel(running("env", SOLVE)) as server:
        record_of(cli("run", *GATEWAY, *local(server)))
    environment = tool_results(server.requests[-1])[0]
    assert "OPENAI_API_KEY=sk-gateway-" in environment
    assert KEY not in environment
    assert server.url not in environment
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock", "none"])
def test_no_other_listener_can_be_reached_or_the_record_says_so(cli, tiny_set, monkeypatch, kind):
    tiny_set("one")
    monkeypatch.setenv("POLYGLOT_SANDBOX", kind)
    with LoopbackModel(in_turn("unused")) as other:
        port = other.url.rpartition(":")[2]
        connect = f"import socket; socket.create_connection(('127.0.0.1', {port}), 30); print('connected')"
        with LoopbackModel(running(shlex.join([sys.executable, "-Sc", connect]), SOLVE)) as server:
            outcome = cli("run", *GATEWAY, *local(server))
    if f"{kind} does not work here" in outcome.stderr:
        pytest.skip(f"{kind} does not work here")
    caveats, said = " ".join(record_of(outcome)["caveats"]), tool_results(server.requests[-1])[0]
    assert ("could reach more than the gateway" in caveats) == (kind != "bubblewrap")
    if kind == "none" or "cannot limit TCP" in caveats:
        assert said == "connected"
    else:
        assert said.endswith(("Connection refused", "Permission denied"))


def test_a_budget_stops_an_agent_midway_and_what_it_paid_for_is_used_again(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(running("true", "true", "true", SOLVE, prompt_tokens=1)) as server:
        # The loop stands for an agent that would retry for ever.
        stubborn = f"until {STAND_IN}; do sleep 0.1; done"
        outcome = cli("run", "--agent", stubborn, *local(server), *PRICES, "--max-cost", 2)
        assert (outcome.exit_code, results(), len(server.requests)) == (1, {}, 2)
        assert "--max-cost" in outcome.stderr
        record = record_of(cli("run", "--cont", "--max-cost", 9))
    assert (record["pass_num_1"], record["total_cost"], record["discarded_cost"]) == (1, 5, 0)
    assert len(server.requests) == 5


def test_a_bad_key_stops_the_run_and_is_not_scored(cli, tiny_set, results):
    tiny_set("one", "two")
    with LoopbackModel(in_turn(Refusal(401, "Incorrect API key"))) as server:
        outcome = cli("run", "--agent", f"{STAND_IN}; true", *local(server))
    assert (outcome.exit_code, results(), len(server.requests)) == (1, {}, 1)
    assert "the key is refused" in outcome.stderr


def test_an_outage_is_waited_out_on_the_harnesss_time(cli, tiny_set):
    tiny_set("one")
    down = Refusal(503, headers={"Retry-After": "7"})
    with LoopbackModel(in_turn(down, shell(SOLVE), "Done.")) as server:
        record = record_of(cli("run", *GATEWAY, *local(server), "--agent-timeout", 6, "--tries", 1))
    assert (record["pass_num_1"], record["provider_errors"], record["agent_calls"]) == (1, 1, 2)


def test_an_outage_that_lasts_is_not_scored(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn(shell("echo wrong > answer.py"), Refusal(503))) as server:
        outcome = cli("run", "--agent", f"{STAND_IN}; true", *local(server), "--outage-limit", 1)
    assert (outcome.exit_code, results()) == (1, {})
    assert "--outage-limit" in outcome.stderr


def test_an_agent_that_gives_up_in_an_outage_is_not_scored_and_its_last_call_is_counted(cli, tiny_set, results):
    tiny_set("one")
    down = Refusal(503, headers={"Retry-After": "3"})
    with LoopbackModel(in_turn(down, "Too late.")) as server:
        impatient = f"echo wrong > answer.py; {STAND_IN} 0.5; true"
        outcome = cli("run", "--agent", impatient, *local(server), "--tries", 1)
    assert "errored: The agent gave up" in outcome.stderr
    # The run does the exercise once more, with the reply that came too late.
    assert (results()["one"]["prompt_tokens"], len(server.requests)) == (server.prompt_tokens, 2)


def test_an_agent_that_loops_runs_out_of_time(cli, tiny_set, results):
    tiny_set("one")

    def slowly(request):
        time.sleep(1)
        return shell("true")

    with LoopbackModel(slowly) as server:
        record_of(cli("run", *GATEWAY, *local(server), "--agent-timeout", 4, "--tries", 1))
    assert results()["one"]["tries"][0]["failure"] == "timed_out"
    assert len(server.requests) <= 6


def test_an_overflow_is_the_models_failure(cli, tiny_set, results):
    tiny_set("one")
    full = Refusal(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded")
    with LoopbackModel(in_turn(shell("true"), full)) as server:
        record = record_of(cli("run", *GATEWAY, *local(server), "--tries", 1))
    assert (record["failure_reasons"], record["exhausted_context_windows"]) == ({"context_exhausted": 1}, 1)


def test_an_agent_that_makes_no_call_is_not_scored(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn("unused")) as server:
        assert cli("run", "--agent", "echo Please log in.", *local(server)).exit_code == 1
    assert results()["one"]["exception"].startswith("The agent made no call to the model, and no edit: Please log in.")
    assert "--no-gateway" in results()["one"]["exception"]


def test_a_later_try_holds_the_task_and_the_test_output(cli, tiny_set):
    tiny_set("one")
    with LoopbackModel(in_turn("No.", shell(SOLVE), "Done.")) as server:
        record = record_of(cli("run", *GATEWAY, *local(server)))
    assert (record["pass_num_1"], record["pass_num_2"]) == (0, 1)
    assert text_of(server.requests[1]).startswith(text_of(server.requests[0]))
    assert "None == 42" in text_of(server.requests[1])


def test_a_command_with_no_model_gets_neither_keys_nor_network(cli, tiny_set, results, monkeypatch):
    need_sandbox()
    tiny_set("one")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with LoopbackModel(in_turn("unused")) as other:
        connect = f"import socket; socket.create_connection(('127.0.0.1', {other.url.rpartition(':')[2]}), 30)"
        agent = f'test -n "$OPENAI_API_KEY" || {shlex.join([sys.executable, "-Sc", connect])} && {SOLVE}'
        assert cli("sealed", "--agent", agent).exit_code == 1
        assert "--no-gateway" in results()["one"]["exception"]
        assert record_of(cli("open", "--agent", agent, "--no-gateway"))["pass_num_1"] == 1


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_nothing_of_ours_varies_between_runs(cli, tiny_set, monkeypatch, kind):
    tiny_set("one")
    monkeypatch.setenv("POLYGLOT_SANDBOX", kind)
    with LoopbackModel(running("pwd; env; id; hostname; ls -l . ~; cat /proc/$PPID/cmdline", SOLVE)) as server:
        outcome = cli("first", *GATEWAY, *local(server))
        if f"{kind} does not work here" in outcome.stderr:
            pytest.skip(f"{kind} does not work here")
        record_of(cli("second", *GATEWAY, *local(server)))
        assert cli("third", "--against", "first").exit_code == 0
    assert len(server.requests) == 6
    assert tool_results(server.requests[2]) == tool_results(server.requests[5])


def test_an_agent_samples_as_it_likes_unless_a_temperature_is_given(cli, tiny_set):
    tiny_set("one")
    with LoopbackModel(running(SOLVE)) as server:
        record_of(cli("own", *GATEWAY, *local(server)))
        record_of(cli("given", *GATEWAY, *local(server), "--temperature", 0))
        record_of(cli("given", "--cont"))
    assert [request.get("temperature") for request in server.requests] == [None, None, 0, 0]


def test_a_run_of_format_2_goes_on_under_its_own_rules(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    with LoopbackModel(running("true", SOLVE, prompt_tokens=1)) as server:
        cli("run", *GATEWAY, *local(server), *PRICES, "--max-cost", 1, "--temperature", 0)
        (path,) = benchmark_dir.glob("*/manifest.json")
        manifest = json.loads(path.read_text())
        solver = manifest["settings"].pop("solver")
        manifest["settings"] |= {name: solver[name] for name in ("agent", "model", "gateway")}
        path.write_text(json.dumps(manifest | {"format_version": 2}))
        record = record_of(cli("run", "--cont", "--max-cost", 9))
    assert (record["pass_num_1"], record["agent_workspace"]) == (1, "files")
    assert server.requests[-1]["stream"]  # which only a translated call would ask for


@pytest.mark.parametrize(
    ("ending", "options", "errored"),
    [
        ("echo 'Segmentation fault'", (), False),
        ("echo 'API Error: 429 rate_limit_error'", ("--no-gateway",), True),
        (f"head -c 34000000 /dev/zero | tr '\\0' x > ~/big; {STAND_IN.replace('{prompt_file}', '~/big')}", (), True),
    ],
    ids=["own", "429", "413"],
)
def test_a_crash_after_an_edit_is_errored_or_counted(cli, tiny_set, results, ending, options, errored):
    tiny_set("one")
    with LoopbackModel(in_turn("unused")) as server:
        cli("run", "--agent", f"echo wrong > answer.py; {ending}; exit 1", *local(server), *options, "--tries", 1)
    assert ("exception" in results()["one"], results()["one"]["agent_crashes"]) == (errored, int(not errored))


def test_an_edit_that_is_not_allowed_is_named_in_the_history_and_the_next_prompt(cli, tiny_set, results, benchmark_dir):
    tiny_set("one")
    with LoopbackModel(in_turn(shell("echo 'X = 42' > helper.py"), "Done.", shell(SOLVE), "Done.")) as server:
        record_of(cli("run", *GATEWAY, *local(server)))
    assert results()["one"]["details"]["not_allowed"] == ["helper.py"]
    assert [event for event in events(benchmark_dir) if event.kind is Kind.NOTE and "helper.py" in event.text]
    assert text_of(server.requests[2]).endswith("helper.py")


def test_tools_and_runs_of_the_tests_are_counted(cli, tiny_set, results):
    tiny_set("one")
    commands = ("echo 'import pytest' > /dev/null", "cd . && python -m pytest -q", "go test ./...", SOLVE)
    with LoopbackModel(running(*commands)) as server:
        record_of(cli("run", *GATEWAY, *local(server)))
    assert (results()["one"]["agent_test_runs"], results()["one"]["details"]["tools"]) == (2, {"shell": 4})


def test_calls_made_at_once_take_their_wall_time(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn(Answer("Done.", seconds=0.3))) as server:
        agent = f"for n in 1 2 3 4 5 6; do {STAND_IN} & done; wait; {SOLVE}"
        record_of(cli("run", "--agent", agent, *local(server), "--threads", 1))
    assert results()["one"]["duration"] >= 6 * 0.3


def test_an_agent_that_gives_up_after_answered_calls_is_judged(cli, tiny_set):
    tiny_set("one")
    with LoopbackModel(in_turn("I give up.")) as server:
        record = record_of(cli("run", "--agent", f"{STAND_IN}; exit 1", *local(server)))
    assert (record["test_cases"], record["pass_num_2"], record["agent_crashes"]) == (1, 0, 2)


def test_a_file_deleted_in_an_earlier_try_is_no_edit_in_a_later_one(cli, tmp_path, results):
    with LoopbackModel(in_turn("unused")) as server:
        cli("run", "--agent", "rm shop/price.py", *local(server), *shop(tmp_path))
    assert "no call to the model, and no edit" in results()["fix"]["exception"]


@pytest.mark.parametrize("agent", ["echo '429 rate limit'", "echo 'Error: 529'; sleep 60"])
def test_an_open_agent_that_shows_an_outage_is_not_scored(cli, tiny_set, results, agent):
    tiny_set("one")
    cli("run", "--agent", agent, "--no-gateway", "--agent-timeout", 2)
    assert "provider's fault" in results()["one"]["exception"]


def test_no_secret_that_an_open_agent_writes_is_saved(cli, tiny_set, benchmark_dir, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "a-secret-of-azures-0123")
    record_of(cli("run", "--agent", 'echo "# $AZURE_CLIENT_SECRET" > answer.py', "--no-gateway", "--no-unit-tests"))
    assert "a-secret-of" not in "".join(path.read_text() for path in benchmark_dir.rglob("*") if path.is_file())


def test_a_single_run_and_a_first_repeat_see_the_same(cli, tiny_set):
    tiny_set("one")
    with LoopbackModel(running("env", SOLVE)) as server:
        cli("single", *GATEWAY, *local(server))
        cli("twice", "--against", "single", "--repeat", 2)
    assert len(server.requests) in (6, 9)  # the second repeat, on one side or on both
    assert [tool_results(request) for request in server.requests].count(tool_results(server.requests[1])) == 1


def test_a_limit_that_leaves_the_prompt_no_room_stops_the_run(cli, tiny_set, results):
    tiny_set("one")
    full = Refusal(400, "This model's maximum context length is 8192 tokens. You requested 8192 in the completion.")
    with LoopbackModel(in_turn(full)) as server:
        outcome = cli("run", *GATEWAY, *local(server), "--max-tokens", 8192)
    assert (outcome.exit_code, results(), "--max-tokens leaves the prompt no room" in outcome.stderr) == (1, {}, True)
