"""--stats --markdown: one table to post, with a row for each setting."""

import json
from collections.abc import Iterator, Sequence

from polyglot_harness.errors import BadInput
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.conditions import conditions, identity
from polyglot_harness.stats.figures import Record
from polyglot_harness.stats.outcomes import Languages, check_languages
from polyglot_harness.stats.standings import Standing, standings_of
from polyglot_harness.views.local_paths import folders_of, without_paths
from polyglot_harness.views.text import code_block, code_span, counted, duration

_NOT_CHOSEN = ("dirname", "test_cases", "commit_hash", "isolation", "against", "stopped_early_at", "left_out")
_WORTH_SAYING_WHEN_SHARED = (
    *("model", "agent", "edit_format", "editor_model"),
    *("temperature", "reasoning_effort", "thinking_tokens", "max_tokens"),
)


def show_summary(runs: Sequence[Run], languages: Languages = None) -> None:
    """Whatever a user or a model wrote goes in code, where no viewer acts on it."""
    check_languages(runs, languages)
    if not (standings := standings_of(runs, languages)):
        raise BadInput("There is no result to report.")
    choices = [_choices(standing) for standing in standings]
    keys = dict.fromkeys(key for own in choices for key in own)
    differing = [key for key in keys if len({own.get(key) for own in choices}) > 1]
    shared = [f"{key} {choices[0][key]}" for key in _WORTH_SAYING_WHEN_SHARED if key in keys and key not in differing]
    lines = _table(standings, [{key: own.get(key, "") for key in differing} for own in choices])
    if shared:
        lines += ["", f"{'Every row has' if len(standings) > 1 else 'Measured with'} {', '.join(shared)}."]
    if caveats := list(_caveats(standings)):
        lines += ["", "**Caveats**", "", *code_block(caveats)]
    print("\n".join(lines))


def _choices(standing: Standing) -> dict[str, str]:
    """The setting as its record gives it, less what was only observed, with each value as Markdown."""
    run = standing.runs[0]
    chosen = identity(run)
    if run.manifest:
        chosen |= conditions(run.manifest, ()) | {"api_base": run.manifest.settings.address}
    flat = _flat({key: value for key, value in chosen.items() if key not in _NOT_CHOSEN})
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in flat.items()}
    folders = folders_of(run)
    return {key: code_span(without_paths(text, folders)) for key, text in texts.items() if flat[key] is not None}


def _flat(row: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in row.items():
        inner = "" if key == "model_settings" else f"{prefix}{key}."
        flat |= _flat(value, inner) if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _table(standings: Sequence[Standing], differences: Sequence[dict[str, str]]) -> list[str]:
    most_tries = max(standing.tries for standing in standings)
    figures = [_figures(standing, most_tries) for standing in standings]
    header = ["run", *map(code_span, differences[0]), *figures[0]]
    alignment = [":--"] * (1 + len(differences[0])) + ["--:"] * len(figures[0])
    rows = [
        [code_span(standing.label) + "".join(f" ({mark})" for mark in standing.marks), *own.values(), *numbers.values()]
        for standing, own, numbers in zip(standings, differences, figures, strict=True)
    ]
    # A bar ends a cell even inside code.
    cells = ([cell.replace("|", "\\|") for cell in row] for row in (header, alignment, *rows))
    return [f"| {' | '.join(row)} |" for row in cells]


def _figures(standing: Standing, most_tries: int) -> dict[str, str]:
    rates = {n: f"{rate:.1f}%" for n, rate in standing.rates.items()}
    rates[standing.tries] = f"**{rates[standing.tries]}**"
    repeats = f", {len(standing.runs)} repeats" if standing.repeats else ""
    speed = standing.pooled["tokens_per_second"]
    return {
        "exercises": f"{standing.cases}{repeats}",
        **{f"passed in {counted(n, 'try', 'tries')}": rates.get(n, "") for n in range(1, most_tries + 1)},
        "95% interval": "{:.1f} to {:.1f}".format(*standing.interval),
        "well formed": f"{standing.pooled['percent_cases_well_formed']:.1f}%",
        "cost per run": "unknown" if standing.cost is None else f"${standing.cost * standing.cases:,.2f}",
        "time per exercise": duration(standing.seconds or 0),
        "tokens/s": f"{speed:,.0f}" if speed else "",
    }


def _caveats(standings: Sequence[Standing]) -> Iterator[str]:
    """One that every row shares is said once, without a name."""
    shared = [caveat for caveat in standings[0].caveats if all(caveat in other.caveats for other in standings)]
    yield from shared
    for standing in standings:
        yield from (f"{standing.label}: {caveat}" for caveat in standing.caveats if caveat not in shared)
