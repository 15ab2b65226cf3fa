"""The commands that only read runs. Each returns the exit status, and imports only the view that it shows."""

from collections.abc import Sequence
from pathlib import Path

from polyglot_harness.cli.options import Options
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.selection import comma_list, language_list
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Run
from polyglot_harness.userfiles import benchmark_dir
from polyglot_harness.views import summary
from polyglot_harness.views.text import tell

_YAML = (".yml", ".yaml")


def languages_of(options: Options) -> set[str] | None:
    if not options.show and (options.keywords or options.num_tests is not None):
        tell("Warning: --keywords and --num-tests do not narrow a report. --stats-languages does.")
    return set(language_list(options.stats_languages or options.languages)) or None


def show_outcome(runs: Sequence[Run], options: Options) -> int:
    """End a run with its record or, if it has a baseline, with the comparison."""
    status = int(any(result.errored for run in runs for result in run.results.values()))
    if not (against := runs[0].against):
        summary.show_ending(runs, options.json)
        return status
    from polyglot_harness.views import diffs

    tell(diffs.describe_payment(runs))
    sides = [catalog.load_baseline(against), *catalog.by_cell(runs)]
    verdict = diffs.show_diffs(sides, None, options.style, options.fail_on_regression)
    return verdict if options.fail_on_regression else status


def show_reports(options: Options, prompts: Path) -> int:
    names, languages = options.names or [], languages_of(options)
    if options.show:
        from polyglot_harness.views.show import show

        show(catalog.load_runs(names), comma_list(options.keywords), languages or set())
        return 0
    if options.diffs:
        from polyglot_harness.views import diffs

        sides = [cell for name in names for cell in catalog.load_cells(name)]
        return diffs.show_diffs(sides, languages, options.style, options.fail_on_regression, options.margin)
    runs = _write_page(options.report, names, languages) if options.report else catalog.load_runs(names)
    if options.by_exercise:
        summary.show_by_exercise(runs, languages, options.json)
    elif options.markdown:
        from polyglot_harness.solving.templates import load_prompts

        summary.show_table(runs, languages, load_prompts(prompts, None))
    elif options.stats:
        summary.show_stats(runs, languages, options.json)
    if options.graphs:
        from polyglot_harness.views.page import write_graphs

        for path in write_graphs(benchmark_dir() / "graphs", runs, languages):
            tell(f"Wrote {path}")
    return 0


def _write_page(page: Path, names: list[str], languages: set[str] | None) -> list[Run]:
    from polyglot_harness.views.page import write_report

    if page.suffix != ".html" and (page.suffix.lower() in _YAML or catalog.find_experiments(str(page))):
        raise BadInput(f"--report first takes the page to write, as in: --report report.html {page}")
    leaderboards = [Path(name) for name in names if name.lower().endswith(_YAML)]
    names = [name for name in names if Path(name) not in leaderboards]
    runs = catalog.load_runs(names) if names or not leaderboards else []
    write_report(page, runs, leaderboards, languages)
    tell(f"Wrote {page}")
    return runs
