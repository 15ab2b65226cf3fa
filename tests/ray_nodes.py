"""A real Ray cluster on loopback. Use it only inside a loopback-only network namespace."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from polyglot_harness.judging.cache import cache_dir

ADDRESS = "127.0.0.1:6379"
RAY = Path(sys.executable).with_name("ray")


def private_environment(home):
    """Without this file in HOME, Ray asks cloud metadata addresses where it is."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "POLYGLOT_CACHE_DIR": str(cache_dir()),
        "PYTHONPATH": str(Path(__file__).parents[1]),  # the nodes run this checkout
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_raylet_start_wait_time_s": "300",
        "RAY_health_check_period_ms": "1000",
    }


@contextmanager
def node(*, head=False, env=None):
    """Yields a function that kills the node as a power cut would."""
    role = ["--head", "--include-dashboard=false"] if head else [f"--address={ADDRESS}"]
    if head:
        subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    argv = [RAY, "start", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000"]
    process = subprocess.Popen(
        [*argv, *role], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env={**os.environ, **(env or {})}
    )

    def kill():
        for pid in _family(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    try:
        said = []
        while "Ray runtime started" not in "".join(said):
            said.append(process.stdout.readline())
            assert said[-1], "".join(said)
        time.sleep(1)
        yield kill
    finally:
        kill()
        process.wait()


def _family(pid):
    table = [line.split() for line in subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True).splitlines()]
    family = [pid]
    for parent in family:
        family += [int(child) for child, its_parent in table if int(its_parent) == parent]
    return family
