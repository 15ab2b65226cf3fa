"""The docs stay true."""

import os
import re

import typer

import benchmark
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def options_page():
    lines = [
        "# Options",
        "",
        "The command is `uv run benchmark.py [NAME]... [OPTIONS]`, or `polyglot-harness` once it is installed.",
        "Each default is in brackets.",
    ]
    panel = None
    for option in typer.main.get_command(benchmark.app).params[1:]:
        if option.rich_help_panel != panel:
            panel = option.rich_help_panel
            lines += ["", f"## {panel}", "", "| option | meaning |", "|---|---|"]
        flags = " ".join(filter(None, [", ".join(option.opts + option.secondary_opts), option.metavar]))
        lines.append(f"| `{flags}` | {option.help} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_the_help_text():
    page = ROOT / "docs" / "options.md"
    if os.environ.get("POLYGLOT_UPDATE_DOCS"):
        page.write_text(options_page())
    assert page.read_text() == options_page(), "run this test with POLYGLOT_UPDATE_DOCS=1"


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_api_example_prints_what_it_says(benchmark_dir, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example) != []


def test_links_to_headings_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())]
    assert links
    assert [link for link in links if link[2] not in anchors(link[0].parent / (link[1] or link[0].name))] == []


def test_every_command_uses_flags_that_exist():
    options = typer.main.get_command(benchmark.app).params
    flags = {"--help", *(flag for option in options for flag in option.opts + option.secondary_opts)}
    commands = [line for page in PAGES for line in re.findall(r"benchmark\.py ([^`'\"#\n]*)", page.read_text())]
    used = {flag for command in commands for flag in re.findall(r"(?<!\S)--?[a-z][a-z-]*", command)}
    assert "--against" in used
    assert used - flags == set()
