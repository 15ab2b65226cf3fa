"""Time --help, and --stats on 225 results, against importing typer and yaml.

Usage: perf/startup.py [CHECKOUT]. With the checkout of an earlier commit, its commands take turns with today's.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from whole_runs import BENCHMARK, generate_set

ROUNDS = 21
FLOOR = "import typer, yaml"


def main(earlier: Path | None) -> None:
    scripts = {"": BENCHMARK} | ({"earlier ": [sys.executable, str(earlier / "benchmark.py")]} if earlier else {})
    commands = {FLOOR: [sys.executable, "-c", FLOOR]}
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        generate_set(Path(directory, "polyglot-benchmark"), 225)
        for (prefix, script), run in zip(scripts.items(), ("today", "earlier"), strict=False):
            # Each reads a run that it wrote itself. What judged it makes no difference to --stats.
            timed([*script, run, "--model", "reference", "--test-command", "python=grep -q 400 leap.py"])
            commands |= {f"{prefix}--stats": [*script, "--stats", run], f"{prefix}--help": [*script, "--help"]}
        rounds = [{name: timed(argv) for name, argv in commands.items()} for _ in range(ROUNDS)]
    wall, cpu = ({name: statistics.median(one[name][at] for one in rounds) for name in commands} for at in (0, 1))
    for name in commands:
        print(f"{name:20} {wall[name]:.3f} s  {wall[name] / wall[FLOOR]:.2f}x  ({cpu[name]:.3f} s of CPU)")
    for name in ("--stats", "--help") if earlier else ():
        ratios = [times[name] / times[f"earlier {name}"] for times in (wall, cpu)]
        print("{} takes {:.2f} times as long as in the earlier commit, and {:.2f} times the CPU.".format(name, *ratios))


def timed(argv: list[str]) -> tuple[float, float]:
    """Seconds by the clock, and of CPU."""
    started, before = time.perf_counter(), cpu_seconds()
    subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - started, cpu_seconds() - before


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else None)
