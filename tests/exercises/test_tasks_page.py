"""Follow docs/tasks.md from the bundled tasks to a score."""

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


def solve(request):
    exercise = open_set(str(SAMPLE_TASKS)).read(
        "python/invoice" if "billing" in text_of(request) else "typescript/slugs"
    )
    return FORMATS["whole"].render(exercise.stub(), exercise.reference())


def test_the_steps_give_a_score(cli, tmp_path, benchmark_dir):
    need("node", "npm")
    copy, verify, run = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
    (tmp_path / "polyglot_harness").symlink_to(ROOT / "polyglot_harness")
    subprocess.run(["sh", "-ec", copy], check=True)
    assert (tmp_path / "my-tasks/invoice/task.toml").read_text() in PAGE

    found = yaml.safe_load(cli(*shlex.split(verify.removeprefix("uv run benchmark.py"))).stdout)
    assert (found["references_passed"], found["broken"], found["free_points"]) == (2, {}, [])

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
