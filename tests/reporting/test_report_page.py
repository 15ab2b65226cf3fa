import shutil

import pytest
from made_runs import ORIGINAL_A, ORIGINAL_B, make_repeats, make_run, settings_for
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from polyglot_harness.reporting.page import write_report
from polyglot_harness.reporting.transcripts import MAX_EVENT_CHARACTERS
from polyglot_harness.runs.logbook import EVENTS, HISTORY, Kind
from support import need

MARKUP = "</script><img src=x onerror='window.hacked=1'><!--<script> $\\frac$ {{ 7 * 7 }}"
LEADERBOARD = """
- {model: "<img src=y>", edit_format: diff, test_cases: 224, pass_rate_1: 20, pass_rate_2: 55.4, total_cost: 12}
- {model: Unpriced, edit_format: whole, test_cases: 225, pass_rate_1: 4, pass_rate_2: 8.0}
"""
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def events(exercise_id):
    edit = f"--- a\n+++ b\n@@ -1 +1 @@\n-stub\n+solution of {exercise_id}\n"
    return [[(Kind.MESSAGE, "Solve it."), (Kind.REPLY, MARKUP), (Kind.EDIT, edit), (Kind.TESTS, "3 failed")]]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    ids = [f"{language}/e{number:02}" for language in ("go", "java", "javascript") for number in range(75)]
    old = dict.fromkeys(ids, "P") | {"go/e00": "FF"}
    new = old | dict.fromkeys(ids[1:13], "FF") | {"java/e00": "E"}
    runs = [
        make_run(root, "old", old, events=events),
        make_run(root, "<img src=z> $\\frac$", new, settings_for(MARKUP), events=events),
    ]
    (root / "board.yml").write_text(LEADERBOARD)
    write_report(root / "report.html", runs, [root / "board.yml"], None)
    return root / "report.html"


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, report):
    page = browser.new_page(offline=True)
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert (requests, faults) == ([report.as_uri()], [])


def test_the_grid_filters_and_a_cell_opens_its_transcript(page):
    rows = page.locator("#grid tbody tr:not([hidden])")
    expect(rows).to_have_count(225)
    page.select_option("#language", "java")
    expect(rows).to_have_count(75)
    page.select_option("#outcome", "errored")
    expect(rows).to_contain_text(["java/e00"])
    page.select_option("#language", "")
    page.select_option("#outcome", "disagree")
    expect(page.locator("#count")).to_have_text("12 of 225")
    page.fill("#search", " GO/E07")
    expect(rows).to_have_count(1)

    rows.get_by_role("button", name="tests failed").click()
    expect(page.locator("#transcript-title")).to_have_text("go/e07")
    expect(page.locator("#events h3")).to_have_text("Try 1: tests failed")
    expect(page.locator("#events .added")).to_have_text("+solution of go/e07")
    page.get_by_label("Test output").check()
    expect(page.locator("#events pre")).to_have_text(["3 failed"])
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()


def test_markup_stays_text(page):
    page.locator("#grid button").first.click()
    expect(page.locator("[data-kind=Reply] pre")).to_have_text(MARKUP)
    expect(page.locator(".cards")).to_contain_text(MARKUP)
    expect(page.locator(".pass-rates svg")).to_contain_text("<img src=z> $\\frac$")
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None


def test_the_page_gives_the_verdict_marks_published_rows_and_fits_a_phone(page):
    expect(page.locator(".verdict")).to_contain_text("worse by 5.4 points")
    expect(page.locator("figure svg")).to_have_count(5)
    marks = ["openai/m", "whole", "published, other prompts", "published, other prompts"]
    expect(page.locator("#leaderboard small")).to_contain_text(marks)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_originals_runs_show_their_histories_without_keys(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-dummy-key-for-this-test")
    run_dir = shutil.copytree(ORIGINAL_A, tmp_path / ORIGINAL_A.name)
    (run_dir / "go/exercises/practice/say" / HISTORY).write_bytes(b"Said aloud \xff sk-a-dummy-key-for-this-test")
    (tmp_path / "board.yml").write_text(LEADERBOARD)
    assert cli("--report", "out/r.html", run_dir, ORIGINAL_B, "board.yml").exit_code == 0
    html = (tmp_path / "out/r.html").read_text()
    assert all(words in html for words in ("Said aloud", "No config file found", "Unpriced", "p = 0.688"))
    assert "sk-a-dummy" not in html


def test_repeats_and_unfinished_damaged_or_huge_parts_still_give_a_page(tmp_path, capsys):
    huge = "first" + "x" * 20 * MAX_EVENT_CHARACTERS + "last"
    runs = make_repeats(tmp_path, "run", [["P", "FF"], ["FF", None]], events=lambda _: [[(Kind.REPLY, huge)]])
    (runs[0].folder("python/e000") / EVENTS).write_text("not JSON\n")
    write_report(tmp_path / "r.html", [*runs, make_run(tmp_path, "empty", [None])], [], None)
    html = (tmp_path / "r.html").read_text()
    assert all(words in html for words in ("Over 2 repeats", ">unfinished<", "characters left out", "xlast", "# Try 1"))
    assert len(html) < len(huge) / 3
    assert "empty has no result" in capsys.readouterr().err


def test_a_leaderboard_alone_gives_a_page_and_a_bad_target_an_error(cli, tmp_path):
    (tmp_path / "board.yml").write_text(LEADERBOARD)
    write_report(tmp_path / "r.html", [], [tmp_path / "board.yml"], None)
    assert (tmp_path / "r.html").read_text().count("<svg") == 2
    refused = cli("--report", "r.html/below-a-file.html", ORIGINAL_A)
    assert refused.exit_code == 2
    assert "Cannot write" in refused.stderr


def test_graphs_are_written_as_images(cli, benchmark_dir, tmp_path):
    make_run(benchmark_dir, "run", ["P", "FP", "FF"])
    assert cli("--stats", "run", "--graphs").exit_code == 0
    images = {path.stem: Image.open(path) for path in tmp_path.rglob("*.png")}
    assert set(images) == {"pass-rates", "cost", "languages", "failures", "speed"}
    run_blue = (0x25, 0x63, 0xEB)
    for name in ("pass-rates", "cost", "languages", "speed"):
        assert run_blue in {colour for _, colour in images[name].convert("RGB").getcolors(1 << 24)}
