from html.parser import HTMLParser

from markdown_it import MarkdownIt

from made_runs import DATE, ORIGINAL_A, make_repeats, make_run, settings_for
from polyglot_harness.settings import Chat, ModelSettings, Settings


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
    make_run(benchmark_dir, "warm", ["P", "FF", "FF", "E"], at(0.7, extra_params={"top_p": 0.9}))
    shown = cli("--stats", "cold", "warm", "--markdown").stdout
    cold, warm = Rendered(shown).rows
    assert warm == {
        "run": "warm",
        "temperature": "0.7",
        "extra_params.top_p": "0.9",
        "exercises": "4",
        "passed in 1 try": "25.0%",
        "passed in 2 tries": "25.0%",
        "95% interval": "4.6 to 69.9",
        "well formed": "100.0%",
        "cost per run": "$0.04",
        "time per exercise": "5.00 s",
        "tokens/s": "50",
    }
    assert (cold["temperature"], cold["exercises"], cold["passed in 2 tries"]) == ("0.0", "4, 2 repeats", "62.5%")
    assert cold["cost per run"] == "$0.04"
    assert "Every row has model `openai/m`, edit_format `whole`." in shown
    assert "\nwarm: 1 of 4 exercises errored" in shown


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
    assert [row["run"] for row in rendered.rows] == ["a|b @you", "again", "fixture-a"]
    assert rendered.rows[0]["agent"] == "…/agent --config …/a.yml | tee `x` <b>"
    assert [row["passed in 3 tries"] for row in rendered.rows] == ["", "100.0%", ""]
    assert rendered.rows[2]["cost per run"] == "unknown"
    assert "b" not in rendered.tags
    assert not any(path in shown for path in ("secret", str(benchmark_dir), str(ORIGINAL_A.parent)))


def test_a_self_check_is_marked_in_its_row(cli, benchmark_dir):
    make_run(benchmark_dir, "run", ["P"], settings_for("reference"))
    assert Rendered(cli("--stats", "--markdown").stdout).rows[0]["run"] == "run (self-check)"


def test_a_run_with_no_result_gives_no_table(cli, benchmark_dir):
    make_run(benchmark_dir, "run", [None])
    refused = cli("--stats", "run", "--markdown")
    assert (refused.exit_code, refused.stdout) == (2, "")
