"""Opt in with POLYGLOT_RAY=1 and the extra `ray`."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from agent_rig import GATEWAY, SOLVE, running, tool_results

import ray_nodes
from loopback import LoopbackModel
from netns import loopback_only
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.runs.rundir import load_run
from repository_support import repository_task
from support import local, record_of


@pytest.mark.skipif(not os.environ.get("POLYGLOT_RAY"), reason="set POLYGLOT_RAY=1")
@loopback_only
def test_a_node_serves_its_own_agents_on_tasks_from_a_repository(cli, benchmark_dir, tmp_path, monkeypatch):
    test = "from answer import answer\n\ndef test_answer():\n    assert answer() == 42\n"
    fix = {"answer.py": "def answer():\n    return 6 * 7\n", "test_answer.py": test}
    task = repository_task(
        tmp_path, {"answer.py": "answer = int\n"}, fix, 'edit = "answer.py"\ntests = "test_answer.py"'
    )
    broken = shutil.copytree(task.path, task.path.with_name("broken"))
    write_files(broken, {"reference/answer.py": "answer = str\n"})
    write_files(tmp_path, {"notes/AGENTS.md": "Be brief.\n"})
    # Short, because Ray's socket paths must be.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as home:
        for name, value in ray_nodes.private_environment(Path(home)).items():
            monkeypatch.setenv(name, value)
        model = running("cat AGENTS.md; git rev-list --count HEAD; pwd", SOLVE)
        with LoopbackModel(model) as server, ray_nodes.node(head=True):
            options = (*GATEWAY, *local(server), "--exercises-dir", task.path.parent, "--agent-files", "notes")
            record = record_of(cli("run", *options, "--ray", ray_nodes.ADDRESS))
            assert tool_results(server.requests[-1])[0].split()[:3] == ["Be", "brief.", "1"]
            # The same requests are made here and there, so each side's replies serve the other.
            assert cli("here", "--against", "run").exit_code == 0
            assert cli("there", "--against", "here", "--ray", ray_nodes.ADDRESS).exit_code == 0
    assert (record["pass_num_1"], record["agent_calls"], record["prompt_tokens"]) == (1, 3, server.prompt_tokens)
    assert len(server.requests) == 3
    for run in map(load_run, benchmark_dir.glob("*--*")):
        assert (list(run.left_out), run.results["python/fix"].tests_outcomes) == (["python/broken"], (True,))
