"""The page, in real Chromium. Drawing the charts is slow, so the tests share a few pages."""

import io
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from made_runs import DATE, ORIGINAL_A, ORIGINAL_B, USAGE, make_repeats, make_run, result_for, settings_for
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Failure, Try
from polyglot_harness.runs.logbook import EVENTS, HISTORY, Kind
from polyglot_harness.runs.rundir import Against
from polyglot_harness.runs.tries import unified_diff
from polyglot_harness.settings import Agent
from polyglot_harness.stats import inference
from polyglot_harness.views import page as page_module
from polyglot_harness.views.page import charts, write_report
from support import need

MARKUP = "</script><img src=x onerror='window.hacked=1'><!--<script> $\\frac$ {{ 7 * 7 }}"
MARKED_UP = "<img src=z> $\\frac$"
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
    "--disable-smooth-scrolling",  # or text moves under the mouse while a test selects it
]
WIDE, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 800}
IDS = [f"{language}/e{number:02}" for language in ("go", "java", "javascript") for number in range(75)]
ROWS = "#grid tbody tr:not([hidden]) th"

expect.set_options(timeout=60_000)


def events(exercise_id):
    edit = f"--- a\n+++ b\n@@ -1 +1 @@\n-stub\n+solution of {exercise_id}\n"
    task = "Solve it.\n" * 200
    return [[(Kind.MESSAGE, task), (Kind.REPLY, MARKUP), (Kind.EDIT, edit), (Kind.TESTS, "3 failed")]]


def report_of(root, runs, leaderboard=False):
    (root / "board.yml").write_text(LEADERBOARD)
    write_report(root / "report.html", runs, [root / "board.yml"] if leaderboard else [])
    return root / "report.html"


@pytest.fixture(scope="module")
def worse(tmp_path_factory):
    """225 exercises, of which the second run loses 12 and gains 1."""
    root = tmp_path_factory.mktemp("worse")
    old = dict.fromkeys(IDS, "P") | {"go/e00": "FF", "go/e70": "FF"}
    new = old | dict.fromkeys(IDS[1:13], "FF") | {"java/e00": "E", "go/e70": "FP"}
    tries = (
        Try(passed=False, failure=Failure.TESTS_FAILED, verdict=Failure.TESTS_FAILED, tests_passed=1, tests_failed=8),
    )
    new["go/e07"] = result_for("go/e07", "F", settings_for(MARKUP), tries=tries)
    runs = [
        make_run(root, "old", old, events=events),
        make_run(root, MARKED_UP, new, settings_for(MARKUP), events=events),
    ]
    return report_of(root, runs, leaderboard=True)


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    """Three settings with two repeats. The second loses 2 exercises in both, and 5 in one."""
    root = tmp_path_factory.mktemp("repeated")
    outcomes = {
        "cold": [["P"] * 20] * 2,
        "warm": [["FF"] * 7 + ["P"] * 13, ["FF"] * 2 + ["P"] * 18],
        "hot": [["P"] * 20, ["P"] * 19 + [None]],
    }
    return report_of(root, [run for name, marks in outcomes.items() for run in make_repeats(root, name, marks)])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """24 exercises, and an agent's unfinished run that has done 3 of them."""
    root = tmp_path_factory.mktemp("small")

    def timed(seconds, count):
        return {id: result_for(id, "P", usage=replace(USAGE, duration=seconds)) for id in IDS[:count]}

    def agents_events(_):
        calls = [(Kind.TOOL_CALL, 'shell {"command": "go vet"}'), (Kind.TOOL_RESULT, f"{root}/a.go:3: unused")]
        return [[*calls, (Kind.AGENT, "Logged to /srv/secret/agent.log"), (Kind.REPLY, "GET /api/v1/users")]]

    traceback = f'  File "/srv/secret place/chat.py", line 3\nOSError: {root}/{DATE}--begun/x is full'
    begun = dict.fromkeys(IDS[:24]) | timed(0.49, 2)
    begun["go/e02"] = result_for("go/e02", "E", exception=traceback, usage=replace(USAGE, duration=0.49))
    agent = settings_for(agent=Agent("/srv/secret/agent {files}", workspace="tests"), fair=False)
    cut_short = {"symptoms": {"replies": 2, "cut": 1}}
    trial = {id: replace(result, details=cut_short) for id, result in timed(0.44, 24).items()}
    runs = [
        make_run(root, "trial", trial, settings_for(replay="/srv/secret/old")),
        make_run(root, "begun", begun, agent, events=agents_events),
    ]
    return report_of(root, runs, leaderboard=True)


@pytest.fixture(scope="module")
def tab():
    need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        yield browser.new_page(offline=True)


@pytest.fixture
def visit(tab):
    """Open a report. It may ask for no other file, and report no fault."""
    requests, faults = set(), []
    listeners = {
        "request": lambda request: requests.add(request.url.partition("#")[0]),
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
    }
    opened = set()

    def visit(report, address="", size=WIDE):
        opened.add(report.as_uri())
        tab.set_viewport_size(size)
        tab.goto(report.as_uri() + address)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    assert (requests, faults) == (opened, [])


def printed(page):
    sheets = PdfReader(io.BytesIO(page.pdf(format="Letter"))).pages
    return [" ".join(sheet.extract_text().split()) + " " for sheet in sheets]


def cell(page, exercise, column):
    return page.locator(f"[data-exercise='{exercise}'] button").nth(column)


def test_the_grid_filters_and_a_cell_opens_its_transcript(visit, worse):
    page = visit(worse)
    rows = page.locator(ROWS)
    expect(rows).to_have_count(225)
    page.select_option("#language", "java")
    expect(rows).to_have_count(75)
    page.select_option("#outcome", "errored")
    expect(rows).to_have_text(["java/e00"])
    page.select_option("#language", "")
    page.select_option("#outcome", "disagree")
    expect(page.locator("#count")).to_have_text("13 of 225")
    page.fill("#search", " GO/E07")
    expect(rows).to_have_count(1)

    cell(page, "go/e07", 1).click()
    expect(page.locator("#transcript-title")).to_have_text("go/e07")
    expect(page.locator("#events h3")).to_contain_text(["Try 1: passed", "Try 1: 8 of 9 tests failed"])
    page.select_option("#beside", "-")
    expect(page.locator("#events h3")).to_have_text("Try 1: 8 of 9 tests failed")
    expect(page.locator("#events .added")).to_have_text("+solution of go/e07")
    page.get_by_label("Test output").check()
    expect(page.locator("#events pre")).to_have_text(["3 failed"])
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(page).not_to_have_url(re.compile("exercise="))


def test_the_address_holds_the_transcript_and_the_filters(visit, worse):
    page = visit(worse)
    page.select_option("#language", "go")
    page.fill("#search", "e0")
    cell(page, "go/e03", 1).click()
    page.get_by_label("Edits").check()
    page.reload()
    expect(page.locator("#transcript-facts")).to_contain_text(f"{MARKED_UP} · failed after 2 tries")
    expect(page.locator("#events summary")).to_contain_text(["Edit"])
    expect(page.locator("#events summary")).to_have_count(1)
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#count")).to_have_text("10 of 225")
    expect(page.locator("#search")).to_have_value("e0")
    page.go_forward()
    expect(page.locator("#events .added")).to_have_text("+solution of go/e03")


@pytest.mark.parametrize(
    ("address", "lacking"),
    [
        ("#exercise=go/e01&run=gone&outcome=lost-9", "outcome “lost-9” and no run “gone”"),
        ("#exercise=go/<b>gone&run=old&language=ada", "language “ada” and no exercise “go/<b>gone”"),
    ],
)
def test_an_address_of_something_that_is_not_there_says_so(visit, worse, address, lacking):
    page = visit(worse, address)
    expect(page.locator("#lacking")).to_have_text(f"This page has no {lacking}, which the link asks for.")
    expect(page.locator("#lacking")).to_be_in_viewport()
    expect(page.locator("#count")).to_have_text("225 of 225")
    expect(page.locator("dialog")).to_be_hidden()


def test_the_keyboard_and_the_back_button_work_as_in_other_pages(visit, repeated):
    page = visit(repeated)
    link = page.get_by_role("link", name="7 lost")
    link.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#search")).to_be_focused()

    cell(page, "python/e002", 1).focus()
    page.keyboard.press("Tab")
    expect(page.locator(".varies :focus")).to_have_css("outline-style", "solid")

    for exercise in ("python/e000", "python/e001", "python/e002"):
        cell(page, exercise, 2).press("Enter")
        expect(page.locator("#transcript-title")).to_have_text(exercise)
        page.keyboard.press("Escape")
        expect(page).not_to_have_url(re.compile("exercise="))
        expect(cell(page, exercise, 2)).to_be_focused()
    page.go_back()
    expect(page.locator("#count")).to_have_text("20 of 20")
    expect(page.locator("dialog")).to_be_hidden()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_a_clear_worse_names_the_runs_and_links_to_the_lost_and_gained(visit, worse):
    page = visit(worse)
    verdict = page.locator(".verdict.worse")
    expect(verdict).to_contain_text(f"{MARKED_UP} against old")
    expect(verdict).to_contain_text("-4.9 points")
    assert "candidate" not in verdict.inner_text().lower()
    verdict.get_by_role("link", name="12 lost").click()
    expect(page.locator(ROWS)).to_have_text(IDS[1:13])
    expect(page.locator("#grid")).to_be_in_viewport()
    verdict.get_by_role("link", name="1 gained").click()
    expect(page.locator(ROWS)).to_have_text(["go/e70"])
    expect(page.locator("#outcome option:checked")).to_have_text(f"Gained by {MARKED_UP}")


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    """The second run has another prompt and costs half. It loses 12 of 34 exercises by leaving a placeholder."""
    root, ids = tmp_path_factory.mktemp("lazy"), IDS[:34]

    def run(name, lost, cost):
        def story(id):
            lines = [*(f"step({number})" for number in range(120)), "pass // ... rest ..." if id in lost else "done()"]
            edit = "\n".join(["--- a.go", "+++ a.go", "@@ -1 +1 @@", "-stub", f"+// {id}", f"+{lines[-1]}"])
            asked = [(Kind.SYSTEM, f"Be {name}."), (Kind.MESSAGE, "Solve it.\n" * 200)]
            return [[*asked, (Kind.REPLY, "\n".join(lines)), (Kind.EDIT, edit), (Kind.TESTS, "Verdict")]]

        settings = settings_for(tries=1, prompts={"coder_role": f"Be {name}."})
        usages = {
            id: replace(USAGE, cost=cost * (1 + n % 3), lazy_comments=int(id in lost)) for n, id in enumerate(ids)
        }
        outcomes = {id: result_for(id, "F" if id in lost else "P", usage=usages[id]) for id in ids}
        return make_run(root, name, outcomes, settings, events=story)

    return report_of(root, [run("full", [], 0.02), run("brief", ids[10:22], 0.01)])


@pytest.mark.parametrize("size", [WIDE, PHONE], ids=["wide", "phone"])
def test_from_the_verdict_to_a_cause_and_to_both_runs_edits_without_losing_ones_place(visit, lazy, size):
    page = visit(lazy, size=size)
    verdict, cause = page.locator(".verdict.worse"), page.locator(".causes li").first
    expect(verdict.locator(".sentence")).to_be_in_viewport()
    expect(verdict.locator(".sentence")).to_contain_text(re.compile("full, brief is worse.*50% cheaper"))
    expect(verdict.locator("dd")).to_contain_text(["100.0% → 64.7%", "-50%", "coder_role"])
    expect(cause).to_contain_text(re.compile(r"placeholder.*pass // \.\.\. rest.*0 of 34.*12 of 34", re.DOTALL))

    link = cause.get_by_role("link", name="See it in go/e10")
    link.evaluate("link => scrollTo(0, link.offsetTop - 200)")
    place = link.bounding_box()
    link.click()
    expect(page.locator("[data-run=brief] .example")).to_have_text("pass // ... rest ...")
    expect(page.locator(".example")).to_be_in_viewport()

    page.get_by_label("Edits").check()
    before, after = (page.locator(f"[data-kind=Edit][data-run={run}] .added").last for run in ("full", "brief"))
    for line, text in ((before, "+done()"), (after, "+pass // ... rest ...")):
        expect(line).to_have_text(text)
        expect(line).to_be_in_viewport(ratio=0.99)
    assert (before.bounding_box()["y"] == after.bounding_box()["y"]) == (size == WIDE)
    page.get_by_label("Next exercise").click()
    expect(page.locator("#transcript-title")).to_have_text("go/e11")
    expect(page.locator("#place")).to_contain_text("2 of 12")

    page.get_by_label("Close").click()
    expect(page).not_to_have_url(re.compile("exercise="))
    expect(link).to_be_focused()
    assert link.bounding_box() == place

    verdict.get_by_role("link", name="go/e12").click()
    expect(page.locator(".parting")).to_be_in_viewport()
    expect(page.locator(".parting + .pair summary")).to_have_text(["Replyfull", "Replybrief"])
    page.go_back()
    cause.get_by_role("link", name="list all 12").click()
    expect(page.locator(ROWS)).to_have_text(IDS[10:22])


def test_an_open_transcript_takes_page_down_and_outlasts_a_dragged_selection(visit, worse):
    page = visit(worse, "#exercise=go/e01&run=old&beside=-")
    behind = page.evaluate("scrollY")
    page.keyboard.press("PageDown")
    page.wait_for_function("() => document.getElementById('reader').scrollTop > 300")
    assert page.evaluate("scrollY") == behind
    page.mouse.move(400, 400)
    page.mouse.down()
    page.mouse.move(5, 300, steps=8)
    page.mouse.up()
    assert page.evaluate("document.querySelector('dialog').open && String(getSelection())")
    page.mouse.click(5, 300)
    expect(page.locator("dialog")).to_be_hidden()


def test_a_pdf_has_every_row(visit, worse):
    sheets = printed(visit(worse))
    assert re.findall(r"\w+/e\d\d", "".join(sheets).partition("Every exercise")[2]) == IDS
    whole_charts = [("By try and edit format", "later tries"), ("Time in the solver", "seconds per exercise")]
    whole_charts += [("Cost against score", "cost per exercise"), ("Why exercises failed", "tests failed")]
    assert all(any(top in sheet and foot in sheet for sheet in sheets) for top, foot in whole_charts)


def test_an_open_transcript_is_printed_whole(visit, worse):
    text = "".join(printed(visit(worse, "#exercise=go/e01&run=old&beside=-")))
    assert (text.count("Solve it."), "3 failed" in text, "Every exercise" in text) == (200, True, False)


def test_markup_stays_text(visit, worse):
    page = visit(worse)
    page.locator("#grid button").first.click()
    expect(page.locator("[data-kind=Reply] pre")).to_have_text(MARKUP)
    expect(page.locator(".cards")).to_contain_text(MARKUP)
    expect(page.locator(".pass-rates svg")).to_contain_text(MARKED_UP)
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("window.hacked") is None


def test_published_rows_are_marked(visit, worse):
    page = visit(worse)
    expect(page.locator("figure svg")).to_have_count(5)
    marks = ["openai/m", "whole", "published, other prompts", "published, other prompts"]
    expect(page.locator("#leaderboard small")).to_contain_text(marks)
    expect(page.locator("#leaderboard .caveat")).to_contain_text("use --no-fair to compare with published ones")


def test_repeats_are_grouped_by_setting_and_exercises_that_vary_are_marked(visit, repeated):
    page = visit(repeated)
    expect(page.locator(".cards h2")).to_have_text(["cold", "warm", "hot"])
    expect(page.locator(".score strong")).to_have_text(["100.0%", "77.5%", "100.0%"])
    expect(page.locator(".cards")).to_contain_text("Over 2 repeats: 65.0%, 90.0%.")
    expect(page.locator(".cards .caveat")).to_contain_text(["Repeat 2 is not finished"])
    expect(page.locator(".cards")).to_contain_text("share of exercises that passed in at least one repeat is 90.0%")
    expect(page.locator("#grid [data-run]")).to_contain_text(["cold", "cold", "warm", "warm", "hot", "hot"])
    expect(page.locator(".failures svg")).to_contain_text("4.5 of 20")
    expect(page.locator(".verdict").first).to_contain_text("7 lost (2 in every repeat, 5 in only some)")
    expect(page.locator("#grid .varies")).to_have_count(10)
    page.select_option("#outcome", "varies")
    expect(page.locator(ROWS)).to_have_text([f"python/e00{number}" for number in range(2, 7)])
    cell(page, "python/e002", 3).click()
    expect(page.locator("#transcript-facts")).to_contain_text("warm-r2 · passed on try 1")


@pytest.mark.parametrize("report", ["repeated", "worse"])
def test_on_a_phone_every_run_is_in_view_and_the_charts_are_legible(visit, request, report):
    page = visit(request.getfixturevalue(report), size=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    row = page.locator("#grid tbody tr").first
    row.scroll_into_view_if_needed()
    for each in row.locator("th, button").all():
        expect(each).to_be_in_viewport(ratio=0.99)
    left_edges = "cells => cells.map(cell => cell.getBoundingClientRect().left)"
    assert row.locator("td").evaluate_all(left_edges) == page.locator("#grid [data-run]").evaluate_all(left_edges)
    pixels = "texts => texts.map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"  # noqa: E501
    assert min(page.locator("svg text").evaluate_all(pixels)) >= 10


def test_an_unfinished_run_with_too_few_pairs_says_so(visit, small):
    page = visit(small)
    expect(page.locator(".verdict.undecided")).to_contain_text("22 of the 24 pairs lack a result")
    expect(page.locator(".cards")).to_contain_text("its rates cover 2 of 24 exercises, since 1 errored")
    expect(cell(page, "go/e03", 1)).to_have_text("unfinished")
    cell(page, "go/e03", 1).click()
    expect(page.locator("#transcript-facts")).to_contain_text("begun · unfinished")


def test_a_small_sample_beside_the_leaderboard_gives_its_size(visit, small):
    caveats = visit(small).locator("#leaderboard .caveat")
    expect(caveats).to_contain_text(["trial has only 24 exercises", "begun has only 2 exercises"])


def test_a_diagnosis_is_shown_and_a_fair_score_is_kept_apart(visit, small):
    page = visit(small)
    expect(page.locator(".cards")).to_contain_text("24 of 48 replies were cut at the token limit")
    expect(page.locator(".pass-rates svg")).to_contain_text("trial · whole · fair")
    expect(page.locator("#leaderboard .ours small").first).to_contain_text("fair")
    expect(page.locator(".verdict")).to_contain_text("--no-fair")


def test_speed_is_drawn_unrounded(visit, small):
    page = visit(small)
    quick, slow = (
        page.locator(f".speed path[style*='fill: {charts.run_colour(index)}']").bounding_box() for index in (0, 1)
    )
    assert quick["width"] / slow["width"] == pytest.approx(0.44 / 0.49, abs=0.005)
    expect(page.locator(".speed svg")).to_contain_text("0.44 s")


def test_an_agents_tool_calls_are_shown_and_no_local_path_is(visit, small):
    page = visit(small, "#exercise=go/e02&run=begun&beside=-")
    expect(page.locator("[data-kind='Tool call'] pre")).to_have_text('shell {"command": "go vet"}')
    expect(page.locator("[data-kind='Tool result'] pre")).to_have_text("…/a.go:3: unused")
    expect(page.locator("[data-kind=Error] pre")).to_contain_text('File "…/chat.py", line 3')
    expect(page.locator("[data-kind=Reply] pre")).to_have_text("GET /api/v1/users")
    expect(page.locator(".cards")).to_contain_text("…/agent {files} with openai/m")
    expect(page.locator(".cards mark")).to_have_text(["fair", "unfinished", "saw the tests"])
    html = small.read_text()
    assert "secret" not in html
    assert small.parent.name not in html


def test_a_run_that_stopped_early_is_marked_and_keeps_its_sequential_verdict(visit, tmp_path):
    old = make_run(tmp_path, "old", dict.fromkeys(IDS, "P"))
    seen = 2 * inference.first_look(len(IDS))
    outcomes = dict.fromkeys(IDS) | dict.fromkeys(old.manifest.selector.ordered(IDS)[:seen], "FF")
    new = make_run(tmp_path, "new", outcomes, against=Against(baseline=(str(old.path),), stopped_at=seen))
    page = visit(report := report_of(tmp_path, [old, new]))
    expect(page.locator(".cards mark")).to_have_text(["stopped early"])
    expect(page.locator(".cards .caveat")).to_contain_text(["not a score to publish"])
    size = rf"new is worse: .* by -100.0 points \(sequential interval -100.0 to -[\d.]+, after {seen} of 225"
    expect(page.locator(".verdict.worse")).to_contain_text(re.compile(size))
    expect(page.locator("footer")).to_contain_text("sequential test")
    assert tmp_path.name not in report.read_text()


def test_left_out_exercises_tries_with_no_edit_and_changes_to_a_repository(visit, tmp_path):
    task, names = "python/a1d8785-add-support-of-pathlib-to-edit", [f"test_{number}" for number in range(28)]
    edit = unified_diff(Exercise("python", "a", tmp_path, (), (), ()), {"old.py": "x"}, {"old.py": None, "a": "y"})
    tries = [
        [(Kind.EDIT, edit), (Kind.TESTS, "traceback\n" * 500)],
        [(Kind.REPLY, "No."), (Kind.TESTS, "Again.")],
    ]
    failed = Try(passed=False, failure=Failure.TESTS_FAILED, tests_failed=28, failed_tests=tuple(names))
    outcomes = {task: result_for(task, "FF", tries=(failed, replace(failed, edited=False))), "go/ledger": None}
    run = make_run(tmp_path, "run", outcomes, events=lambda id: tries * (id == task), left_out={"go/ledger": "no test"})
    page = visit(report_of(tmp_path, [run]), size=PHONE)
    expect(page.locator(".lede")).to_contain_text("1 exercise in python, and 1 left out.")
    cell(page, "go/ledger", 0).click()
    expect(page.locator("#transcript-facts")).to_contain_text("left out: no test")
    page.get_by_label("Next exercise").click()
    expect(page.locator("#events .file")).to_contain_text(["--- old.py", "+++ /dev/null", "--- /dev/null", "+++ a"])
    expect(page.locator("#events .removed, #events .added")).to_have_count(2)
    page.get_by_label("Edits").check()
    expect(page.locator("#events pre").last).to_have_text("This try made no edit.")
    page.get_by_label("Test output").check()
    expect(page.locator("#events pre").first).to_have_text(" ".join(names))
    expect(page.locator("#events pre").first).to_be_in_viewport()


def test_a_leaderboard_alone_gives_a_page(visit, tmp_path):
    page = visit(report_of(tmp_path, [], leaderboard=True))
    expect(page.locator("h1")).to_have_text("Leaderboard")
    expect(page.locator("figure svg")).to_have_count(2)
    expect(page.locator("#leaderboard tbody th")).to_contain_text(["<img src=y>", "Unpriced"])


def test_a_run_by_aiders_harness_shows_outcomes_and_histories(visit, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-dummy-key-for-this-test")
    run_dir = shutil.copytree(ORIGINAL_A, tmp_path / ORIGINAL_A.name)
    history = b"> /opt/secret/bin/aider\n#### Said aloud \xff sk-a-dummy-key-for-this-test\n/benchmarks/secret/say.go:3"
    (run_dir / "go/exercises/practice/say" / HISTORY).write_bytes(history)
    (tmp_path / "board.yml").write_text(LEADERBOARD)
    assert cli("--report", "out/r.html", run_dir, ORIGINAL_B, "board.yml").exit_code == 0
    html = (tmp_path / "out/r.html").read_text()
    assert all(words in html for words in ("No config file found", "Unpriced", "p = 0.688"))
    assert not any(words in html for words in ("sk-a-dummy", "secret"))

    page = visit(tmp_path / "out/r.html", "#exercise=go/say&run=fixture-a&beside=-")
    expect(page.locator("#events h3")).to_have_text(["Try 1: failed", "Try 2: failed"])
    expect(page.locator("[data-kind=History] pre")).to_contain_text("Said aloud")
    page.get_by_label("Close").click()
    cell(page, "go/bowling", 1).click()
    expect(page.locator("#transcript-facts")).to_contain_text("passed on try 2")
    expect(page.locator("#events")).to_contain_text(f"{HISTORY} is missing or empty")
    page.get_by_label("Close").click()
    expect(page.locator("#exercises")).to_contain_text("No conversation was kept in fixture-b")
    page.select_option("#outcome", "none")
    expect(page.locator(ROWS)).to_contain_text(["python/pov"])


def test_huge_and_damaged_transcripts_are_cut_and_the_page_says_so(visit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page_module, "MAX_TRANSCRIPT_BYTES", 1_000_000)

    def huge(exercise_id):
        return [[(Kind.REPLY, exercise_id + "<" * 2 * page_module.MAX_EVENT_CHARACTERS + "last")]]

    run = make_run(tmp_path, "run", ["P"] * 8 + ["FF"] * 2, events=huge)
    (run.folder("python/e008") / EVENTS).write_text("not JSON\n")
    report = report_of(tmp_path, [run, make_run(tmp_path, "empty", [None])])
    assert report.stat().st_size < 1_100_000
    warnings = capsys.readouterr().err
    assert all(words in warnings for words in ("empty has no result", "7 of 10 conversations are left out"))

    page = visit(report, "#exercise=python/e009&run=run")
    expect(page.locator("#exercises .caveat").first).to_contain_text("7 of 10 conversations are left out")
    assert re.fullmatch(r"python/e009<+\s+\[50,015 characters left out.*\s+<+last\n", page.text_content("#events pre"))
    assert visit(report, "#exercise=python/e008&run=run").text_content("[data-kind=History] pre").startswith("# Try 1")
    visit(report, "#exercise=python/e007&run=run")
    expect(page.locator("#events")).to_contain_text("Try 1: passed")
    expect(page.locator("#events")).to_contain_text("--show run -k python/e007 prints it")


def test_runs_with_one_name_are_told_apart_without_their_paths(tmp_path):
    runs = [make_run(tmp_path / place, "run", ["P"]) for place in ("here", "there")]
    html = report_of(tmp_path, runs).read_text()
    assert f"{DATE}--run (1) and {DATE}--run (2)" in html
    assert tmp_path.name not in html


def test_a_bad_target_is_an_error(cli, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "board.yml").write_text(LEADERBOARD)
    refused = cli("--report", "file/below-a-file.html", "board.yml")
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
