"""Follow docs/tasks.md from an empty folder to a score."""

import re
import shlex
import subprocess

import yaml

from loopback import LoopbackModel, text_of
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.solving.formats import FORMATS
from support import ROOT, local, need, record_of
from task_support import SAMPLE_TASKS

PAGE = (ROOT / "docs" / "tasks.md").read_text()


def contents(folder):
    exercise_set = open_set(str(folder))
    return {each.id: (each.digest(), each.reference()) for each in map(exercise_set.read, exercise_set.folders)}


def solve(request):
    exercise = open_set(str(SAMPLE_TASKS)).read(
        "python/invoice" if "billing" in text_of(request) else "typescript/slugs"
    )
    return FORMATS["whole"].render(exercise.stub(), exercise.reference())


def test_the_steps_make_the_bundled_set_and_give_a_score(cli, tmp_path, benchmark_dir):
    need("node", "npm")
    *steps, verify, run = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    subprocess.run(["sh", "-ec", "".join(steps)], check=True)
    assert contents(tmp_path / "my-tasks") == contents(SAMPLE_TASKS)

    found = yaml.safe_load(cli(*shlex.split(verify.removeprefix("uv run benchmark.py"))).stdout)
    shown = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert found == shown | {key: found[key] for key in ("isolation", "seconds_near_time_limit")}  # the machine's

    with LoopbackModel(solve) as server:
        words = run.removeprefix("uv run benchmark.py").replace("--model MODEL", shlex.join(local(server)))
        record = record_of(cli(*shlex.split(words)))
    assert (record["test_cases"], record["pass_rate_2"]) == (2, 100)
    (asked,) = (text for text in map(text_of, server.requests) if "billing" in text)
    assert "def dollars(cents)" in asked
    assert asked.count("tabulate") > 1  # the instructions name it once
    assert ("Scone" in asked, "tablefmt" in asked) == (False, False)
    manifest = (benchmark_dir / record["dirname"] / "manifest.json").read_text()
    assert re.search(r"tabulate\W+0\.9\.0", manifest)
