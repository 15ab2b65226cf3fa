"""How time and memory grow with a task and with a set. Usage: perf/scale.py [--runs]

It measures the CPU time to read tasks. With --runs it also makes whole runs of 225 and 2,250 exercises.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise_set import MAX_EXERCISES, open_set
from polyglot_harness.exercises.folder import MAX_FILES
from polyglot_harness.exercises.workspace import write_files
from whole_runs import Measured, generate_set, measure

SMALL, LARGE = 225, 2250
DESCRIPTION = 'edit = "src/**/*.py"\ntests = "test_all.py"\n'


def task_of(root: Path, files: int) -> None:
    """Half of its files are stubs, and half are their references."""
    sources = [f"src/part{number // 10}/module{number}.py" for number in range(files // 2)]
    texts = {name: "value = 1\n" * 50 for source in sources for name in (source, f"reference/{source}")}
    write_files(root, {"task.toml": DESCRIPTION, "instructions.md": "Edit.", "test_all.py": "", **texts})


def set_of(root: Path, tasks: int) -> None:
    for number in range(tasks):
        task_of(root / f"task{number}", 2)


def read_all(root: Path) -> None:
    """All that a run asks of its exercises before the first call."""
    exercise_set = open_set(str(root))
    for exercise in map(exercise_set.read, exercise_set.folders):
        exercise.digest()
        assert all(map(exercise.may_write, exercise.reference()))


def refuse(root: Path) -> None:
    with suppress(BadInput):
        read_all(root)
        sys.exit(f"{root} was not refused.")


def cpu_seconds(make: Callable[[Path, int], None], size: int, work: Callable[[Path], None]) -> float:
    """The least of three."""
    with tempfile.TemporaryDirectory() as directory:
        make(Path(directory), size)
        times = []
        for _ in range(3):
            started = time.process_time()
            work(Path(directory))
            times.append(time.process_time() - started)
    return min(times)


def show_reading(make: Callable[[Path, int], None], unit: str, sizes: tuple[int, ...], too_many: int) -> None:
    for size in sizes:
        seconds = cpu_seconds(make, size, read_all)
        print(f"{size:6} {unit}: {seconds:.3f} CPU s, {1000 * seconds / size:.3f} ms each")
    print(f"{too_many:6} {unit}: refused in {cpu_seconds(make, too_many, refuse):.3f} CPU s")


def run(size: int) -> Measured:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        generate_set(Path(directory, "polyglot-benchmark"), size)
        measured = measure("run", "--model", "reference", "--threads", "10")
    print(f"{size:5} exercises: {measured.wall / size:.3f} s each, {measured.megabytes:.0f} MB")
    return measured


if __name__ == "__main__":
    show_reading(task_of, "files in a task", (20, 200, 2000), 4 * MAX_FILES)
    show_reading(set_of, "tasks in a set", (20, 200, 2000), MAX_EXERCISES + 1)
    if "--runs" in sys.argv:
        small, large = run(SMALL), run(LARGE)
        print(f"time ratio: {large.wall / LARGE / (small.wall / SMALL):.2f}")
        print(f"memory ratio: {large.megabytes / small.megabytes:.2f}")
