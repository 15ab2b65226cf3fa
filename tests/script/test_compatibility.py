"""Programs that were written against an earlier release keep working."""

import ast
import importlib
import re
from collections import Counter
from pathlib import Path

import pytest

import benchmark
from polyglot_harness.aliases import MOVED
from support import ROOT, SAMPLE, make_set, record_of

PACKAGE = ROOT / "polyglot_harness"
# What version 0.1 exported or named in its docs, by the module that held it.
RELEASED = {
    "catalog": "load_runs benchmark_dir",
    "cluster": "connect",
    "configure": "judge_settings",
    "control": "Control Limits",
    "errors": "HarnessError BadInput ExerciseError RunStopped",
    "exercise": "Exercise",
    "exercise_set": "open_set SAMPLE_SET",
    "judging.judge": "Judge LANGUAGES",
    "judging.python": "TOOLCHAIN",
    "judging.toolchain": "Toolchain Needs Report Trial",
    "logbook": "Logbook Kind",
    "model_settings": "ModelSettings",
    "options": "Options",
    "planning": "Plan Task",
    "records": "Attempt Result Turn Usage Verdict",
    "reporting.compare": "compare Comparison",
    "rundir": "Run Manifest load_run",
    "sandbox": "Sandbox detect",
    "scoring": "score",
    "selection": "Selector",
    "settings": "Settings JudgeSettings",
    "solving.formats": "FORMATS",
    "solving.models": "open_model",
    "solving.models.calls": "Call",
    "solving.solver": "Job Solver Message Reply Model",
}


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import_from_their_old_paths(module):
    found = importlib.import_module(f"polyglot_harness.{module}")
    assert [name for name in RELEASED[module].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_gives_the_very_same_module(old):
    module = importlib.import_module(f"polyglot_harness.{old}")
    assert module is importlib.import_module(f"polyglot_harness.{MOVED[old]}")
    assert module.__spec__.name == f"polyglot_harness.{MOVED[old]}"


def test_the_first_releases_example_runs_unchanged(benchmark_dir, capsys):
    example = (ROOT / "tests" / "data" / "format-1-example.txt").read_text()
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == ["['python/leap']", "4"]


def test_the_api_page_names_all_that_benchmark_exports():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in benchmark.__all__ if not re.search(rf"`{name}[`(]", page)] == []


def test_a_path_may_be_a_string_and_a_grid_option_a_single_value(benchmark_dir, tmp_path):
    (tmp_path / "mine.py").write_text('test_failures = "Fix it."')
    options = benchmark.Options(
        names=[Path("run")],
        model=("reference",),
        prompts=["mine.py"],
        exercises_dir=make_set(tmp_path / "set", ["one"]),
        temperature=0.7,
        max_tokens=77,
        api_base="http://localhost:1",
        no_unit_tests=True,
    )
    (run,) = benchmark.run_benchmark(options)
    settings = run.manifest.settings
    assert (options.temperature, settings.model.temperature, settings.model.max_tokens) == (0.7, 0.7, 77)
    assert (settings.prompts["test_failures"], list(run.results)) == ("Fix it.", ["python/one"])


def test_the_samples_are_found_at_their_old_path(cli):
    options = ("--no-aider", "--no-unit-tests", "-k", "python/leap", "--exercises-dir")
    old, new = (record_of(cli(path.parent.name, *options, path)) for path in (PACKAGE / "sample", SAMPLE))
    assert old["total_tests"] == new["total_tests"] > old["test_cases"] == 1


def test_no_two_classes_share_a_name():
    files = [path for path in PACKAGE.rglob("*.py") if not any(part.startswith("sample") for part in path.parts)]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert "Settings" in names
    assert [name for name, count in names.items() if count > 1] == []
