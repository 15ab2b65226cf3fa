"""aider as the solver, against a loopback model.

Opt in with POLYGLOT_AIDER, the path of its executable. To compare with aider's harness, also set
POLYGLOT_AIDER_CHECKOUT to a checkout, and install that harness's requirements in the executable's environment.
"""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from loopback import Answer, LoopbackModel, Refusal, in_turn, text_of
from netns import loopback_only
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Aider
from polyglot_harness.solving.agents.aider import find_aider
from polyglot_harness.solving.formats import FORMATS
from support import answering, local, record_of

PROGRAM, CHECKOUT = os.environ.get("POLYGLOT_AIDER"), os.environ.get("POLYGLOT_AIDER_CHECKOUT")
needs_aider = pytest.mark.skipif(not PROGRAM, reason="set POLYGLOT_AIDER to aider's path")
needs_checkout = pytest.mark.skipif(not (PROGRAM and CHECKOUT), reason="set POLYGLOT_AIDER and POLYGLOT_AIDER_CHECKOUT")
AIDER = ("--agent", "aider", "--aider-path", PROGRAM)
LEADERBOARD = ("--agent", "aider", "--aider-path", CHECKOUT, "--leaderboard")


def block(old, new):
    return f"answer.py\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"


@needs_aider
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
    said = [(message["role"], message["content"]) for message in server.requests[-1]["messages"]]
    assert ("assistant", block("absent", "").strip()) in said
    assert [role for role, text in said if "Exercise one" in text or "failed to match" in text] == ["user", "user"]
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
    assert record["total_cost"] == round((server.prompt_tokens + server.completion_tokens) / 1e6, 4)
    assert record["num_malformed_responses"] == 1
    assert record["agent_version"].startswith("aider 0.")


@needs_aider
@loopback_only
def test_only_the_models_own_failures_are_scored(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn(Refusal(401), Refusal(400), Answer(answering(42), finish="length"))) as server:
        assert (cli("run", *AIDER, *local(server), "--tries", 1).exit_code, results("run")) == (1, {})
        assert cli("run", "--cont").exit_code == 1
        assert "exception" in results("run")["one"]
        record = record_of(cli("run", "--cont"))
    assert record["failure_reasons"] == {"context_exhausted": 1}
    assert record["completion_tokens"] == server.completion_tokens > 0


@pytest.fixture
def broken_checkout(tmp_path):
    files = {
        "aider/__init__.py": "raise SystemExit('this is the checkout')",
        ".venv/bin/aider": f"#!{sys.executable}\n",
    }
    write_files(tmp_path / "checkout", files)
    (tmp_path / "checkout/.venv/bin/aider").chmod(0o755)
    return ("--agent", "aider", "--aider-path", "checkout", "--model", "hosted_vllm/local")


def test_a_checkout_is_the_code_that_runs(cli, tiny_set, results, broken_checkout):
    tiny_set("one")
    outcome = cli("run", *broken_checkout)
    assert (outcome.exit_code, results("run")) == (1, {})
    assert "aider cannot start: this is the checkout" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--leaderboard",), "benchmark/prompts.py"),
        (("--leaderboard", "--prompts", "mine.py"), "cannot go with --prompts"),
        (("-e", "tools"), "aider has no edit format tools"),
    ],
)
def test_what_aider_cannot_do_is_refused(cli, tiny_set, broken_checkout, options, message):
    tiny_set("one")
    Path("mine.py").write_text("test_failures = 'Again.'")
    outcome = cli("run", *broken_checkout, *options)
    assert (outcome.exit_code, message in outcome.stderr) == (2, True)


@needs_aider
@loopback_only
def test_no_finished_call_is_bought_again_and_aider_holds_no_key(cli, tiny_set, monkeypatch, tmp_path):
    tiny_set("one")
    key, commands, run = "sk-the-real-key-0123456789", [], Sandbox.run

    def watch(sandbox, command, control):
        home = "".join(path.read_text() for path in command.scratch.rglob("job.json"))
        commands.append(f"{command} {home}" if "driver.py" in str(command.argv) else "")
        return run(sandbox, command, control)

    monkeypatch.setattr(Sandbox, "run", watch)
    monkeypatch.setenv("OPENAI_API_KEY", key)
    (tmp_path / "models.yml").write_text(f"- name: openai/local\n  extra_params: {{api_key: {key}}}\n")
    options = ("--read-model-settings", "models.yml", "--input-price", 1e6, "--output-price", 0)
    with LoopbackModel(in_turn(*(Answer(answering(value), prompt_tokens=1) for value in (41, 42)))) as server:
        assert cli("run", *AIDER, *local(server), *options, "--max-cost", 1).exit_code == 1
        assert record_of(cli("run", "--cont", "--max-cost", 9))["pass_num_2"] == 1
        assert cli("again", "--against", "run").exit_code == 0
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer {key}"] * 2
    assert [text for text in commands if "sk-gateway-" in text]
    assert not [text for text in commands if key in text or "network=True" in text]


@needs_aider
@pytest.mark.parametrize("options", [("-m", "ollama_chat/local"), ("-m", "openai/local", "--no-gateway")])
@loopback_only
def test_aider_also_works_through_translation_and_without_the_gateway(cli, tiny_set, options):
    tiny_set("one")
    with LoopbackModel(in_turn(answering(42))) as server:
        record = record_of(cli("run", *AIDER, *options, "--api-base", server.url))
    assert (record["pass_num_1"], record["prompt_tokens"]) == (1, server.prompt_tokens)
    assert "ollama" not in options[1] or server.requests[0]["options"]["num_ctx"] > 8192  # aider's own choice


def run_aiders_harness(options):
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@a commit -q --allow-empty -m a", shell=True, check=True
    )
    env = os.environ | {"PYTHONPATH": CHECKOUT, "PYTHONDONTWRITEBYTECODE": "1", "HOME": str(Path.cwd())}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "LANG": "C.UTF-8"}
    for name in ("SHELL", "LANGUAGE", "LC_ALL"):  # its container has none of these
        env.pop(name, None)
    argv = [Path(PROGRAM).with_name("python"), f"{CHECKOUT}/benchmark/benchmark.py", "theirs", *options]
    subprocess.run(argv, env=env, check=True, capture_output=True)


def comparable(request):
    """Less the test output, the exercise's directory, and the order of its two files, which aider keeps in a set."""
    after = runpy.run_path(f"{CHECKOUT}/benchmark/prompts.py")["test_failures"].format(file_list="answer.py notes.py")
    notes = "\nnotes.py\n```\n# Notes\n```\n"

    def plain(text):
        text = re.sub(r'"/[^"\n]*/one/', '"DIRECTORY/', text).replace("notes.py answer.py", "answer.py notes.py")
        text = text.replace(notes, "") + notes * text.count(notes)
        output, found, rest = text.partition(after)
        return ["TEST OUTPUT", output.endswith("\n"), rest] if found else text

    def visit(part):
        return {key: plain(value) if isinstance(value, str) else value for key, value in part.items()}

    return json.loads(json.dumps(request), object_hook=visit)


# aider takes a fence with no name for the only file, so it takes two files to make a reply in `whole` malformed.
WHOLE = ("```\nno name\n```\n", answering("undefined +"), answering(41), answering(42))
DIFF = (block("absent", ""), block("    pass", "    return 41"), block("    return 41", "    return 42"))


@needs_checkout
@pytest.mark.parametrize(
    ("options", "edit_format", "replies"),
    [
        (("-m", "openai/local", "--reasoning-effort", "high"), "whole", WHOLE),
        (("-m", "gpt-4o"), "diff", DIFF),
        (("-m", "sonnet", "--thinking-tokens", "2048"), "diff", DIFF),
        (("-m", "gpt-4o", "-e", "architect"), "architect", ("Plan.", *DIFF[:2], "Plan again.", DIFF[2])),
    ],
    ids=["whole", "diff", "anthropic", "architect"],
)
@loopback_only
def test_the_requests_equal_those_of_aiders_harness(cli, tiny_set, monkeypatch, options, edit_format, replies):
    exercise = tiny_set("one") / "python/exercises/practice/one"
    config = (exercise / ".meta/config.json").read_text().replace('"answer.py"', '"answer.py", "notes.py"')
    write_files(exercise, {".meta/config.json": config, "notes.py": "# Notes\n"})
    write_files(exercise / ".docs", {"introduction.md": "# No line break", "instructions.append.md": "\nMore.\n\n"})
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(PROGRAM).parent}")
    with LoopbackModel(in_turn(*replies, *replies)) as server:
        for provider, url in (("OPENAI", server.url), ("ANTHROPIC", server.url.removesuffix("/v1"))):
            monkeypatch.setenv(f"{provider}_API_BASE", url)
            monkeypatch.setenv(f"{provider}_API_KEY", "a-key-for-the-loopback-model")
        run_aiders_harness(options)
        assert len(server.requests) == len(replies)
        record = record_of(cli("ours", *LEADERBOARD, *options))
    requests = list(map(comparable, server.requests))
    assert requests[len(replies) :] == requests[: len(replies)]
    assert "TEST OUTPUT" in str(requests)
    assert (record["edit_format"], record["pass_num_1"], record["pass_num_2"]) == (edit_format, 0, 1)
    assert record["num_malformed_responses"] == 1
    assert record["command"].startswith("aider --model ")
    assert record["versions"] == record["agent_version"].removeprefix("aider ")
    head = subprocess.run(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    assert record["commit_hash"].removesuffix("-dirty") == head[:7]
    assert any("test output" in caveat for caveat in record["caveats"])
    assert record_of(cli("ours", "--cont")) == record
    print(record)


@needs_checkout
@loopback_only
def test_a_summary_is_made_only_for_the_leaderboard_and_is_counted(cli, tiny_set, monkeypatch):
    write_files(tiny_set("one") / "python/exercises/practice/one/.docs", {"introduction.md": "A long story. " * 500})
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(PROGRAM).parent}")
    for name, agent, calls in (("plain", AIDER, 1), ("listed", LEADERBOARD, 2)):
        with LoopbackModel(lambda request: answering(42)) as server:
            record = record_of(cli(name, *agent, *local(server)))
        assert (len(server.requests), record["prompt_tokens"]) == (calls, server.prompt_tokens)


@needs_checkout
@loopback_only
def test_a_retired_weak_model_does_not_stop_the_run(cli, tiny_set):
    write_files(tiny_set("one") / "python/exercises/practice/one/.docs", {"introduction.md": "A long story. " * 3000})
    with LoopbackModel(
        lambda request: block("    pass", "    return 42") if request["model"] == "gpt-4o" else Refusal(404)
    ) as server:
        assert record_of(cli("run", *LEADERBOARD, "-m", "gpt-4o", "--api-base", server.url))["pass_num_1"] == 1
    assert [request["model"] for request in server.requests] == ["gpt-4o", "gpt-4o-mini", "gpt-4o"]


@needs_aider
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
        return [max(exercise.instructions().splitlines(), key=len).strip(), *exercise.editable]

    def respond(request):
        text = text_of(request)
        (exercise,) = [one for one in exercises if all(mark in text for mark in marks(one))]
        asked.append(exercise)
        if exercise is exercises[0] and asked.count(exercise) == 1:
            return "I need to see the tests first."
        return FORMATS["whole"].render(exercise.stub(), exercise.reference())

    with LoopbackModel(respond) as server:
        record = record_of(cli("run", *AIDER, *local(server), *selection, "--threads", 2, "--no-fair"))
    print(record)
    assert (record["pass_num_1"], record["pass_num_2"], len(record["languages"])) == (11, 12, 6)
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)


@pytest.mark.parametrize("editable", [True, False])
def test_an_editable_install_runs_from_its_source(editable, tmp_path):
    source = tmp_path / "my aider"
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": editable}})
    record = "lib/python3.12/site-packages/aider_chat-1.0.dist-info/direct_url.json"
    write_files(tmp_path, {"bin/aider": f"#!{tmp_path}/bin/python\n", record: origin})
    (tmp_path / "bin/aider").chmod(0o755)
    (tmp_path / "bin/python").symlink_to(sys.executable)
    found = find_aider(Aider(aider_path=str(tmp_path / "bin/aider")))
    assert found[1] == (source if editable else None)
