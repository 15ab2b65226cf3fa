"""The real set on 100 threads, with a loopback model that streams 2,000 chunks over 5 s. Usage: perf/load.py SET

The model leaves the stub alone on try 1 and gives the reference on try 2, so that both are judged.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.runs.rundir import load_run
from polyglot_harness.sandbox import available_cpus
from polyglot_harness.solving.formats import FORMATS
from whole_runs import ROOT, measure

sys.path.append(str(ROOT / "tests"))
import loopback

THREADS, REPLY_SECONDS, CHUNKS, CHUNK_SIZE = 100, 5, 2000, 4
THOUGHTS = " ".join(f"step {number}" for number in range(CHUNKS))
NO_EDIT = "Let me see the tests fail first."


def streamed(text: str) -> loopback.Answer:
    """Reasoning makes up the number of chunks. A long answer has a few more."""
    reasoning = THOUGHTS[: max(0, CHUNKS * CHUNK_SIZE - len(text))]
    return loopback.Answer(text, reasoning, chunk_size=CHUNK_SIZE, seconds=REPLY_SECONDS)


def main(set_path: str) -> None:
    exercise_set = open_set(set_path)
    exercises = [exercise_set.read(exercise_id) for exercise_id in exercise_set.folders]
    answers = [
        (
            [one.instructions(), *one.stub().values(), *one.editable],
            FORMATS["whole"].render(one.stub(), {name: text or "" for name, text in one.reference().items()}),
        )
        for one in exercises
    ]

    def respond(request: dict[str, Any]) -> loopback.Answer:
        text = loopback.text_of(request)
        if NO_EDIT not in text:
            return streamed(NO_EDIT)
        return streamed(next(answer for marks, answer in answers if all(mark.strip() in text for mark in marks)))

    with tempfile.TemporaryDirectory() as directory, loopback.LoopbackModel(respond) as server:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        model = ("--model", "openai/local", "--api-base", server.url)
        measured = measure("run", *model, "--threads", str(THREADS), "--exercises-dir", set_path)
        results = load_run(next(Path(directory).glob("*--run"))).results.values()

    model_bound = sum(result.usage.model_seconds for result in results) / THREADS
    judge_bound = sum(result.test_seconds for result in results) / available_cpus()
    for result in results:
        if not result.passed:
            needs_crates = (exercise_set.folders[result.id] / ".meta" / "Cargo-example.toml").exists()
            print(f"{result.id}: {result.tries[-1].failure}{' (a model does not get its crates)' * needs_crates}")
    print(f"{sum(result.passed for result in results)} of {len(results)} passed")
    print(f"streamed replies: {sum(result.usage.streamed_calls for result in results)} of {len(server.requests)}")
    print(f"time-outs: {sum(result.test_timeouts for result in results)}")
    print(f"model time / threads: {model_bound:.0f} s; judging time / slots: {judge_bound:.0f} s")
    print(f"start-up: {measured.startup:.1f} s; wall: {measured.wall:.0f} s; memory: {measured.megabytes:.0f} MB")
    print(f"ratio: {(measured.wall - measured.startup) / max(model_bound, judge_bound):.2f}")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
