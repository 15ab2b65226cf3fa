"""--against, end to end through a loopback model."""

import json
import threading
from collections import Counter

import pytest
import yaml

from loopback import Drip, LoopbackModel, Refusal, text_of
from polyglot_harness.runs.rundir import load_run
from support import ROOT, answering, asked_about, local, record_of, wait_until

# pytest would take most of these tests' time, and is not what they are about.
QUICK = ("--test-command", "python=grep -q 42 answer.py")
PRICES = ("--input-price", 100, "--output-price", 1000)


def is_retry(request):
    return "return 0" in text_of(request)


def respond(request):
    """Of four exercises two pass at once, one on the second try, and one never. None passes in a hurry."""
    kind = int(asked_about(request)[4:]) % 4
    passes = kind < 2 or (kind == 2 and is_retry(request))
    return answering(42 if passes and "Hurry" not in text_of(request) else 0)


@pytest.fixture
def server():
    with LoopbackModel(respond) as server:
        yield server


@pytest.fixture
def baseline(cli, tiny_set, server, tmp_path):
    (tmp_path / "harmful.py").write_text('instructions_addendum = "Hurry up with {file_list}."\n')
    (tmp_path / "harmless.py").write_text('instructions_addendum = "Kindly change {file_list}."\n')
    (tmp_path / "retry.py").write_text('test_failures = "Look again at {file_list}."\n')

    def make(size, *options):
        tiny_set(*(f"task{number}" for number in range(size)))
        assert cli("base", *local(server), *QUICK, *PRICES, "-t", 4, *options).exit_code == 0
        server.requests.clear()

    return make


def verdict(outcome):
    (comparison,) = json.loads(outcome.stdout)
    return comparison


def test_a_harmful_prompt_stops_early_and_stays_honest_until_it_is_completed(cli, baseline, server, tmp_path):
    baseline(60)
    outcome = cli("change", "--against", "base", "--prompts", "harmful.py", "--fail-on-regression", "--json")
    found = verdict(outcome)
    assert (outcome.exit_code, found["conclusion"], found["p_value"]) == (3, "worse", None)
    assert len(set(map(asked_about, server.requests))) <= 60 / 3
    assert outcome.stderr.index("+Hurry up") < outcome.stderr.index(" lost, 0 gained, -")

    assert verdict(cli("--diffs", "base", "change", "--json")) == found
    assert cli("--report", "page.html", "base", "change").exit_code == 0
    assert found["sentence"] in (tmp_path / "page.html").read_text()
    assert "stopped early" in cli("--diffs", "change", "base").stderr
    record = record_of(cli("--stats", "change"))
    assert (record["stopped_early_at"], "stopped early" in record["caveats"][0]) == (found["pairs"], True)

    whole = verdict(cli("change", "--cont", "--json", "-t", 4))
    assert (whole["pairs"], len(whole["lost"]), whole["sequential"]) == (60, 45, False)
    assert max(Counter(map(asked_about, server.requests)).values()) == 2


def test_a_change_to_the_retry_prompt_buys_no_first_try(cli, baseline, server):
    baseline(12)
    assert cli("change", "--against", "base", "--prompts", "retry.py").exit_code == 0
    assert [is_retry(request) for request in server.requests] == [True] * 6
    base, change = (record_of(cli("--stats", name)) for name in ("base", "change"))
    assert (change["reused_calls"], change["pass_num_2"]) == (12, base["pass_num_2"])
    assert 0 < change["reused_cost"] < change["total_cost"] == pytest.approx(base["total_cost"], rel=0.1)


def test_unchanged_settings_buy_nothing_and_say_so(cli, baseline, server, benchmark_dir):
    baseline(8, "--repeat", 2, "--temperature", 0.7)
    outcome = cli("same", "--against", "base", "--max-cost", 0.0001, "--fail-on-regression")
    assert (outcome.exit_code, server.requests) == (0, [])
    assert "same is identical" in outcome.stdout
    assert "No setting or prompt differs" in outcome.stderr
    assert "Nothing was bought: all 24 requests" in outcome.stderr
    assert not list(benchmark_dir.rglob(".aider.lent.json"))


@pytest.mark.parametrize(
    "change", [("--fresh",), ("--temperature", 1), ("--max-tokens", "8k"), ("--model", "openai/other")]
)
def test_another_model_or_parameter_gets_no_saved_reply(cli, baseline, server, change):
    baseline(2, "--max-tokens", 500)
    assert cli("change", "--against", "base", *change).exit_code == 0
    assert [request["max_tokens"] for request in server.requests] == [8192 if "8k" in change else 500] * 2


def test_another_address_gets_no_saved_reply(cli, baseline):
    baseline(2)
    with LoopbackModel(respond) as other:
        assert "api_base" in cli("change", "--against", "base", "--api-base", other.url).stderr
    assert len(other.requests) == 2


def test_failures_that_return_first_raise_no_alarm(cli, baseline, server, benchmark_dir):
    """Each exercise that the baseline passed and this run fails has ended before any pass is answered."""
    baseline(100, "--tries", 1)
    failures_are_in = threading.Event()

    def noisy(request):
        number = int(asked_about(request)[4:])
        if (number % 4 < 2) == (number % 5 == 0):
            return answering(0)
        failures_are_in.wait(120)
        return answering(42)

    def release():
        while not failures_are_in.is_set():
            if len(list(benchmark_dir.glob("*--change/*/*/*/*/.aider.results.json"))) >= 50:
                failures_are_in.set()
            failures_are_in.wait(0.05)

    server.respond = noisy
    threading.Thread(target=release, daemon=True).start()
    outcome = cli(
        "change", "--against", "base", "--prompts", "harmless.py", "-t", 100, "--fail-on-regression", "--json"
    )
    assert failures_are_in.is_set()
    assert (outcome.exit_code, verdict(outcome)["verdict"]) in ((4, "undecided"), (0, "cleared"))


def test_killed_and_continued_it_reaches_the_same_verdict_at_the_same_exercise(cli, start, baseline, server):
    baseline(40)
    command = ("--against", "base", "--prompts", "harmful.py", "--json", "-t", 3, "--fresh")
    undisturbed = verdict(cli("calm", *command))
    server.requests.clear()
    server.respond = lambda request: Drip() if len(server.requests) > 9 else respond(request)
    process = start("killed", *command)
    wait_until(lambda: len(server.requests) > 9, process)
    process.kill()
    process.wait()
    server.respond = respond
    assert verdict(cli("--diffs", "base", "killed", "--json"))["conclusion"] == "too_few_pairs"
    assert verdict(cli("killed", "--cont", "--json"))["sentence"].replace("killed", "calm") == undisturbed["sentence"]
    assert undisturbed["conclusion"] == "worse"


def test_a_seed_chooses_what_it_does_without_a_baseline(cli, baseline, server, results):
    baseline(12)
    cli("plain", "--no-aider", *QUICK, "-n", 4, "--seed", 7)
    cli("change", "--against", "base", "-n", 4, "--seed", 7)
    assert results("change").keys() == results("plain").keys()
    assert verdict(cli("change", "--cont", "-n", -1, "--json"))["pairs"] == 12


def test_errors_clear_nothing(cli, baseline, server):
    baseline(12)
    server.respond = lambda request: Refusal(400) if asked_about(request)[-1] in "147" else respond(request)
    outcome = cli("change", "--against", "base", "--fresh", "--fail-on-regression", "--json")
    assert (outcome.exit_code, verdict(outcome)["conclusion"]) == (4, "too_few_pairs")


def test_a_run_by_aiders_harness_can_be_the_baseline(cli, tiny_set, benchmark_dir):
    tiny_set("bowling", "pov", "proverb", "wordy", "zipper", "unused")
    (original,) = (ROOT / "tests" / "data" / "original-runs").glob("*-a")
    assert "--model" in cli("change", "--against", original, "-l", "python").stderr
    outcome = cli("change", "--against", original, "-l", "python", "--model", "reference", *QUICK, "--json")
    (path,) = benchmark_dir.glob("*--change")
    scored = [id for id, result in load_run(original).results.items() if "python/" in id and not result.errored]
    assert (list(load_run(path).results), verdict(outcome)["pairs"]) == (scored, len(scored))


def test_a_limit_still_prints_the_record_or_the_comparison(cli, baseline, server):
    baseline(12)
    capped = cli("change", "--against", "base", "--fresh", "--max-cost", 0.3)
    assert (capped.exit_code, "is undecided" in capped.stdout) == (1, True)
    assert "--max-cost" in capped.stderr.splitlines()[-1]

    server.requests.clear()
    server.respond = lambda request: server.closed.wait(1.1) or answering(42)
    timed = cli("timed", *local(server), *QUICK, "--max-time", "1s")
    assert (timed.exit_code, "--max-time" in timed.stderr.splitlines()[-1]) == (1, True)
    assert yaml.safe_load(timed.stdout)[0]["test_cases"] == len(server.requests) <= 1


@pytest.mark.parametrize(
    "change", [("--prompts", "retry.py"), ("--prompts", "long.py"), ("--fresh",), ("--model", "openai/b", *PRICES)]
)
def test_a_dry_run_is_within_a_fifth_of_what_the_run_then_costs(cli, baseline, server, benchmark_dir, change):
    baseline(8)
    (benchmark_dir.parent / "long.py").write_text(f'instructions_addendum = "{"Take care. " * 400}"')
    command = ("change", "--against", "base", *change)
    estimate = yaml.safe_load(cli(*command, "--dry-run").stdout)
    assert (server.requests, list(benchmark_dir.glob("*change")), estimate["exercises_in_all_runs"]) == ([], [], 8)
    assert estimate["exercises"] == {"python": " ".join(f"task{number}" for number in range(8))}
    assert cli(*command).exit_code == 0
    record = record_of(cli("--stats", "change"))
    assert estimate["cost"] == pytest.approx(record["total_cost"] - record.get("reused_cost", 0), rel=0.2)


def test_a_dry_run_says_what_it_goes_by_and_what_a_budget_can_detect(cli, tiny_set, server):
    tiny_set(*(f"task{number}" for number in range(225)))
    guess = yaml.safe_load(cli("run", "--model", "gpt-4o", "--dry-run").stdout)  # with no key
    assert 0 < guess["cost_range"][0] < guess["cost"] < guess["cost_range"][1]
    assert ("assuming" in guess["based_on"][0], "a drop of 10 points" in guess["detectable_drop"]) == (True, True)
    assert yaml.safe_load(cli("run", *local(server), "--dry-run").stdout)["cost"] is None

    trial = cli("trial", *local(server), *QUICK, *PRICES, "-n", 4, "-k", "task1")
    assert "projected for the 111 selected" in trial.stderr
    whole = record_of(trial)["total_cost"] * 225 / 4
    informed = yaml.safe_load(cli("run", *local(server), *PRICES, "--dry-run", "--max-cost", whole / 2.01).stdout)
    assert (informed["based_on"], informed["cost"]) == ([record_of(trial)["dirname"]], pytest.approx(whole, rel=0.01))
    assert informed["within_max_cost"].startswith("111 exercises detect a drop of 15")


def test_repeating_the_command_with_cont_keeps_the_baselines_whole_selection(cli, baseline, benchmark_dir):
    baseline(4)
    (path,) = benchmark_dir.glob("*--base/*/*/*/task0/.aider.results.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"exception": "The provider failed."}))
    for _ in range(2):
        cli("change", "--cont", "--against", "base", "-l", "python")
        assert len(load_run(next(benchmark_dir.glob("*--change"))).selection) == 4
