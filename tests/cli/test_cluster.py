"""A real two-node Ray cluster. Opt in with POLYGLOT_RAY=1 and the extra `ray`."""

import os
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

import ray_nodes
from loopback import LoopbackModel
from netns import INSIDE, loopback_only
from support import answering, asked_about, local, record_of, wait_until

pytestmark = pytest.mark.skipif(not os.environ.get("POLYGLOT_RAY"), reason="set POLYGLOT_RAY=1")
KEY = "sk-a-dummy-key-0123456789"


@pytest.fixture
def ray_home(monkeypatch):
    # Short, because Ray's socket paths must be.
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as home:
        if os.environ.get(INSIDE):
            for name, value in ray_nodes.private_environment(Path(home)).items():
                monkeypatch.setenv(name, value)
        yield Path(home)


def respond(request):
    """A third pass at once, a third on the second try, and a third never."""
    kind = int(asked_about(request)[4:]) % 3
    return answering(42 if kind == 0 or (kind == 1 and "assert" in str(request)) else 0)


@loopback_only
def test_outcomes_equal_the_local_runs_even_when_a_node_is_lost(cli, start, tiny_set, results, ray_home, monkeypatch):
    tiny_set(*(f"task{number}" for number in range(12)))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    second_key = {"OPENAI_API_KEY": f"{KEY}-second"}
    hang = []

    def outcomes(name):
        return {exercise: result["tests_outcomes"] for exercise, result in results(name).items()}

    def respond_or_hang(request):
        index = next(index for index, other in enumerate(server.requests) if other is request)
        is_retry = "assert" in str(request)
        if hang and index > hang[0] and is_retry and server.headers[index]["authorization"].endswith("second"):
            hang.append(index)
            server.closed.wait()
        return respond(request)

    with LoopbackModel(respond_or_hang) as server, ray_nodes.node(head=True), ray_nodes.node(env=second_key) as kill:
        run = (*local(server), "--threads", 4)
        record_of(cli("local", *run))
        assert Counter(map(tuple, outcomes("local").values())) == {(True,): 4, (False, True): 4, (False, False): 4}

        process = start("whole", *run, "--ray", ray_nodes.ADDRESS)
        said = process.communicate()
        assert process.returncode == 0, said
        assert outcomes("whole") == outcomes("local")
        assert len({headers["authorization"] for headers in server.headers}) == 2  # both nodes worked

        prices = ("--input-price", 1000, "--output-price", 1000)
        process = start("capped", *run, *prices, "--max-cost", 1, "--ray", ray_nodes.ADDRESS)
        assert "--max-cost" in process.communicate()[1]
        assert len(outcomes("capped")) < 12

        hang.append(len(server.requests) - 1)
        process = start("cut", *run, "--ray", ray_nodes.ADDRESS)
        wait_until(lambda: len(hang) > 1, process)
        time.sleep(2)
        kill()
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        assert outcomes("cut") == outcomes("local")
        assert yaml.safe_load(stdout)[0]["test_cases"] == stderr.count(" done, ") == 12
        assert len(server.requests[hang[0] + 1 :]) - len(hang[1:]) == 4 + 2 * 8  # no answered call was made again

    files = [path for place in (ray_home, Path.cwd()) for path in place.rglob("*") if path.is_file()]
    assert any(path.suffix == ".log" for path in files)
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@loopback_only
def test_a_node_with_no_sandbox_stops_the_run_before_any_call(start, tiny_set, ray_home):
    tiny_set("task0")
    unsafe = {"POLYGLOT_SANDBOX": "none", "AIDER_DOCKER": ""}
    with LoopbackModel(respond) as server, ray_nodes.node(head=True), ray_nodes.node(env=unsafe):
        process = start("run", *local(server), "--ray", ray_nodes.ADDRESS)
        assert process.communicate()[1].splitlines()[-1].startswith("A node cannot start: A model's code would")
        assert (process.returncode, server.requests) == (2, [])


@loopback_only
def test_against_reuses_replies_and_stops_where_a_local_run_does(cli, start, tiny_set, ray_home, tmp_path):
    tiny_set(*(f"task{number}" for number in range(40)))
    (tmp_path / "retry.py").write_text('test_failures = "Give up."')

    def second_try_passes(request):
        return answering(42 if "return 0" in str(request) and "Give up" not in str(request) else 0)

    change = ("--against", "base", "--prompts", "retry.py", "--fail-on-regression", "--threads", 3)
    with LoopbackModel(second_try_passes) as server, ray_nodes.node(head=True), ray_nodes.node():
        record_of(cli("base", *local(server), "--threads", 4, "--test-command", "python=grep -q 42 answer.py"))
        here = cli("here", *change)
        shutil.rmtree(next(tmp_path.glob("benchmarks/*--here")))  # or its replies would be reused too
        server.requests.clear()
        process = start("there", *change, "--ray", ray_nodes.ADDRESS)
        stdout, stderr = process.communicate()
    verdict = here.stdout.splitlines()[-1].replace("here is", "there is")
    assert (process.returncode, stdout.splitlines()[-1]) == (3, verdict), stderr
    assert 0 < len(server.requests) < 40
    assert all("Give up" in str(request) for request in server.requests)
