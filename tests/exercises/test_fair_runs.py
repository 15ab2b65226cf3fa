"""The fair rules, through the command line and a loopback model."""

import pytest

from loopback import LoopbackModel, text_of
from polyglot_harness.exercises.workspace import write_files
from support import answering, asked_about, local, make_set, record_of

TEST = "from answer import answer, UNIT\nfrom units import METRE\n\ndef test_answer():\n    assert answer() == 42\n"
REFERENCE = "UNIT = 'secret unit'\n\ndef answer():\n    return 42\n"


@pytest.fixture
def fair_set(benchmark_dir):
    """In `hidden`, the tests use a name that only the reference has. In `solved`, the stub already passes."""
    root = make_set(benchmark_dir / "polyglot-benchmark", ["hidden", "solved"])
    practice = root / "python" / "exercises" / "practice"
    write_files(practice / "hidden", {"answer_test.py": TEST, ".meta/example.py": REFERENCE, "units.py": "METRE = 1\n"})
    write_files(practice / "solved", {"answer.py": "def answer():\n    return 42\n"})
    return root


def test_a_fair_run_shows_more_leaves_out_solved_stubs_and_is_kept_apart(cli, fair_set, benchmark_dir):
    with LoopbackModel(lambda request: answering(42)) as server:
        plain = record_of(cli("plain", *local(server), "--tries", 1, "--no-fair"))
        ordinary = "".join(map(text_of, server.requests))
        fair = record_of(cli("fair", *local(server), "--tries", 1))
        assert record_of(cli("fair", "--cont", "-n", 2)) == fair | {"command": f"{fair['command']} --num-tests 2"}
    (request,) = server.requests[2:]
    assert asked_about(request) == "hidden"
    assert "UNIT = ..." in text_of(request) and "METRE = 1" in text_of(request)
    assert "secret unit" not in text_of(request)
    assert "UNIT" not in ordinary and "METRE" not in ordinary
    assert (fair["fair"], list(fair["left_out"]), fair["test_cases"]) == (True, ["python/solved"], 1)
    assert [caveat for caveat in fair["caveats"] if "price is unknown" not in caveat] == []
    assert (plain.get("fair", False), plain["test_cases"]) == (False, 2)
    assert "Only some of these ran under the fair rules" in cli("--diffs", "plain", "fair").output
    refused = cli("plain", "--cont", "--fair")
    assert refused.exit_code == 2 and "fair" in refused.stderr


def test_an_agent_is_shown_the_same(cli, fair_set, benchmark_dir):
    cli("run", "--agent", "cat {prompt_file}", "--tries", 1)
    (history,) = benchmark_dir.glob("*--run/python/exercises/practice/hidden/.aider.chat.history.md")
    assert history.read_text().count("UNIT = ...") == 2  # as it was sent, and as the agent printed it


def test_a_selection_of_solved_stubs_is_refused(cli, fair_set, benchmark_dir):
    outcome = cli("run", "--model", "reference", "-k", "solved")
    assert outcome.exit_code == 2 and "its stub already passes" in outcome.stderr
    assert not list(benchmark_dir.rglob(".aider.results.json"))
