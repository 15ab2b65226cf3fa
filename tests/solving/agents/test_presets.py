"""The real agents, against a scripted model. Opt-in: set POLYGLOT_REAL_AGENTS=1, and put them on PATH."""

import base64
import json
import os
import shlex
import shutil
import time
from copy import deepcopy
from dataclasses import replace

import pytest
from agent_rig import FIX_SHOP, SOLVE, shop

from loopback import Answer, LoopbackModel, Refusal, text_of
from netns import loopback_only
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.models.gateway.handler import CallHandler
from polyglot_harness.solving.agents.presets import PRESETS
from support import SAMPLE, local, record_of

real = pytest.mark.skipif(os.environ.get("POLYGLOT_REAL_AGENTS") != "1", reason="set POLYGLOT_REAL_AGENTS=1")

SHELL_TOOLS = {"exec_command": "cmd", "Bash": "command", "bash": "command", "run_shell_command": "command"}
BUILDS = {"python": "python -m py_compile leap.py", "go": "go build ./...", "rust": "cargo build --offline"}
FAILED = "comes from building and testing"  # from the message of a later try


def calling(request, command):
    """A call to whichever shell tool the agent offers."""
    name = next(name for tool in request["tools"] if (name := tool.get("function", tool)["name"]) in SHELL_TOOLS)
    patience = {"yield_time_ms": 30_000} if name == "exec_command" else {}
    return Answer("I will run this.", "Hm.", tool_calls=((name, {SHELL_TOOLS[name]: command, **patience}),))


def finishing(request):
    if "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" in text_of(request):  # mini ends its work with a command
        return calling(request, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    return Answer("That is all.")


def solving(exercises, built):
    """A model that writes the reference and builds it. In Python it first gives up, so that there is a second try."""

    def respond(request):
        text = text_of(request)
        if not request.get("tools"):
            return "OK"
        exercise = next(one for one in exercises if f"editing {', '.join(one.editable)}" in text)
        if "status:" in text.replace("status: ", ""):
            built[exercise.language] = "status:0" in text
        if exercise.language in built or (exercise.language == "python" and FAILED not in text):
            return finishing(request)
        writes = [
            f"echo {base64.b64encode(content.encode()).decode()} | base64 -d > {shlex.quote(name)}"
            for name, content in exercise.reference().items()
        ]
        return calling(request, f"{' && '.join([*writes, BUILDS[exercise.language]])}; echo status:$?")

    return respond


@real
@pytest.mark.parametrize(
    ("agent", "model"),
    [
        ("claude", "openai/local"),
        ("claude", "anthropic/claude-sonnet-4-5"),
        ("codex", "anthropic/claude-sonnet-4-5"),
        ("codex", "openai/responses/gpt-5.5"),
        ("mini", "openai/local"),
        ("opencode", "anthropic/claude-sonnet-4-5"),
        ("qwen", "openai/local"),
    ],
)
@loopback_only
def test_a_preset_solves_and_builds_in_three_languages(cli, results, benchmark_dir, agent, model):
    exercises, built = [open_set(str(SAMPLE)).read(f"{language}/leap") for language in BUILDS], {}
    selection = ("--exercises-dir", SAMPLE, "--languages", ",".join(BUILDS), "--keywords", "leap")
    with LoopbackModel(solving(exercises, built)) as server:
        outcome = cli("run", "--agent", agent, "--model", model, "--api-base", server.url, *selection)
    assert outcome.exit_code == 0, [result.get("exception") for result in results().values()] or outcome.stderr
    record = record_of(outcome)
    print(agent, model, {key: record[key] for key in record if key.startswith("agent_") or key.endswith("_tokens")})
    assert (record["pass_num_1"], record["pass_num_2"], built) == (2, 3, dict.fromkeys(BUILDS, True))
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
    assert (record["agent_calls"], len(server.requests), record["agent_workspace"]) == (7, 7, "build")
    assert record["agent_version"].startswith(f"{agent} ")
    later = next(text for text in map(text_of, server.requests) if FAILED in text)
    assert ("That is all." in later) == bool(PRESETS[agent].resume)
    assert not [request for request in server.requests if "web_search" in json.dumps(request.get("tools"))]


NATIVE = {"claude": "anthropic/claude-sonnet-4-6", "codex": "openai/gpt-5.5"}
DOLLAR_A_CALL = ("--input-price", 1e6, "--output-price", 0)


def scripted(*steps):
    """A model that takes these steps in turn: a shell command, or None to end the try."""
    remaining = iter(steps)

    def respond(request):
        step = next(remaining, None)
        answer = step(request) if callable(step) else calling(request, step) if step else finishing(request)
        return replace(answer, prompt_tokens=1)

    return respond


@real
@pytest.mark.parametrize("agent", NATIVE)
@loopback_only
def test_each_request_arrives_as_the_program_sent_it(cli, tiny_set, monkeypatch, agent):
    tiny_set("one")
    sent, answer = [], CallHandler.answer
    monkeypatch.setattr(
        CallHandler, "answer", lambda handler, call, write: sent.append(deepcopy(call)) or answer(handler, call, write)
    )
    picture = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    look = ("Read", {"file_path": "dot.png"}) if agent == "claude" else ("view_image", {"path": "dot.png"})
    steps = (f"echo {picture} | base64 -d > dot.png", lambda _: Answer(tool_calls=(look,)), None, SOLVE)
    with LoopbackModel(scripted(*steps)) as server:
        record = record_of(cli("run", "--agent", agent, "--model", NATIVE[agent], "--api-base", server.url))
    assert (record["pass_num_2"], len(sent)) == (1, 5)
    assert server.requests == [call.request for call in sent]
    for call, headers in zip(sent, server.headers, strict=True):
        changed = {name for name, value in call.headers.items() if headers.get(name) != value}
        assert changed <= {"x-api-key", "authorization", "host", "content-length", "accept-encoding"}
    assert ("'signed'" in str(sent[-1]), "image/png" in str(sent[-1])) == (True, True)


@real
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("agent", PRESETS)
@loopback_only
def test_no_finished_call_is_bought_again(cli, tiny_set, monkeypatch, agent, kind):
    tiny_set("one")
    monkeypatch.setenv("POLYGLOT_SANDBOX", kind)
    own_test = "echo 'def test_own(): pass' > own_test.py; pytest; ls -l; pwd"
    with LoopbackModel(scripted(own_test, None, "cat answer.py", SOLVE)) as server:
        model = ("--model", NATIVE.get(agent, "openai/local"), "--api-base", server.url, *DOLLAR_A_CALL)
        assert "--max-cost" in cli("run", "--agent", agent, *model, "--max-cost", 3).stderr
        assert len(server.requests) == 3
        record = record_of(cli("run", "--cont", "--max-cost", 99))
        assert (record["pass_num_2"], record["total_cost"], len(server.requests)) == (1, 5, 5)
        assert cli("again", "--against", "run").exit_code == 0
        assert len(server.requests) == 5


@real
@pytest.mark.parametrize(
    ("agent", "notes", "skill", "settings"),
    [
        (
            "claude --effort low",
            "CLAUDE.md",
            ".claude/skills/dates/SKILL.md",
            {".claude/settings.json": '{"model": "opus"}'},
        ),
        (
            "codex -c model_reasoning_effort=low",
            "AGENTS.md",
            ".agents/skills/dates/SKILL.md",
            {".codex/config.toml": 'model = "o3"'},
        ),
    ],
    ids=list(NATIVE),
)
@loopback_only
def test_an_instruction_file_and_a_skill_are_loaded(cli, tiny_set, tmp_path, agent, notes, skill, settings):
    tiny_set("one")
    rule, body = "Always name your variables after birds.", "Count the days on your fingers."
    write_files(tmp_path / "files", {notes: rule})
    write_files(tmp_path / "home", {skill: f"---\nname: dates\ndescription: For calendars.\n---\n{body}\n", **settings})

    def use_skill(request):
        assert (rule in text_of(request), "- dates:" in text_of(request), body in str(request)) == (
            True,
            True,
            False,
        )
        is_claude = notes == "CLAUDE.md"
        return Answer(tool_calls=(("Skill", {"skill": "dates"}),)) if is_claude else calling(request, f"cat ~/{skill}")

    with LoopbackModel(scripted(SOLVE, None, use_skill, SOLVE)) as server:
        record = record_of(cli("plain", "--agent", agent, "-m", NATIVE[agent.split()[0]], "--api-base", server.url))
        said = cli("with-notes", "--against", "plain", "--agent-files", "files", "--agent-home", "home").stdout
    assert record["agent_version"].startswith(agent.split()[0])
    assert all("'effort': 'low'" in str(request) for request in server.requests)
    assert (notes in said, skill in said) == (True, True)
    (path,) = tmp_path.glob("benchmarks/*with-notes/**/.aider.results.json")
    assert json.loads(path.read_text())["details"]["setup_reached"] == {f"files/{notes}": True, f"home/{skill}": True}


@real
@pytest.mark.parametrize("agent", NATIVE)
@loopback_only
def test_a_preset_runs_a_repositorys_tests_and_solves_its_task(cli, tmp_path, agent):
    with LoopbackModel(scripted("git status; pytest", FIX_SHOP)) as server:
        record = record_of(cli("run", "--agent", agent, "-m", NATIVE[agent], "--api-base", server.url, *shop(tmp_path)))
        assert cli("again", "--against", "run").exit_code == 0
    assert (record["pass_num_1"], len(server.requests)) == (1, 3)
    assert ("working tree clean" in text_of(server.requests[1]), "1 passed" in text_of(server.requests[1])) == (
        True,
        True,
    )


@real
@loopback_only
def test_claudes_helpers_and_long_outputs_repeat_too(cli, tiny_set):
    tiny_set("one")
    helper = {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"}
    steps = (
        "seq 50000",
        lambda _: Answer(tool_calls=(("Agent", helper | {"run_in_background": False}),)),
        "ls",
        None,
        SOLVE,
    )
    with LoopbackModel(scripted(*steps)) as server:
        assert record_of(cli("run", "--agent", "claude", "-m", NATIVE["claude"], "--api-base", server.url))[
            "pass_num_1"
        ]
        assert cli("again", "--against", "run").exit_code == 0
    assert len(server.requests) == 6


@real
@loopback_only
def test_codex_edits_with_its_freeform_tool_on_a_provider_that_has_none(cli, tiny_set):
    tiny_set("one")
    patch = "*** Begin Patch\n*** Update File: answer.py\n@@\n-    pass\n+    return 42\n*** End Patch\n"

    def respond(request):
        tool = next(tool["function"] for tool in request["tools"] if tool["function"]["name"] == "apply_patch")
        (argument,) = tool["parameters"]["properties"]
        done = request["messages"][-1]["role"] == "tool"
        return "Done." if done else Answer(tool_calls=(("apply_patch", {argument: patch}),))

    with LoopbackModel(respond) as server:
        record = record_of(cli("run", "--agent", "codex", "--model", "hosted_vllm/gpt-5.5", "--api-base", server.url))
    assert record["pass_num_1"] == 1


@real
@pytest.mark.parametrize("agent", PRESETS)
@loopback_only
def test_a_preset_sits_out_an_outage_that_is_longer_than_its_own_time_outs(cli, tiny_set, agent):
    """Slow: POLYGLOT_OUTAGE_SECONDS=660 outlasts the usual limits of 5 and 10 minutes."""
    tiny_set("one")
    seconds, began = float(os.environ.get("POLYGLOT_OUTAGE_SECONDS", 25)), []

    def respond(request):
        began.append(time.monotonic())
        if len(began) == 1:
            return Refusal(503, headers={"Retry-After": seconds})
        if len(began) == 2:
            return calling(request, SOLVE)
        return finishing(request) if request.get("tools") else "OK"

    with LoopbackModel(respond) as server:
        record = record_of(cli("run", "--agent", agent, *local(server), "--agent-timeout", 120, "--tries", 1))
    assert began[1] - began[0] >= seconds
    assert (record["pass_num_1"], record["provider_errors"]) == (1, 1), text_of(server.requests[-1])[-1000:]


@pytest.mark.parametrize("agent", PRESETS)
def test_a_preset_that_is_missing_says_how_to_install_it(cli, tiny_set, monkeypatch, agent):
    tiny_set("one")
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == agent else which(name, **more))
    outcome = cli("run", "--agent", f" {agent.upper()} ", "--model", "openai/local", "--no-unit-tests")
    assert outcome.exit_code == 2
    assert f"{agent} is not installed. Install it with: {PRESETS[agent].install}" in outcome.stderr
