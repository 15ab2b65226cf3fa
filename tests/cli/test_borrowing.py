"""Runs that start from a run which itself was replayed, judged again, or made by an agent."""

import json
import shlex
import sys

import pytest
import yaml

from loopback import LoopbackModel, text_of
from polyglot_harness.runs.rundir import load_run
from support import ROOT, answering, asked_about, local, record_of

QUICK = ("--test-command", "python=grep -q 42 answer.py")


@pytest.fixture
def server(cli, tiny_set):
    """It has answered the run `base`."""
    tiny_set("lax", "strict")
    with LoopbackModel(
        lambda request: answering(0 if "Hurry" in text_of(request) else f"42  # {asked_about(request)}")
    ) as server:
        record_of(cli("base", *local(server), *QUICK, "--max-tokens", 77))
        server.requests.clear()
        yield server


def test_an_agents_run_is_neither_replayed_at_full_price_nor_forecast_as_free(cli, tiny_set):
    tiny_set("one")
    agent = shlex.join([sys.executable, "-S", str(ROOT / "tests/solving/agents/stand_in.py")]) + " {prompt_file}"
    with LoopbackModel(lambda request: "Done.") as server:
        prices = ("--input-price", 100, "--output-price", 1000)
        record = record_of(cli("base", "--agent", agent, "--gateway", *local(server), *QUICK, *prices, "-r", 1))
        refused = cli("again", "--replay", "base")
        estimate = yaml.safe_load(cli("change", "--against", "base", "--dry-run").stdout)
    assert (refused.exit_code, "--rejudge" in refused.stderr, len(server.requests)) == (2, True, 1)
    assert estimate["cost"] == record["total_cost"] > 0


def test_a_pass_that_is_lost_after_two_rejudgings_fails_the_gate(cli, server):
    record_of(cli("once", "--rejudge", "base"))
    cli("twice", "--rejudge", "once", "--test-command", "python=grep -q 42$ answer.py || grep -q strict answer.py")
    for baseline in ("base", "once"):
        gate = cli("--diffs", baseline, "twice", "--fail-on-regression", "--json")
        assert (gate.exit_code, json.loads(gate.stdout)[0]["change"]) == (3, -50)


def test_a_rejudged_baseline_lends_the_replies_of_its_source(cli, server):
    record_of(cli("again", "--rejudge", "base"))
    assert "Nothing was bought" in cli("change", "--against", "again").stderr
    assert not server.requests


def test_a_reply_that_was_replayed_to_another_request_is_not_lent(cli, server, tmp_path):
    (tmp_path / "harmful.py").write_text('instructions_addendum = "Hurry up with {file_list}."\n')
    record_of(cli("again", "--replay", "base", "--prompts", "harmful.py"))
    compared = cli("change", "--against", "again", "--prompts", "harmful.py", "--json")
    assert json.loads(compared.stdout)[0]["change"] == -100


def test_a_new_editor_gets_the_baselines_server_and_options(cli, server, benchmark_dir):
    server.respond = lambda request: answering(42)
    cli("change", "--against", "base", "-e", "architect", "--editor-model", "openai/editor")
    editor = load_run(next(benchmark_dir.glob("*--change"))).manifest.settings.editor
    assert (editor.name, editor.api_base, editor.max_tokens) == ("openai/editor", server.url, 77)
