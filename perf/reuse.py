"""What many earlier runs add to a run with --against. Usage: perf/reuse.py [RUNS]

The earlier runs all hold replies of the same model to the same exercises, so that none can be passed over.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from polyglot_harness.models import reuse
from polyglot_harness.runs.rundir import CALLS, MANIFEST, load_run
from whole_runs import ROOT, generate_set, measure

sys.path.append(str(ROOT / "tests"))
import loopback

EXERCISES = 34


def cpu_seconds(run_dir: Path) -> float:
    """To find the replies for every exercise."""
    ids, before = load_run(run_dir).selection, time.process_time()
    for exercise_id in ids:
        reuse.prepare(run_dir, exercise_id)
    return time.process_time() - before


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as directory, loopback.LoopbackModel(lambda _: "Let me think. " * 300) as server:
        os.environ["AIDER_BENCHMARK_DIR"] = directory
        generate_set(Path(directory, "polyglot-benchmark"), EXERCISES)
        measure("base", "-m", "openai/local", "--api-base", server.url, "--test-command", "python=grep -q % leap.py")
        (base,), bought = Path(directory).glob("*--base"), len(server.requests)
        whole = measure("change", "--against", "base")
        (change,) = Path(directory).glob("*--change")
        alone = cpu_seconds(change)
        for number in range(runs):
            copy = base.with_name(f"{base.name}{number}")
            for path in (base / MANIFEST, *base.rglob(CALLS)):
                (target := copy / path.relative_to(base)).parent.mkdir(parents=True, exist_ok=True)
                target.write_text(path.read_text().replace('"id":"', f'"id":"{number}').replace(base.name, copy.name))
        among = cpu_seconds(change)
    print(f"a run that reuses all {bought} replies: {whole.wall:.1f} s, and {len(server.requests) - bought} bought")
    print(f"CPU to find: {alone:.2f} s alone, {among:.2f} s among {runs} runs ({among / whole.wall:.2f} of that run)")
    print(f"for each exercise and earlier run: {1000 * (among - alone) / runs / EXERCISES:.2f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
