"""What a run takes from its baseline, and what it adds to it."""

import json
import random
import shutil
from collections import Counter

import pytest

from loopback import Answer, Drip, LoopbackModel, text_of
from polyglot_harness.runs import catalog
from support import ROOT, answering, asked_about, local, record_of, wait_until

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
        (("--agent", "true", "--no-gateway"), ("--no-agent",), lambda settings: not settings.agent),
        (
            ("--agent", "true", "--no-gateway"),
            ("--model", "reference", "-e", "diff"),
            lambda settings: settings.is_reference,
        ),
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


def test_a_renamed_second_repeat_and_those_added_to_it_are_one_setting(cli, server, benchmark_dir, tmp_path):
    (tmp_path / "mine.py").write_text(HARMFUL)
    prices = ("--input-price", 1, "--output-price", 1)
    cli("base", *local(server), *QUICK, *prices, "--repeat", 2)
    next(benchmark_dir.glob("*--base-r2")).rename(benchmark_dir / "kept")
    cli("change", "--against", "kept", "--prompts", "mine.py", "--max-cost", 1)
    runs = catalog.load_experiment("kept")
    assert len({run.repeat for run in runs}) == len(runs) > 1
    (comparison,) = json.loads(cli("--diffs", "kept", "change", "--json").stdout)
    assert comparison["baseline"] == [run.name for run in runs]


def test_prompts_may_name_a_run(cli, server, tmp_path):
    (tmp_path / "mine.py").write_text(HARMFUL)
    record_of(cli("hurried", *local(server), *QUICK, "--prompts", "mine.py"))
    (tmp_path / "mine.py").unlink()
    assert record_of(cli("again", *local(server), *QUICK, "--prompts", "hurried"))["pass_num_2"] == 0
    assert settings_of("again").prompts == settings_of("hurried").prompts


@pytest.fixture
def noisy(cli, tiny_set, tmp_path):
    """A dollar a call. Half of the baseline's tries pass, and a fifth of those in a hurry."""
    tiny_set(*(f"task{number}" for number in range(12)))
    (tmp_path / "harmful.py").write_text(HARMFUL)
    asked = Counter()

    def respond(request):
        asked[key := (asked_about(request), "Hurry" in text_of(request))] += 1
        passes = random.Random(f"{key} {asked[key]}").random() < (0.2 if key[1] else 0.5)
        return Answer(answering(42 if passes else 0), completion_tokens=1)

    with LoopbackModel(respond) as server:
        prices = ("--input-price", 0, "--output-price", 1_000_000)
        assert cli("base", *local(server), *QUICK, *prices, "--tries", 1, "--max-cost", 4).exit_code == 1
        server.requests.clear()
        yield server


GATE = ("change", "--against", "base", "--prompts", "harmful.py", "--fail-on-regression", "--json")


def test_without_a_budget_a_baseline_that_was_cut_short_decides_nothing(cli, noisy):
    outcome = cli(*GATE)
    assert (outcome.exit_code, json.loads(outcome.stdout)[0]["verdict"], len(noisy.requests)) == (4, "undecided", 12)
    assert [len(run.results) for run in catalog.load_runs(["base", "change"])] == [4, 12]


def test_a_budget_completes_the_baseline_and_adds_repeats_until_the_answer_is_clear(cli, noisy):
    assert (cli(*GATE, "--max-cost", 30).exit_code, len(noisy.requests)) == (4, 30)
    assert (cli("change", "--cont", "--fail-on-regression").exit_code, len(noisy.requests)) == (4, 30)
    outcome = cli("change", "--cont", "--max-cost", 500, "--fail-on-regression", "--json")
    assert (outcome.exit_code, json.loads(outcome.stdout)[0]["verdict"]) == (3, "worse")
    base, change = (catalog.load_experiment(name) for name in ("base", "change"))
    assert len(base) == len(change) > 1
    assert sum(run.paid for run in base + change) == len(noisy.requests) + 4 < 500
    assert cli("--diffs", "base", "change", "--fail-on-regression").exit_code == 3
    assert record_of(cli("again", "--rejudge", "base"))["test_cases"] == 12


def test_an_agent_that_may_have_changed_is_not_run_as_its_own_baseline(cli, tiny_set):
    tiny_set("one", "two")
    record_of(cli("base", "--agent", "true", *QUICK, "--tries", 1, "-k", "one"))
    cli("base", "--cont", "-k", "one,two", "--max-cost", 0)
    outcome = cli("change", "--against", "base", "--max-cost", 5)
    assert "The baseline cannot be completed" in outcome.stderr
    assert list(catalog.load_experiment("base")[0].results) == ["python/one"]


def test_a_filter_adds_no_repeats_and_a_baseline_does_not_finish_those_that_were_added_to_it(cli, noisy):
    cli(*GATE)
    cli("change", "--cont", "-k", "task1", "--max-cost", 500)
    assert len(catalog.load_experiment("change")) == 1
    cli("change", "--cont", "--max-cost", 24)
    added = catalog.load_experiment("base")[1]
    noisy.requests.clear()
    assert (0 < len(added.results) < 12, cli("base", "--cont", "--max-cost", 99).exit_code) == (True, 0)
    assert noisy.requests == []


def test_renamed_runs_gain_repeats_under_their_new_names(cli, noisy, benchmark_dir):
    cli(*GATE)
    for name in ("base", "change"):
        next(benchmark_dir.glob(f"*--{name}")).rename(benchmark_dir / f"my-{name}")
    assert cli("my-change", "--cont", "--max-cost", 500, "--fail-on-regression").exit_code == 3
    assert len(catalog.load_experiment("my-base")) == len(catalog.load_experiment("my-change")) > 1
    assert cli("--diffs", "my-base", "my-change", "--fail-on-regression").exit_code == 3


def test_a_kill_does_not_forget_what_the_budget_spent_on_the_baseline(cli, start, noisy):
    respond, noisy.respond = noisy.respond, lambda request: Drip() if len(noisy.requests) > 16 else respond(request)
    process = start(*GATE, "--max-cost", 19, "--sleep", 0.001)
    wait_until(lambda: len(noisy.requests) > 16, process)
    process.kill()
    process.wait()
    noisy.respond = respond
    cli("change", "--cont")
    assert len(noisy.requests) == 19 + 1  # and the one that was never answered


def test_the_cells_of_a_grid_buy_a_request_that_they_share_once(cli, server, tmp_path):
    record_of(cli("base", *local(server), *QUICK))
    for name in ("v2", "v3"):
        (tmp_path / f"{name}.py").write_text(f'instructions_addendum = "Kindly."\ntest_failures = "{name}"\n')
    server.requests.clear()
    cli("grid", "--against", "base", "--prompts", "v2.py", "--prompts", "v3.py", "-t", 4)
    assert Counter(map(asked_about, server.requests)) == {"one": 1, "two": 1}
