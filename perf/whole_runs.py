"""What the benchmarks of whole runs share."""

import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.exercises.exercise_set import SAMPLE_SET

ROOT = Path(__file__).resolve().parent.parent
BENCHMARK = [sys.executable, str(ROOT / "benchmark.py")]


@dataclass(frozen=True)
class Measured:
    startup: float  # seconds until the first exercise could start
    wall: float  # seconds in all
    megabytes: float  # the harness's own peak, without its children


def generate_set(root: Path, size: int) -> None:
    for number in range(size):
        shutil.copytree(
            SAMPLE_SET / "python/exercises/practice/leap", root / f"python/exercises/practice/leap-{number}"
        )


def measure(*args: str) -> Measured:
    started, startup, kilobytes, said = time.monotonic(), 0.0, 0, ""
    with subprocess.Popen([*BENCHMARK, *args], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for said in process.stderr or ():
            if said.startswith("Run: "):
                startup = time.monotonic() - started
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                kilobytes = int(peak[1])
    if process.returncode:
        sys.exit(f"The run failed: {said}")
    return Measured(startup, time.monotonic() - started, kilobytes / 1024)
