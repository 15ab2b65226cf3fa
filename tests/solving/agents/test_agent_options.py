"""Options around agents, and the diagnosis of one that never worked."""

import pytest
from agent_rig import SOLVE

from loopback import LoopbackModel, in_turn
from support import local, record_of

MODEL = ("--model", "openai/local")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--agent", "codex"), "--model"),
        (("--agent", "codex", "--model", "reference"), "--model"),
        (("--agent", "true", "--gateway"), "--model"),
        ((*MODEL, "--gateway"), "--gateway goes with"),
        ((*MODEL, "--agent", "aider", "--agent-workspace", "build"), "other than aider"),
        ((*MODEL, "--agent-workspace", "build"), "--agent-workspace goes with"),
        (("--agent", "true", "--agent-workspace", "test"), "Did you mean tests?"),
    ],
)
def test_options_that_cannot_work_are_refused(cli, tiny_set, options, cause):
    tiny_set("one")
    outcome = cli("run", *options)
    assert (outcome.exit_code, len(outcome.stderr.splitlines())) == (2, 1)
    assert cause in outcome.stderr


@pytest.mark.parametrize("change", [("--no-gateway",), ("--agent-workspace", "tests")])
def test_cont_cannot_change_what_an_agent_has(cli, tiny_set, change):
    tiny_set("one")
    record_of(cli("run", "--agent", SOLVE, *MODEL, "--api-base", "http://127.0.0.1:1", "--no-unit-tests"))
    assert "--cont cannot change" in cli("run", "--cont", *change).stderr


def test_options_that_do_not_reach_a_command_draw_a_warning(cli, tiny_set):
    tiny_set("one")
    options = ("--temperature", 0, "--api-base", "http://127.0.0.1:1", "--input-price", 1, "--edit-format", "diff")
    said = cli("run", "--agent", SOLVE, "--no-gateway", *options, "--no-unit-tests").stderr
    assert "do not reach it: --api-base, --temperature." in said
    assert "no effect without --model: --input-price." in said
    assert "no effect: --edit-format." in said
    assert (
        "do not reach"
        not in cli("plain", "--agent", SOLVE, *MODEL, "--api-base", "http://127.0.0.1:1", "--no-unit-tests").stderr
    )


def test_given_prices_apply_to_the_tokens_that_a_command_reports(cli, tiny_set):
    tiny_set("one")
    agent = """echo '{"prompt_tokens": 2000000, "completion_tokens": 500000, "cost": 99}' > $POLYGLOT_USAGE_FILE"""
    prices = ("--input-price", 3, "--output-price", 10)
    record = record_of(cli("run", "--agent", agent, "--no-gateway", *MODEL, *prices, "--no-unit-tests"))
    assert (record["total_cost"], record["price_known"]) == (11, True)


def test_a_command_is_told_the_task_again_in_a_later_try(cli, tiny_set):
    tiny_set("one")
    agent = f"if grep -q 'Exercise one' {{prompt_file}} && grep -q 'None == 42' {{prompt_file}}; then {SOLVE}; fi"
    record = record_of(cli("run", "--agent", agent))
    assert (record["pass_num_1"], record["pass_num_2"]) == (0, 1)


def test_five_exercises_with_no_change_stop_the_run_and_cont_goes_on(cli, tiny_set, results):
    tiny_set(*"abcdefghijkl")
    agent = r"printf '\033[31mThe sandbox\ncould not start.'"
    outcome = cli("run", "--agent", agent, "--no-unit-tests", "--test-slots", 1)
    assert outcome.exit_code == 1
    assert "The first 5 exercises all ended with no file changed" in outcome.stderr
    assert 'last output was "The sandbox could not start."' in outcome.stderr
    assert len(results()) < 12
    assert "12 of 12 exercises ended with no file changed" in str(record_of(cli("run", "--cont"))["caveats"])


def test_five_exercises_with_no_call_stop_the_run(cli, tiny_set, results):
    tiny_set(*"abcdefghijkl")
    with LoopbackModel(in_turn("unused")) as server:
        outcome = cli("run", "--agent", "echo Please log in.", *local(server), "--no-unit-tests")
    assert "The first 5 exercises all ended with no call" in outcome.stderr
    assert 'last output was "Please log in."' in outcome.stderr
    assert 5 <= len(results()) < 12
    assert all("exception" in result for result in results().values())


def test_one_change_among_the_first_five_lets_the_run_go_on(cli, tiny_set, results):
    tiny_set(*"abcdefgh")
    agent = f"if grep -q 'Exercise [abcd]:' {{prompt_file}}; then {SOLVE}; fi"
    assert record_of(cli("run", "--agent", agent, "--no-unit-tests"))["test_cases"] == 8
