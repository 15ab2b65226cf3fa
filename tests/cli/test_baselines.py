"""What a run takes from its baseline, and what it adds to it."""

import json
import shutil
from collections import Counter

import pytest

from loopback import LoopbackModel, text_of
from polyglot_harness.runs import catalog
from support import ROOT, answering, asked_about, local, record_of

QUICK = ("--test-command", "python=grep -q 42 answer.py")
HARMFUL = 'instructions_addendum = "Hurry up with {file_list}."\n'


@pytest.fixture
def server(tiny_set):
    tiny_set("one", "two")
    with LoopbackModel(lambda request: answering(0 if "Hurry" in text_of(request) else 42)) as server:
        yield server


def settings_of(name):
    return catalog.load_experiment(name)[0].manifest.settings


@pytest.mark.parametrize(
    ("switch", "opposite", "is_back"),
    [
        (("--agent", "true"), ("--no-agent",), lambda settings: not settings.agent),
        (("--agent", "true"), ("--model", "reference", "-e", "diff"), lambda settings: settings.is_reference),
        (("--no-lint",), ("--lint",), lambda settings: settings.editing.lint),
        (("--no-fair",), ("--fair",), lambda settings: settings.fair and settings.judge.all_tests),
        (("--fair",), ("--no-fair",), lambda settings: not (settings.fair or settings.judge.all_tests)),
    ],
)
def test_a_baselines_switch_is_kept_and_can_be_turned_back(cli, server, switch, opposite, is_back):
    record_of(cli("base", *local(server), *QUICK, "-n", 1, "--tries", 1, *switch))
    cli("same", "--against", "base")
    cli("back", "--against", "base", *opposite)
    assert [bool(is_back(settings_of(name))) for name in ("base", "same", "back")] == [False, False, True]


def test_the_baselines_prompts_file_is_read_again(cli, server, tmp_path):
    (tmp_path / "mine.py").write_text('instructions_addendum = "Kindly change {file_list}."\n')
    record_of(cli("base", *local(server), *QUICK, "--prompts", "mine.py"))
    (tmp_path / "mine.py").write_text(HARMFUL)
    assert json.loads(cli("change", "--against", "base", "--json").stdout)[0]["change"] == -100
    (tmp_path / "mine.py").unlink()
    gone = cli("gone", "--against", "base")
    assert (gone.exit_code, "--prompts mine.py" in gone.stderr) == (2, True)


def test_a_mended_prompt_never_gets_the_old_ones_verdict(cli, server, tmp_path, monkeypatch):
    prompts = shutil.copy(ROOT / "prompts.py", tmp_path / "edited.py")
    monkeypatch.setattr("benchmark.PROMPTS", prompts)
    record_of(cli("base", *local(server), *QUICK))
    prompts.write_text((ROOT / "prompts.py").read_text() + HARMFUL)
    cli("change", "--against", "base")
    shutil.copy(ROOT / "prompts.py", prompts)
    repeated = cli("change", "--against", "base", "--cont")
    assert (repeated.exit_code, repeated.stdout) == (2, "")
    for outcome in (repeated, cli("change", "--cont")):
        assert "edited.py has changed" in outcome.stderr
        assert "--clean" in outcome.stderr
    assert json.loads(cli("change", "--against", "base", "--clean", "--json").stdout)[0]["change"] == 0


def test_the_installed_command_does_not_pass_over_a_clones_edited_prompts(cli, server, tmp_path):
    (tmp_path / "polyglot_harness").mkdir()
    shutil.copy(ROOT / "prompts.py", tmp_path)
    record_of(cli("base", *local(server), *QUICK))
    (tmp_path / "prompts.py").write_text((ROOT / "prompts.py").read_text() + HARMFUL)
    refused = cli("change", "--against", "base")
    assert (refused.exit_code, f"--prompts {tmp_path / 'prompts.py'}" in refused.stderr) == (2, True)


def test_a_run_goes_on_after_its_baseline_is_renamed_and_its_directory_moved(
    cli, server, benchmark_dir, tmp_path, monkeypatch
):
    record_of(cli("base", *local(server), *QUICK))
    cli("change", "--against", "base", "-n", 1)
    next(benchmark_dir.glob("*--base")).rename(benchmark_dir / "kept")
    monkeypatch.setenv("AIDER_BENCHMARK_DIR", str(benchmark_dir.rename(tmp_path / "moved")))
    assert json.loads(cli("change", "--cont", "-n", 2, "--json").stdout)[0]["pairs"] == 2
    assert Counter(map(asked_about, server.requests)) == {"one": 1, "two": 1}
