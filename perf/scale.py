"""Time and memory on 2,250 generated exercises against 225. Usage: perf/scale.py"""

import os
import tempfile
from pathlib import Path

from whole_runs import Measured, generate_set, measure

SMALL, LARGE = 225, 2250


def run(size: int) -> Measured:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        generate_set(Path(directory, "polyglot-benchmark"), size)
        measured = measure("run", "--model", "reference", "--threads", "10")
    print(f"{size:5} exercises: {measured.wall / size:.3f} s each, {measured.megabytes:.0f} MB")
    return measured


if __name__ == "__main__":
    small, large = run(SMALL), run(LARGE)
    print(f"time ratio: {large.wall / LARGE / (small.wall / SMALL):.2f}")
    print(f"memory ratio: {large.megabytes / small.megabytes:.2f}")
