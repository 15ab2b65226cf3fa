"""The real aider against a loopback model. Opt in with POLYGLOT_AIDER, the path of its executable."""

import os
from pathlib import Path

import pytest

from loopback import Answer, LoopbackModel, Refusal, in_turn, text_of
from netns import loopback_only
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.solving.formats import FORMATS
from support import answering, local, record_of

pytestmark = pytest.mark.skipif(not os.environ.get("POLYGLOT_AIDER"), reason="set POLYGLOT_AIDER to aider's path")
AIDER = ("--agent", "aider", "--aider-path", os.environ.get("POLYGLOT_AIDER"))


def block(old, new):
    return f"answer.py\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"


@loopback_only
def test_settings_conversation_and_counts_carry_over(cli, tiny_set, results, tmp_path):
    tiny_set("one")
    (tmp_path / "models.yml").write_text("- name: openai/local\n  extra_params: {top_p: 0.5}\n")
    options = ("-e", "diff", "--read-model-settings", "models.yml", "--max-tokens", 999, "--reasoning-effort", "high")
    replies = in_turn(block("absent", ""), block("    pass", "    return 41"), block("    return 41", "    return 42"))
    with LoopbackModel(replies) as server:
        record = record_of(cli("run", *AIDER, *local(server), *options, "--input-price", 1, "--output-price", 1))
    assert results("run")["one"]["tests_outcomes"] == [False, True]
    assert [server.requests[0][key] for key in ("top_p", "max_tokens", "reasoning_effort")] == [0.5, 999, "high"]
    assert "Exercise one" in text_of(server.requests[-1])
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
    assert record["total_cost"] == round((server.prompt_tokens + server.completion_tokens) / 1e6, 4)
    assert record["num_malformed_responses"] == 1
    assert record["agent_version"].startswith("aider 0.")


@loopback_only
def test_only_the_models_own_failures_are_scored(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn(Refusal(401), Refusal(400), Answer(answering(42), finish="length"))) as server:
        assert (cli("run", *AIDER, *local(server), "--tries", 1).exit_code, results("run")) == (1, {})
        assert cli("run", "--cont").exit_code == 1
        assert "exception" in results("run")["one"]
        assert record_of(cli("run", "--cont"))["failure_reasons"] == {"context_exhausted": 1}


@loopback_only
def test_a_checkout_is_the_code_that_runs(cli, tiny_set, tmp_path, monkeypatch):
    tiny_set("one")
    (tmp_path / "checkout" / "aider").mkdir(parents=True)
    (tmp_path / "checkout" / "aider" / "__init__.py").write_text("raise SystemExit('this is the checkout')")
    monkeypatch.setenv("PATH", f"{Path(AIDER[-1]).parent}:{os.environ['PATH']}")
    outcome = cli("run", *AIDER[:-1], "checkout", "--model", "openai/local")
    assert (outcome.exit_code, "this is the checkout" in outcome.stderr) == (1, True)


def test_real_exercises_in_six_languages(real_set, cli):
    """Preparation may need the network, so it comes first."""
    exercise_set = open_set(str(real_set))
    exercises = [
        exercise_set.read(exercise_id)
        for language in exercise_set.sizes
        for exercise_id in Selector(languages=(language,), count=2).select(exercise_set.folders)
    ]
    selection = ("--exercises-dir", real_set, "-k", ",".join(exercise.id for exercise in exercises))
    assert cli("--prepare", *selection).exit_code == 0
    run_on_loopback(cli, exercises, selection)


@loopback_only
def run_on_loopback(cli, exercises, selection):
    asked = []

    def marks(exercise):
        # Single lines, because aider's history file changes line ends.
        return [max(exercise.instructions().splitlines(), key=len).strip(), *exercise.editable]

    def respond(request):
        text = text_of(request)
        (exercise,) = [one for one in exercises if all(mark in text for mark in marks(one))]
        asked.append(exercise)
        if exercise is exercises[0] and asked.count(exercise) == 1:
            return "I need to see the tests first."
        return FORMATS["whole"].render(exercise.stub(), exercise.reference())

    with LoopbackModel(respond) as server:
        record = record_of(cli("run", *AIDER, *local(server), *selection, "--threads", 2))
    print(record)
    assert (record["pass_num_1"], record["pass_num_2"], len(record["languages"])) == (11, 12, 6)
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
