"""The docs stay true."""

import os
import re

import typer

import benchmark
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def options_page():
    lines = [
        "# Options",
        "",
        "`benchmark.py [NAME]... [OPTIONS]`, or `polyglot-harness` once installed. Defaults are in brackets.",
    ]
    panel = None
    for option in typer.main.get_command(benchmark.app).params[1:]:
        if option.rich_help_panel != panel:
            panel = option.rich_help_panel
            lines += ["", f"## {panel}", "", "| option | meaning |", "|---|---|"]
        flags = " ".join(filter(None, [", ".join(option.opts), option.metavar]))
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
