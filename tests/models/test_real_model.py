"""Opt-in: POLYGLOT_MODEL_URL names an OpenAI-compatible server, such as http://127.0.0.1:8080/v1."""

import os

import pytest

from polyglot_harness.runs.rundir import load_run


@pytest.fixture
def only_own_servers():
    """This test's server is the user's."""


@pytest.mark.skipif(not os.environ.get("POLYGLOT_MODEL_URL"), reason="set POLYGLOT_MODEL_URL to a model server")
def test_a_real_model_runs_the_samples_and_its_replay_agrees(cli, benchmark_dir):
    model = [
        "--model",
        os.environ.get("POLYGLOT_MODEL", "openai/local"),
        "--api-base",
        os.environ["POLYGLOT_MODEL_URL"],
    ]
    recorded = cli("real", "--demo", *model, "--max-tokens", 256, "--request-timeout", 1800)
    print(recorded.stdout)
    assert recorded.exit_code == 0, recorded.stderr
    replayed = cli("again", "--replay", "real")
    assert replayed.exit_code == 0, replayed.stderr

    real, again = (load_run(next(benchmark_dir.glob(f"*--{name}"))) for name in ("real", "again"))
    assert set(real.results) == set(again.results) == set(real.selection)
    for exercise, result in real.results.items():
        assert result.usage.completion_tokens > 0
        assert [attempt.failure for attempt in again.results[exercise].tries] == [a.failure for a in result.tries]
        assert again.results[exercise].tests_outcomes == result.tests_outcomes
        assert again.results[exercise].usage.replay_mismatches == 0
