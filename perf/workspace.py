"""What a task from a large repository costs in time and room. Usage: perf/workspace.py [FILES]

The repository is generated: 20,000 files of about 4 KB by default, in 2,000 folders. Times are the least of three.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.repository_task import tree_of
from polyglot_harness.exercises.workspace import BUILD, Workspace, put, write_files
from whole_runs import measure

TASKS = 5
TEST = "from fixed import value\n\n\ndef test_value():\n    assert value == {}\n"


def git(directory: Path, *arguments: str) -> str:
    options = ("user.name=Perf", "user.email=perf@example.com", "commit.gpgsign=false", "gc.auto=0")
    argv = ["git", *(word for option in options for word in ("-c", option)), *arguments]
    return subprocess.check_output(argv, cwd=directory, text=True).strip()


def commit(source: Path, number: int) -> str:
    write_files(source, {"fixed.py": f"value = {number}\n", "test_fixed.py": TEST.format(number)})
    git(source, "add", "-A")
    git(source, "commit", "-qm", f"Make the value {number}")
    return git(source, "rev-parse", "HEAD")


def make_source(source: Path, files: int) -> None:
    numbers = random.Random(0)
    for file in range(files):
        text = "".join(f"def function_{numbers.getrandbits(24)}(value):\n    return value + {n}\n" for n in range(80))
        write_files(source, {f"src/p{file // 200}/q{file // 10}/m{file}.py": text})
    git(source, "init", "-q")


def add_task(source: Path, tasks: Path, number: int) -> None:
    parent, fix = git(source, "rev-parse", "HEAD"), commit(source, number)
    git(tasks / "repository.git", "fetch", "-q", str(source), "HEAD:refs/heads/tasks")
    keys = {"repository": "../repository.git", "parent": parent, "commit": fix}
    keys |= {"edit": "fixed.py", "tests": "test_fixed.py"}
    description = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    write_files(tasks / fix[:7], {"task.toml": description, "instructions.md": f"Make the value {number}."})


def kilobytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1000


def timed(label: str, work: Callable[[Path], object], root: Path, baseline: float | None = None) -> float:
    times = []
    for _ in range(3):
        tree_of.cache_clear()
        with tempfile.TemporaryDirectory(dir=root) as directory:
            started, before = time.perf_counter(), sum(os.times()[:4])
            work(Path(directory, "work"))
            times.append((time.perf_counter() - started, sum(os.times()[:4]) - before))
    wall, cpu = min(times)
    print(f"{label}: {wall:.2f} s, {cpu:.2f} CPU s" + (f", {wall / baseline:.1f} times git's" if baseline else ""))
    return wall


def main(root: Path, files: int) -> None:
    source, tasks = root / "source", root / "tasks"
    make_source(source, files)
    commit(source, 0)
    git(source, "repack", "-adq")
    git(root, "clone", "-q", "--bare", "source", "tasks/repository.git")
    empty = kilobytes(tasks)
    for number in range(1, TASKS + 1):
        add_task(source, tasks, number)
    print(f"{files} files, stored in {empty:.0f} KB. A task adds {(kilobytes(tasks) - empty) / TASKS:.1f} KB.")
    exercise_set = open_set(str(tasks))
    task = exercise_set.read(min(exercise_set.folders))
    clone = timed("git clone", lambda work: git(root, "clone", "-q", "tasks/repository.git", str(work)), root)
    timed("the judge's tree", lambda work: put(task, work, task.reference()), root, clone)
    timed("an agent's workspace", lambda work: Workspace(task, work, BUILD).start(), root, clone)
    (workspace := Workspace(task, root / "work", BUILD)).start()
    timed("reading its change", lambda _: workspace.read(), root)
    os.environ["AIDER_BENCHMARK_DIR"] = str(root / "runs")
    measure("run", "--agent", "echo value = 1 > fixed.py", "--exercises-dir", str(tasks))
    print(f"A result adds {kilobytes(root / 'runs') / TASKS:.1f} KB, with its conversation.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 20_000)
