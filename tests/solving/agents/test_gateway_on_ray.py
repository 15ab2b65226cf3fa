"""Opt in with POLYGLOT_RAY=1 and the extra `ray`."""

import os
import tempfile
from pathlib import Path

import pytest
from agent_rig import GATEWAY, SOLVE, running

import ray_nodes
from loopback import LoopbackModel
from netns import loopback_only
from support import local, record_of


@pytest.mark.skipif(not os.environ.get("POLYGLOT_RAY"), reason="set POLYGLOT_RAY=1")
@loopback_only
def test_a_node_serves_its_own_agents(cli, tiny_set, monkeypatch):
    tiny_set("one", "two")
    # Short, because Ray's socket paths must be.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as home:
        for name, value in ray_nodes.private_environment(Path(home)).items():
            monkeypatch.setenv(name, value)
        with LoopbackModel(running(SOLVE)) as server, ray_nodes.node(head=True):
            options = (*GATEWAY, *local(server), "--agent-workspace", "build", "--ray", ray_nodes.ADDRESS)
            record = record_of(cli("run", *options))
    assert (record["pass_num_1"], record["agent_calls"], record["prompt_tokens"]) == (2, 4, server.prompt_tokens)
