"""Whole sets by others. Opt in with POLYGLOT_REAL_SET for the public set.

POLYGLOT_PYTHON_TRACK, POLYGLOT_TYPESCRIPT_TRACK and POLYGLOT_LUA_TRACK each name a clone of that Exercism track.
"""

import os
import re

import pytest
import yaml

from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.runs.rundir import load_run
from support import ROOT, record_of

FREE_POINTS = ["go/counter", "go/ledger", "go/markdown", "java/ledger", "java/tree-building", "javascript/ledger"]
TESTS_PUBLISHED, TESTS_SKIPPED = 3999, 69  # two of the latter are doctests in the reference of rust/doubly-linked-list


def reference_run(cli, benchmark_dir, *options):
    record = record_of(cli("run", "--model", "reference", "--tries", 1, *options))
    results = load_run(benchmark_dir / record["dirname"]).results.values()
    assert [result.id for result in results if not result.passed] == []
    assert (record["num_malformed_responses"], record["user_asks"]) == (0, 0)
    return len(results), sum(result.tries[0].tests_passed for result in results)


@pytest.mark.parametrize(
    ("options", "tests"),
    [
        (("-e", "whole"), TESTS_PUBLISHED),
        (("-e", "diff"), TESTS_PUBLISHED),
        (("-e", "whole", "--all-tests"), TESTS_PUBLISHED + TESTS_SKIPPED),
        (("-e", "diff", "--all-tests"), TESTS_PUBLISHED + TESTS_SKIPPED),
    ],
    ids=["whole", "diff", "whole-all-tests", "diff-all-tests"],
)
def test_every_reference_passes(cli, benchmark_dir, real_set, options, tests):
    assert reference_run(cli, benchmark_dir, "--exercises-dir", real_set, "--no-fair", *options) == (225, tests)


def test_every_test_runs_with_no_option_given(cli, benchmark_dir, real_set):
    assert reference_run(cli, benchmark_dir, "--exercises-dir", real_set, "-k", "javascript/grep") == (1, 25)


@pytest.mark.parametrize(
    "edit_format",
    ["diff-fenced", "udiff", "udiff-simple", "patch", "tools", "editor-whole", "editor-diff", "editor-diff-fenced"],
)
def test_five_references_per_language_pass_in_each_format(cli, benchmark_dir, real_set, edit_format):
    exercises = open_set(str(real_set))
    ids = [id_ for name in exercises.sizes for id_ in Selector(languages=(name,), count=5).select(exercises.folders)]
    architect = ("architect", "--editor-edit-format") if edit_format.startswith("editor-") else ()
    options = ("--exercises-dir", real_set, "--no-fair", "-k", ",".join(ids), "-e", *architect, edit_format)
    assert reference_run(cli, benchmark_dir, *options)[0] >= 30


def test_only_the_free_points_pass_with_no_model(cli, benchmark_dir, real_set):
    record = record_of(cli("run", "--no-aider", "--no-fair", "--exercises-dir", real_set))
    results = load_run(benchmark_dir / record["dirname"]).results.values()
    assert sorted(result.id for result in results if result.passed) == FREE_POINTS
    assert (record["test_cases"], record["passes_without_edit"]) == (225, 6)


def test_verify_names_the_free_points(cli, real_set):
    outcome = cli("--verify", "--no-fair", "--exercises-dir", real_set)
    found = yaml.safe_load(outcome.stdout)
    assert (outcome.exit_code, found["references_passed"], found["free_points"]) == (0, 225, FREE_POINTS)
    assert sum(found["tests_skipped_by_default"].values()) == TESTS_SKIPPED


@pytest.mark.skipif(not os.environ.get("POLYGLOT_PYTHON_TRACK"), reason="set POLYGLOT_PYTHON_TRACK")
def test_the_python_tracks_references_pass(cli, benchmark_dir):
    assert reference_run(cli, benchmark_dir, "--exercises-dir", os.environ["POLYGLOT_PYTHON_TRACK"])[0] >= 140


@pytest.mark.parametrize("language", ["typescript", "lua"])
def test_a_further_tracks_references_pass_and_its_stubs_fail(cli, tmp_path, language):
    if not (track := os.environ.get(variable := f"POLYGLOT_{language.upper()}_TRACK")):
        pytest.skip(f"set {variable}")
    *_, declaration = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.DOTALL)
    (tmp_path / "lua.toml").write_text(declaration)
    options = ("--toolchain", "lua.toml") if language == "lua" else ()
    found = yaml.safe_load(cli("--verify", "--repeat", 1, "--exercises-dir", track, *options).stdout)
    assert found["references_passed"] >= 0.95 * found["exercises"] > 100, found["broken"]
    assert found["free_points"] == []
