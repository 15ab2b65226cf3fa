"""The commands that only read runs. Each returns the exit status, and imports only the view that it shows."""

from collections.abc import Sequence
from pathlib import Path

from polyglot_harness.cli.options import Options
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.selection import comma_list, language_list
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import check_languages, narrow
from polyglot_harness.userfiles import benchmark_dir
from polyglot_harness.views import summary
from polyglot_harness.views.text import tell, warn

_YAML = (".yml", ".yaml")


def runs_of(options: Options) -> list[Run]:
    """Those that are named, as if they held only the languages that are asked for."""
    names, languages = [name for name in options.names or [] if not _is_leaderboard(name, options)], _languages(options)
    runs = catalog.load_runs(names) if names or not options.names else []
    check_languages(runs, languages if runs else None, warn)
    return [narrow(run, languages) for run in runs]


def _is_leaderboard(name: str, options: Options) -> bool:
    return bool(options.report) and name.lower().endswith(_YAML)


def _languages(options: Options) -> set[str] | None:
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
    names, page = options.names or [], options.report
    if options.diffs:
        from polyglot_harness.views import diffs

        sides = [cell for name in names for cell in catalog.by_cell(catalog.load_experiment(name))]
        return diffs.show_diffs(sides, _languages(options), options.style, options.fail_on_regression, options.margin)
    if page and page.suffix != ".html" and (page.suffix.lower() in _YAML or catalog.find_experiments(str(page))):
        raise BadInput(f"--report first takes the page to write, as in: --report report.html {page}")
    runs = runs_of(options)
    if options.show:
        from polyglot_harness.views.show import show

        show(runs, comma_list(options.keywords))
    elif options.by_exercise:
        summary.show_by_exercise(runs, options.json)
    elif options.markdown:
        from polyglot_harness.solving.templates import load_prompts

        summary.show_table(runs, load_prompts(prompts, None))
    elif options.stats:
        summary.show_stats(runs, options.json)
    if page or options.graphs:
        from polyglot_harness.views.page import write_graphs, write_report

        if page:
            leaderboards = [Path(name) for name in names if _is_leaderboard(name, options)]
            write_report(page, runs, leaderboards, is_narrowed=bool(options.stats_languages or options.languages))
        if options.graphs:
            write_graphs(benchmark_dir() / "graphs", runs)
    return 0
