"""What Ray adds to an exercise, on two loopback nodes. Usage: perf/cluster.py

It starts itself again in a network namespace with only loopback, because Ray probes outside addresses.
"""

import os
import sys
import tempfile
from pathlib import Path

from whole_runs import ROOT, generate_set, measure

sys.path.append(str(ROOT / "tests"))
import netns
import ray_nodes

SIZE = 100


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as directory:
        os.environ.update(ray_nodes.private_environment(Path(directory)), AIDER_BENCHMARK_DIR=directory)
        generate_set(Path(directory, "polyglot-benchmark"), SIZE)
        options = ("--model", "reference", "--threads", "4")
        local = measure("local", *options, "--test-slots", "2")
        with ray_nodes.node(head=True), ray_nodes.node():
            remote = measure("remote", *options, "--test-slots", "1", "--ray", ray_nodes.ADDRESS)
    each = [(measured.wall - measured.startup) / SIZE for measured in (local, remote)]
    print(f"lox: {local.startup:.1f} s to start, then {each[0] * 1000:.0f} ms an exercise")
    print(f"Ray: {remote.startup:.1f} s to start, then {each[1] * 1000:.0f} ms an exercise")
    print(f"ratio: {each[1] / each[0]:.2f}")


if __name__ == "__main__":
    if os.environ.get(netns.INSIDE):
        main()
    else:
        os.execvp("unshare", netns.in_namespace([sys.executable, __file__]))
