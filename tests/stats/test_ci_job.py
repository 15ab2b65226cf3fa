"""The CI job of docs/comparing.md, with its own commands."""

import re
import shlex
import shutil

import pytest
import yaml

from loopback import LoopbackModel, Refusal, text_of
from support import ROOT, answering, asked_about, local, make_set

JOB = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "comparing.md").read_text(), re.DOTALL)[1])
STEPS = [step["run"] for step in JOB["jobs"]["gate"]["steps"] if "benchmark.py" in step.get("run", "")]
QUICK = ("--test-command", "python=grep -q 42 answer.py", "--input-price", 1, "--output-price", 1)


def respond(request):
    return answering(0 if "Hurry" in text_of(request) else 42)


def refuse_most(request):
    return respond(request) if int(asked_about(request)[4:]) < 3 else Refusal(400)


@pytest.mark.parametrize(
    "edit, during_baseline, during_gate, status, verdict",
    [
        ("", respond, respond, 0, "identical"),
        ("Hurry", refuse_most, respond, 3, "worse"),
        ("Hurry", refuse_most, refuse_most, 4, "undecided"),
    ],
)
def test_it_is_green_only_with_an_answer(
    cli, benchmark_dir, tmp_path, edit, during_baseline, during_gate, status, verdict
):
    make_set(benchmark_dir / "polyglot-benchmark", [f"task{number}" for number in range(14)])
    shutil.copy(ROOT / "prompts.py", tmp_path / "base_prompts.py")
    (tmp_path / "prompts.py").write_text((ROOT / "prompts.py").read_text() + f"\ninstructions_addendum += '{edit}'\n")
    with LoopbackModel(during_baseline) as server:
        options = shlex.join(map(str, (*local(server), *QUICK, "--tries", 1)))
        baseline, gate = (re.split(r"\|\||>>", step.replace("$OPTIONS", options))[0] for step in STEPS)
        assert cli(*shlex.split(baseline)[3:]).exit_code in (0, 1)
        server.respond = during_gate
        outcome = cli(*shlex.split(gate)[3:])
    assert outcome.exit_code == status, outcome.stderr
    assert f"Against `baseline`, `change` is {verdict}" in outcome.stdout.splitlines()[-1]
