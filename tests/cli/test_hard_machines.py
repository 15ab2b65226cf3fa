"""A run on a machine that hangs up, fills its disk or holds folders that are not ours."""

import os
import signal
import subprocess
import sys

import pytest
import yaml

from loopback import Answer, LoopbackModel
from polyglot_harness.runs import rundir
from support import ROOT, answering, local, record_of, wait_until


@pytest.mark.slow
def test_a_hang_up_is_as_gentle_as_ctrl_c(start, tiny_set, results, tmp_path, monkeypatch):
    tiny_set("one")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may themselves run under nohup
    with LoopbackModel(lambda request: answering('__import__("time").sleep(999)')) as server:
        process = start("run", *local(server))
        wait_until(lambda: server.requests and list(scratch.glob("*/exercise/one")), process)
        os.killpg(process.pid, signal.SIGHUP)
        stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "--cont" in stderr, results("run"), list(scratch.iterdir())) == (130, True, {}, [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_reply_that_a_full_disk_loses_is_stated(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    saved = []

    def respond(request):
        (calls,) = benchmark_dir.rglob(rundir.CALLS)
        saved.append(calls)
        calls.unlink()
        calls.symlink_to("/dev/full")
        return Answer(answering(42), completion_tokens=1)

    with LoopbackModel(respond) as server:
        outcome = cli("run", *local(server), "--input-price", 0, "--output-price", 1_000_000)
    assert (outcome.exit_code, len(saved)) == (1, 1)
    assert "No space left" in outcome.stderr
    assert "$1.0000 could not be saved" in outcome.stderr


@pytest.mark.slow
@pytest.mark.parametrize("hard_limit", [256, 4096])
def test_more_runs_than_open_files_are_complete_or_refused(tiny_set, benchmark_dir, hard_limit):
    tiny_set("one")
    command = f'ulimit -Sn 256 && ulimit -Hn {hard_limit} && exec "$@" run --no-aider --no-unit-tests --repeat 300'
    done = subprocess.run(["sh", "-c", command, "sh", sys.executable, ROOT / "benchmark.py"], capture_output=True)
    finished = len(list(benchmark_dir.rglob(rundir.RESULTS)))
    assert (done.returncode, finished) == ((2, 0) if hard_limit == 256 else (0, 300)), done.stderr[-500:]


def test_a_folder_that_cannot_be_read_is_skipped(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    name = record_of(cli("run", "--no-aider", "--no-unit-tests"))["dirname"]
    (benchmark_dir / "lost+found").mkdir(mode=0)
    # Without its capabilities, root is refused as any user is.
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    assert subprocess.run([*as_user, "ls", benchmark_dir / "lost+found"], capture_output=True).returncode
    done = subprocess.run([*as_user, sys.executable, ROOT / "benchmark.py", "--stats"], capture_output=True)
    (benchmark_dir / "lost+found").rmdir()
    assert [record["dirname"] for record in yaml.safe_load(done.stdout)] == [name], done.stderr
