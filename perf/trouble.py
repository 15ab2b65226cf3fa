"""Show that every reference still passes on a starved machine, or on one that is paused. Linux only.

uv run perf/trouble.py busy --exercises-dir polyglot-benchmark
uv run perf/trouble.py stops --exercises-dir polyglot-benchmark

Further options, such as --languages or --num-tests, go to benchmark.py. `taskset -c 0` confines it all to one core.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from polyglot_harness.runs.rundir import load_run
from polyglot_harness.sandbox.supervisor import descendants_by_proc
from whole_runs import BENCHMARK

SPIN = "while kill -0 $PPID; do :; done"  # ends with this script, even if that is killed


def has_ended(run: subprocess.Popen[bytes], within: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        run.wait(within)
    return run.returncode is not None


def crowd(run: subprocess.Popen[bytes], loops: int, seconds: float) -> str:
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        for core in [*cores] * loops:
            # Each in its own session, since the scheduler may share a core between sessions first.
            loop = stack.enter_context(subprocess.Popen(["sh", "-c", SPIN], start_new_session=True))
            stack.callback(loop.kill)
            os.sched_setaffinity(loop.pid, {core})
        span = "the whole run" if has_ended(run, seconds) else f"the first {seconds:g} s"
    return f"{loops} busy loops on each of {len(cores)} cores for {span}"


def pause(run: subprocess.Popen[bytes], stops: int, seconds: float, between: float) -> str:
    made = 0
    while made < stops and not has_ended(run, between):
        stopped: set[int] = set()
        try:
            while running := {run.pid, *descendants_by_proc(run.pid)} - stopped:
                stopped |= running
                send(signal.SIGSTOP, running)
            time.sleep(seconds)
        finally:
            send(signal.SIGCONT, stopped)
        made += 1
    return f"every process stopped {made} times for {seconds:g} s"


def send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["busy", "stops"])
    parser.add_argument("--exercises-dir", type=Path, required=True)
    parser.add_argument("--seconds", type=float, help="of the load (600), or of each stop (200)")
    parser.add_argument("--loops", type=int, default=10, help="on each core")
    parser.add_argument("--stops", type=int, default=3)
    parser.add_argument("--between", type=float, default=25, help="seconds of work before each stop")
    options, further = parser.parse_known_args()
    arguments = ["--exercises-dir", str(options.exercises_dir.resolve()), *further]
    with tempfile.TemporaryDirectory() as directory:
        env = {**os.environ, "AIDER_BENCHMARK_DIR": directory}
        subprocess.run([*BENCHMARK, "--prepare", *arguments], env=env, check=True)
        argv = [*BENCHMARK, "trouble", "--model", "reference", "--tries", "1", "--threads", "2", *arguments]
        started = time.monotonic()
        with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as harness:
            if options.mode == "busy":
                trouble = crowd(harness, options.loops, options.seconds or 600)
            else:
                trouble = pause(harness, options.stops, options.seconds or 200, options.between)
        run = load_run(next(Path(directory).glob("*--trouble")))
    results = run.results.values()
    passed = sum(result.passed for result in results)
    print(f"With {trouble}: {passed} of {len(run.selection)} passed, in {time.monotonic() - started:.0f} s")
    print("Judged again:", [result.id for result in results if any(each.rejudged for each in result.tries)])
    print("Errored:", [result.id for result in results if result.errored])
    print("Scored as failed:", [result.id for result in results if not (result.passed or result.errored)])
    return passed != len(run.selection)


if __name__ == "__main__":
    sys.exit(main())
