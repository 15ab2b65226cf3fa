"""Time --help, and --stats on 225 results, against importing typer and yaml. Usage: perf/startup.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from whole_runs import BENCHMARK, generate_set

ROUNDS = 21


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        generate_set(Path(directory, "polyglot-benchmark"), 225)
        subprocess.run([*BENCHMARK, "run", "--model", "reference"], check=True, capture_output=True)
        commands = {
            "import typer, yaml": [sys.executable, "-c", "import typer, yaml"],
            "--stats": [*BENCHMARK, "--stats", "run"],
            "--help": [*BENCHMARK, "--help"],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, argv in commands.items():
                started = time.perf_counter()
                subprocess.run(argv, check=True, capture_output=True)
                times[name].append(time.perf_counter() - started)
    baseline = statistics.median(times["import typer, yaml"])
    for name, samples in times.items():
        print(f"{name:20} {statistics.median(samples):.3f} s  {statistics.median(samples) / baseline:.2f}x")


if __name__ == "__main__":
    main()
