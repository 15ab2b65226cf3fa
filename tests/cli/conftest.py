import json
import os
import subprocess
import sys

import pytest

from support import ROOT, make_set


@pytest.fixture
def tiny_set(benchmark_dir):
    """Make a set of the named exercises where the default set is looked for."""
    return lambda *names: make_set(benchmark_dir / "polyglot-benchmark", names)


@pytest.fixture
def results(benchmark_dir):
    """The result files of the one run whose name ends so, by exercise name."""

    def read(name):
        (run,) = benchmark_dir.glob(f"*--{name}")
        return {path.parent.name: json.loads(path.read_text()) for path in run.rglob(".aider.results.json")}

    return read


@pytest.fixture
def start(benchmark_dir):
    """Start the script as a process that leads its own group, as it does in a terminal."""
    processes = []

    def start(*args):
        argv = [sys.executable, ROOT / "benchmark.py", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(argv, text=True, start_new_session=True, env=dict(os.environ), **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
