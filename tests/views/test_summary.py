import json
import shlex
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import yaml
from markdown_it import MarkdownIt

from loopback import LoopbackModel
from made_runs import DATE, ORIGINAL_A, USAGE, make_repeats, make_run, result_for, settings_for
from polyglot_harness import __version__
from polyglot_harness.runs.rundir import Against, load_run
from polyglot_harness.settings import Chat, ModelSettings, Settings
from polyglot_harness.views.summary import show_ending
from support import answering, local, make_set, record_of


class Rendered(HTMLParser):
    """The Markdown as a viewer shows it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.cells = set(), []
        self.feed(MarkdownIt().enable("table").render(markdown).partition("</table>")[0].replace("\n", ""))
        header, *rows = self.cells
        self.rows = [dict(zip(header, row, strict=True)) for row in rows]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.cells.append([])
        elif tag in ("th", "td"):
            self.cells[-1].append("")

    def handle_data(self, data):
        self.cells[-1][-1] += data


def at(temperature, **changes):
    return Settings(solver=Chat(ModelSettings(name="openai/m", temperature=temperature, **changes)))


def test_each_setting_has_a_row_that_says_what_differs(cli, benchmark_dir):
    make_repeats(benchmark_dir, "cold", [["P", "FP", "FF", "FF"], ["P", "P", "FP", "FF"]], settings=at(0.0))
    make_run(benchmark_dir, "warm", ["P", "FF", "FF", "FF", "E"], at(0.7, extra_params={"top_p": 0.9}))
    shown = cli("--stats", "cold", "warm", "--markdown").stdout
    cold, warm = Rendered(shown).rows
    assert warm == {
        "run": "warm (fair, unfinished)",
        "temperature": "0.7",
        "extra_params.top_p": "0.9",
        "exercises": "4",
        "passed in 1 try": "25.0%",
        "passed in 2 tries": "25.0%",
        "95% interval": "4.6 to 69.9",
        "well formed": "100.0%",
        "cost per run": "$0.04",
        "cost per solved": "$0.0400",
        "time per exercise": "5.00 s",
        "tokens/s": "50",
    }
    assert (cold["temperature"], cold["exercises"], cold["passed in 2 tries"]) == ("0.0", "4, 2 repeats", "62.5%")
    assert cold["cost per run"] == "$0.04"
    assert "Every row has model `openai/m`, edit_format `whole`, prompts_digest" in shown
    assert "\nwarm: The run is not finished" in shown


def test_an_address_is_shown_only_where_the_rows_differ_in_it(cli, benchmark_dir):
    for name in ("one", "two"):
        make_run(benchmark_dir, name, ["P"], at(0.0, api_base=f"http://{name}.test/v1"))
    rows = Rendered(cli("--stats", "one", "two", "--markdown").stdout).rows
    assert [row["api_base"] for row in rows] == ["http://one.test/v1", "http://two.test/v1"]
    assert "one.test" not in cli("--stats", "one", "--markdown").stdout


def test_names_stay_text_and_no_local_path_is_left(cli, benchmark_dir):
    agent = f"/srv/secret/agent --config {benchmark_dir}/a.yml | tee `x` <b>"
    make_run(benchmark_dir, "a|b @you", ["P"], settings_for("ollama//srv/secret/m.gguf", agent=agent))
    make_run(benchmark_dir, "again", ["P"], settings_for("reference", replay=f"/srv/secret/{DATE}--old", tries=3))
    shown = cli("--stats", "a|b @you", "again", ORIGINAL_A, "--markdown").stdout
    rendered = Rendered(shown)
    assert [row["run"] for row in rendered.rows] == ["a|b @you (fair)", "again (fair)", "fixture-a (unfinished)"]
    assert rendered.rows[0]["agent"] == "…/agent --config …/a.yml | tee `x` <b>"
    assert [row["passed in 3 tries"] for row in rendered.rows] == ["", "100.0%", ""]
    assert rendered.rows[2]["cost per run"] == "unknown"
    assert "b" not in rendered.tags
    assert not any(path in shown for path in ("secret", str(benchmark_dir), str(ORIGINAL_A.parent)))


def test_a_self_check_is_marked_in_its_row(cli, benchmark_dir):
    make_run(benchmark_dir, "run", ["P"], settings_for("reference"))
    assert Rendered(cli("--stats", "--markdown").stdout).rows[0]["run"] == "run (self-check, fair)"


def test_a_run_with_no_result_gives_no_table(cli, benchmark_dir):
    make_run(benchmark_dir, "run", [None])
    refused = cli("--stats", "run", "--markdown")
    assert (refused.exit_code, refused.stdout) == (2, "")


def test_the_table_and_the_record_say_enough_to_repeat_the_run(cli, benchmark_dir, tmp_path):
    make_set(benchmark_dir / "mine", ["one", "two", "three"])
    (tmp_path / "terse.py").write_text('test_failures = "Fix {file_list}."\n')
    with LoopbackModel(lambda request: answering(42)) as server:
        options = ("-l", "python", "--tries", 3, "--max-tokens", 900, "--prompts", "terse.py", "-n", 2, "--seed", 5)
        first = cli(
            "run", *local(server), "--exercises-dir", "mine", "--test-command", "python=true", "--no-fair", *options
        )
        shown = cli("--stats", "run", "--markdown").stdout
        assert (command := record_of(first)["command"]) in shown
        assert cli(*shlex.split(command)[1:], "--api-base", server.url).exit_code == 0
    one, other = (load_run(path).manifest for path in benchmark_dir.glob("*--run"))
    assert (one.settings, one.selection, one.command) == (other.settings, other.selection, other.command)
    assert f"polyglot-harness {__version__}" in shown
    assert "\n+Fix {file_list}.\n" in shown


@pytest.mark.parametrize(
    "last, next_step", [("FF", f"--show {DATE}--run"), ("E", f"{DATE}--run --cont")], ids=["finished", "unfinished"]
)
def test_on_a_terminal_a_run_ends_with_a_few_lines(benchmark_dir, capsys, monkeypatch, last, next_step):
    run = make_run(benchmark_dir, "run", ["P", "FP", "FF", last])
    show_ending([run])
    assert yaml.safe_load(capsys.readouterr().out)[0]["pass_num_2"] == 2
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show_ending([run])
    shown = capsys.readouterr().out
    assert len(shown.splitlines()) <= 10
    assert shown.endswith(f"{next_step}\n")
    if last == "FF":
        for words in ("50.0% (95% interval 15.0 to 85.0)", "First try  25.0%", "$0.04 in total", "tests failed: 2"):
            assert words in shown
    assert ("not finished" in shown) == (last == "E")


def test_a_demo_brings_no_warning(cli):
    shown = cli("demo", "--demo", "-k", "leap")
    assert (shown.exit_code, "Warning" in shown.stderr, record_of(shown)["self_check"]) == (0, False, True)


def priced(root, name, passes, cost, **options):
    usage, ids = replace(USAGE, cost=cost), [f"go/e{number:02}" for number in range(40)]
    results = {id: result_for(id, "P" if n < passes else "FF", usage=usage) for n, id in enumerate(ids)}
    return make_run(root, name, results, **options)


def test_the_cheapest_setting_that_is_not_clearly_worse_is_named(cli, benchmark_dir):
    for name, passes, cost in (("large", 32, 0.4), ("medium", 30, 0.06), ("small", 10, 0.01)):
        priced(benchmark_dir, name, passes, cost)
    shown = cli("--stats", "large", "medium", "small", "--markdown").stdout
    assert [row["cost per solved"] for row in Rendered(shown).rows] == ["$0.5000", "$0.0800", "$0.0400"]
    assert "not clearly worse than the best, `large`, is `medium` (undecided)." in shown
    rows = yaml.safe_load(cli("--stats", "large", "medium", "small").stdout)
    assert [row.get("cheapest_not_worse") for row in rows] == [None, True, None]
    assert "`large` is the best, and also the cheapest" in cli("--stats", "large", "small", "--markdown").stdout


def test_the_list_says_which_run_was_which_and_what_was_paid(cli, benchmark_dir):
    base = priced(benchmark_dir, "base", 40, 0.01, settings=settings_for(prompts={"system": "Edit."}))
    changed = settings_for("openai/other", prompts={"system": "Hurry."})
    priced(benchmark_dir, "v2", 10, 0.02, settings=changed, against=Against(baseline=(base.name,)))
    make_run(benchmark_dir, "v3", [None], against=Against(baseline=("gone",)))
    data = json.loads(cli("--list", "--json").stdout)
    assert [[row[key] for key in ("name", "pass_rate", "baseline", "verdict", "paid")] for row in data["settings"]] == [
        ["base", 100, None, None, 0.4],
        ["v2", 25, "base", "worse", 0.8],
        ["v3", None, "gone", None, 0],
    ]
    assert (data["settings"][1]["differs"], data["total_paid"]) == (
        ["model openai/other", "prompt system changed"],
        1.2,
    )
    lines = [" ".join(line.split()) for line in cli("--list").stdout.splitlines()]
    assert lines[2].endswith("25.0% of 40, fair base model openai/other, prompt system changed worse $0.8000")
    assert lines[-1] == "total $1.2000"
