"""Why a candidate differs, and what it costs: planted changes are found, and none is invented."""

import json
import random
from dataclasses import replace

from loopback import Answer, LoopbackModel, text_of
from made_runs import USAGE, make_run, result_for, run_in_memory, settings_for
from polyglot_harness.records import Failure, Try
from polyglot_harness.runs.logbook import Event, Kind
from polyglot_harness.settings import Agent
from polyglot_harness.stats import causes
from polyglot_harness.stats.compare import compare
from support import answering, asked_about, local, make_set

# pytest would take most of the time. This says what it would.
TESTS = "python=grep -q oops answer.py && echo 'E   NameError: name oops is not defined'; grep -q 42 answer.py"
PLANTED = {
    "a placeholder in place of code": answering("0  # ... rest unchanged ..."),
    "a refusal": "I'm sorry, but I can't help with that.",
    "a malformed edit: unfinished": "answer.py\n```python\ndef answer():",
    "out of tokens: cut at the token limit": Answer("answer.py\n```python\ndef ans", finish="length"),
    "the error NameError": answering("oops"),
    "a retry with no edit": "The code looks right to me.",
    "a much longer reply than the other side's": None,
}


def noisy(planted, seed):
    """Exercises differ in difficulty, and now and then any of the behaviours comes by itself."""

    def respond(request):
        name, is_retry = (
            asked_about(request),
            len(request["messages"]) > first_request.setdefault("size", len(request["messages"])),
        )
        rng = random.Random(f"{seed} {name} {is_retry}")
        passes = rng.random() < (0.1, 0.2, 0.5, 0.9)[int(name[4:]) % 4]
        ordinary = (
            "Here it is. " * rng.randint(1, 6) + "\n\n" + answering(42 if passes else rng.randint(1, 9) + 10 * is_retry)
        )
        if (
            "Changed" in text_of(request)
            and random.Random(name).random() < 0.7
            and (is_retry or "retry" not in planted)
        ):
            return PLANTED[planted] or "Let me think this through. " * 40 + "\n\n" + ordinary
        return rng.choice(list(filter(None, PLANTED.values()))) if rng.random() < 0.08 else ordinary

    first_request = {}
    return respond


def test_each_planted_cause_is_the_first_one_listed(cli, benchmark_dir, tmp_path):
    make_set(benchmark_dir / "polyglot-benchmark", [f"task{number}" for number in range(34)])
    (tmp_path / "changed.py").write_text('instructions_addendum = "Changed: edit {file_list}."\n')
    with LoopbackModel(noisy("", "base")) as server:
        options = (*local(server), "--test-command", TESTS, "--no-lint", "-t", 4)
        assert cli("base", *options).exit_code == 0
        for number, planted in enumerate(PLANTED):
            server.respond = noisy(planted, number)
            # Without --cont, a run whose first five replies are all cut stops itself.
            assert cli(f"v{number}", "--cont", *options, "--prompts", "changed.py").exit_code == 0
    found = json.loads(cli("--diffs", "base", *(f"v{number}" for number in range(len(PLANTED))), "--json").stdout)
    assert [[cause["behaviour"] for cause in each["causes"][:1]] for each in found] == [[name] for name in PLANTED]
    first = found[0]["causes"][0]
    assert (first["excerpt"], first["try_number"], first["out_of"]) == ("return 0 # ... rest unchanged ...", 1, 34)
    assert first["exercise"] in {change["exercise"] for change in found[0]["lost"]} & set(first["exercises"])
    line = f"a placeholder in place of code: {first['baseline']} -> {first['candidate']} of 34"
    assert all(line in cli("--diffs", "base", "v0", *style).stdout for style in ((), ("--markdown",)))


def test_with_no_change_few_comparisons_list_a_cause_or_claim_a_change_in_cost(monkeypatch):
    rng, events = random.Random(0), {}
    replies = ["I cannot do that.", "+    pass  # ... rest unchanged ...", "E   TypeError: no", "E   KeyError: 1", ""]

    def run(name, exercises):
        results = []
        for number, (chance, size, habits) in enumerate(exercises):
            tries, log = [], []
            while len(tries) < 2 and not (tries and tries[-1].passed):
                [text], passed = rng.choices(replies, habits), rng.random() < chance
                failure = None if passed else rng.choice([*Failure])
                tries.append(Try(passed=passed, failure=failure, edited=passed or rng.random() < 0.6))
                log += [
                    Event(len(tries), kind, text + " " * rng.randint(1, 200))
                    for kind in (Kind.REPLY, Kind.EDIT, Kind.TESTS)
                ]
            usage = replace(USAGE, cost=size * len(tries) * rng.lognormvariate(0, 0.6))
            marks = "".join("FP"[one.passed] for one in tries)
            results.append(result_for(f"python/e{number}", marks, tries=tuple(tries), usage=usage))
            events[name, f"e{number}"] = log
        return run_in_memory(name, results)

    monkeypatch.setattr(causes, "read_events", lambda folder: events[folder.parts[0], folder.name])
    found = []
    for _ in range(200):
        exercises = [
            (rng.betavariate(1 / 3, 1 / 3), rng.lognormvariate(0, 1), [rng.random() for _ in replies])
            for _ in range(34)
        ]
        found.append(compare(run("old", exercises), run("new", exercises)))
    listings = sum(bool(each.causes) for each in found)
    claims = sum("cheaper" in each.sentence or "costly" in each.sentence for each in found)
    print(f"Of 200, {listings} list a cause and {claims} claim a change in cost.")
    assert (listings <= 10, claims <= 10) == (True, True)
    assert sum(each.ratios["cost"].interval is not None for each in found) > 150


def test_a_clear_change_in_cost_or_in_the_first_try_is_in_the_last_sentence(tmp_path):
    rng = random.Random(0)

    def run(name, marks, cost):
        usages = [replace(USAGE, cost=cost * rng.uniform(0.8, 1.2)) for _ in range(60)]
        return run_in_memory(name, [result_for(f"go/e{n}", marks, usage=usage) for n, usage in enumerate(usages)])

    found = compare(run("base", "P", 1), run("terse", "FP", 0.78))
    low, high = found.ratios["cost"].interval
    assert -28 < low < -22 < high < -16
    assert found.sentence.startswith(
        f"Against base, terse is cleared, and {-found.ratios['cost'].change:.0f}% cheaper ({-high:.0f} to {-low:.0f}): "
    )
    assert "; its first-try rate changed by -100.0 points (-100.0 to -" in found.sentence
    assert "tokens" not in found.sentence


def test_an_agent_whose_calls_were_all_reused_is_identical():
    def run(name, **counts):
        return run_in_memory(
            name, [result_for("go/a", "P", testdir=name, usage=replace(USAGE, agent_calls=3, **counts))]
        )

    verdicts = [compare(run("old"), run("new", reused_calls=reused)).verdict for reused in (3, 2)]
    assert verdicts == ["identical", "undecided"]


def test_an_agents_habits_calls_and_set_up_are_compared(cli, benchmark_dir):
    for name, calls, tools in (("plain", 10, {"edit": 2}), ("noted", 14, {"edit": 2, "shell": 1})):
        usage = replace(USAGE, agent_calls=calls, agent_test_runs=len(tools) - 1)
        details = {"tools": tools, "setup_reached": {"files/AGENTS.md": True, "home/SKILL.md": False}}
        setup = {"files/AGENTS.md": f"Secret {name}.", f"home/{name}.md": "Secret."}
        results = {f"go/e{n}": result_for(f"go/e{n}", "P", usage=usage, details=details) for n in range(12)}
        events = [[(Kind.TOOL_CALL, "edit a.go"), (Kind.TOOL_CALL, "shell go test")][: len(tools)]]
        make_run(
            benchmark_dir,
            name,
            results,
            settings_for(agent=Agent("codex", setup=setup)),
            lambda _, events=events: events,
        )
    shown = cli("--diffs", "plain", "noted").stdout
    assert "the use of the tool shell: 0 -> 12 of 12\n    the candidate's go/e0, try 1: shell go test\n" in shown
    assert "a run of the tests by the agent: 0 -> 12 of 12" in shown
    assert "  files/AGENTS.md  changed\n  home/plain.md    removed\n  home/noted.md    added\n" in shown
    assert "Secret" not in shown + cli("--diffs", "plain", "noted", "--json").stdout
    assert "with 40% more calls (40 to 40)" in shown
    [row] = json.loads(cli("--stats", "noted", "--json").stdout)
    assert (row["tools"], row["agent_setup"]) == (
        {"edit": 24, "shell": 12},
        {"files/AGENTS.md": 12, "home/SKILL.md": 0},
    )
    assert "never reached the model: home/SKILL.md." in " ".join(row["caveats"])
