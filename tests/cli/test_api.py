"""Programs that follow docs/api.md keep working."""

import re
from pathlib import Path

import benchmark
from support import ROOT, make_set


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
