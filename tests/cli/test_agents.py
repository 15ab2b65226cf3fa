import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from polyglot_harness.sandbox import detect
from support import need, record_of

SOLVE = "printf 'def answer():\\n    return 42\\n' > {files}"
OPEN = ("--no-gateway", "--no-unit-tests")


def history(benchmark_dir):
    (path,) = benchmark_dir.rglob(".aider.chat.history.md")
    return path.read_text()


def test_an_agent_keeps_its_workspace_reads_the_failure_and_reports_its_usage(cli, tiny_set, results):
    tiny_set("one")
    usage = json.dumps({"prompt_tokens": 100, "completion_tokens": 7, "cost": 0.25})
    command = (
        f'echo {shlex.quote(usage)} > "${{POLYGLOT_USAGE_FILE}}"; '
        f"if test -f notes && grep -q 'None == 42' '{{prompt_file}}'; then {SOLVE}; else touch notes; fi"
    )
    record = record_of(cli("run", "--agent", command))
    assert results("run")["one"]["tests_outcomes"] == [False, True]
    assert (record["prompt_tokens"], record["completion_tokens"], record["total_cost"]) == (200, 14, 0.5)


def test_file_names_reach_the_shell_as_text(cli, tiny_set, benchmark_dir):
    (config,) = tiny_set("one").rglob("config.json")
    name = "a b;$(echo c)'{prompt_file}.py"
    (config.parent.parent / name).write_text("")
    config.write_text(json.dumps({"files": {"solution": ["answer.py", name], "test": ["answer_test.py"]}}))
    record = record_of(cli("run", "--agent", 'printf "[%s]" {files} {other}', "--no-unit-tests"))
    assert f"[answer.py][{name}][{{other}}]" in history(benchmark_dir)
    assert record["price_known"] is False


def test_an_agent_finds_no_tests_or_answers_and_its_key_is_masked(cli, tiny_set, benchmark_dir, monkeypatch):
    need("bwrap")
    if detect().kind == "none":
        pytest.skip("no sandbox works here")
    exercises = tiny_set("one")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-dummy-key-0123456789")
    monkeypatch.setenv("UNRELATED", "private")
    script = benchmark_dir.parent / "agent.sh"
    script.write_text(
        f'echo "key=$OPENAI_API_KEY other=$UNRELATED."; find {benchmark_dir.parent} .. -name "*.py" | sed s/^/found:/\n'
        f"cat {exercises}/python/exercises/practice/one/.meta/example.py {benchmark_dir}/*/manifest.json; true\n"
    )
    record_of(cli("run", "--agent", f"sh {script}", "--agent-read", benchmark_dir.parent, *OPEN))
    output = history(benchmark_dir).partition("Agent output")[2]
    assert [line for line in output.splitlines() if line.startswith("found:")] == ["found:../one/answer.py"]
    assert "key=[hidden] other=." in output
    assert "return 42" not in output
    assert "format_version" not in output


def test_only_allowed_files_are_taken_back(cli, tiny_set, results):
    (example,) = tiny_set("one").rglob("example.py")
    command = f"echo 'def test_answer(): pass' > answer_test.py; ln -sf {example.parent}/example.py answer.py"
    record_of(cli("run", "--agent", command, "--tries", 1))
    assert results("run")["one"]["tries"][0]["failure"] == "no_edit"


def test_an_agent_that_hangs_is_ended_and_the_run_goes_on(cli, tiny_set, results):
    tiny_set("stuck", "fine")
    seconds = f"987.{os.getpid()}"
    command = f"if grep -q stuck {{prompt_file}}; then setsid sleep {seconds} & sleep {seconds}; fi; {SOLVE}"
    record_of(cli("run", "--agent", command, "--agent-timeout", 3, "--tries", 1, "-t", 2))
    failures = {name: result["tries"][0]["failure"] for name, result in results("run").items()}
    assert failures == {"stuck": "timed_out", "fine": None}
    assert f"sleep {seconds}" not in subprocess.check_output(["ps", "-eo", "args"], text=True)


def test_an_agent_that_cannot_start_stops_the_run(cli, tiny_set, results):
    tiny_set("one", "two")
    outcome = cli("run", "--agent", "no-such-agent {files}")
    assert (outcome.exit_code, results("run")) == (1, {})
    assert "no-such-agent" in outcome.stderr


def test_an_agent_that_crashes_is_not_scored(cli, tiny_set, results):
    tiny_set("one")
    assert cli("run", "--agent", "echo bad key; exit 1").exit_code == 1
    assert "status 1 and made no edit: bad key" in results("run")["one"]["exception"]


def test_a_program_brings_its_installation(cli, tiny_set, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert record_of(cli("run", "--agent", f"pytest --version && {SOLVE}"))["pass_num_1"] == 1


def test_a_launcher_written_for_a_path_with_a_space_finds_its_python(cli, tiny_set, tmp_path, monkeypatch):
    tiny_set("one")
    programs = tmp_path / "my tools" / "bin"
    venv.create(programs.parent, symlinks=True)
    (programs / "helper").write_text(f'#!/bin/sh\nexec "{programs}/python" -c "import json"\n')
    (programs / "helper").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    assert record_of(cli("run", "--agent", f"helper && {SOLVE}"))["pass_num_1"] == 1


def test_a_budget_stops_agents_too(cli, tiny_set, results):
    tiny_set(*"abcde")
    command = f"""echo '{{"cost": 1}}' > $POLYGLOT_USAGE_FILE; {SOLVE}"""
    assert cli("run", "--agent", command, "--max-cost", 2).exit_code == 1
    assert len(results("run")) == 2
    assert record_of(cli("run", "--cont", "--max-cost", 9))["total_cost"] == 5


def test_what_an_unfinished_exercise_cost_is_kept(cli, tiny_set):
    tiny_set("one")
    command = """echo '{"cost": 1}' > $POLYGLOT_USAGE_FILE"""
    assert cli("run", "--agent", command, "--max-cost", 1).exit_code == 1
    assert cli("run", "--cont", "--max-cost", 1).exit_code == 1
    record = record_of(cli("run", "--cont", "--max-cost", 9))
    assert (record["total_cost"], record["discarded_cost"]) == (2, 1)


def test_no_secret_that_an_agent_gets_is_saved(cli, tiny_set, benchmark_dir, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("MY_PASS", "dummy-secret-number-one")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:dummy-secret-two@localhost:1")
    command = 'echo "# $MY_PASS $HTTPS_PROXY" | tee {files}'
    record_of(cli("run", "--agent", command, "--agent-env", "MY_PASS", *OPEN))
    saved = "".join(path.read_text() for path in benchmark_dir.rglob("*") if path.is_file())
    assert "# [hidden] http://[hidden]localhost" in saved
    assert "dummy-secret" not in saved


def test_aiders_settings_file_cannot_change_under_cont(cli, tiny_set, tmp_path):
    tiny_set("one")
    (tmp_path / "models.yml").write_text("- name: hosted_vllm/local\n  use_repo_map: true\n")
    venv.create(tmp_path / "no-aider", symlinks=True)
    (program := tmp_path / "no-aider" / "bin" / "aider").touch(0o755)
    aider = ("--agent", "aider", "--aider-path", program, "--model", "hosted_vllm/local")
    assert "No module named 'aider'" in cli("run", *aider, "--read-model-settings", "models.yml").stderr
    (tmp_path / "models.yml").write_text("- name: hosted_vllm/local\n  use_repo_map: false\n")
    assert "aider_inputs.settings_file" in cli("run", "--cont").stderr
