"""A setting with all its repeats, or a published row, in one form for charts and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.figures import Record, leaderboard_figures, measurements, over_repeats, scores, total
from polyglot_harness.stats.outcomes import Languages, group_repeats, narrow, short_names, tries_of
from polyglot_harness.stats.stats import record
from polyglot_harness.views.local_paths import folders_of, without_paths
from polyglot_harness.views.text import printable, warn


@dataclass(frozen=True, kw_only=True)
class Standing:
    """Holds no local path. With repeats, each figure is their mean over the exercises that all of them finished."""

    label: str
    model: str
    edit_format: str
    cases: int
    rates: dict[int, float]  # percent passed, by number of tries; never empty
    interval: tuple[float, float]  # of the last rate
    cost: float | None  # dollars per exercise; None when unknown
    seconds: float | None  # per exercise
    prompts_digest: str | None
    marks: tuple[str, ...]
    # A published row has none of the rest.
    runs: tuple[Run, ...] = ()
    records: tuple[Record, ...] = ()  # one for each run
    pooled: Record = field(default_factory=dict)  # a record's figures, as if the repeats were one long run
    repeats: Record = field(default_factory=dict)  # a record's summary of the repeats
    caveats: tuple[str, ...] = ()

    @property
    def published(self) -> bool:
        return not self.runs

    @property
    def tries(self) -> int:
        return max(self.rates)

    @property
    def rate(self) -> float:
        return self.rates[self.tries]


def marks_of(row: Record) -> tuple[str, ...]:
    """The words that go wherever a score of another kind is shown. In a leaderboard's row the values are text."""

    def has(key: str) -> bool:
        return str(row.get(key) or False).lower() != "false"

    marks = {
        "self-check": has("self_check"),
        "stopped early": has("stopped_early_at"),
        "fair": has("fair"),
        "saw the tests": row.get("agent_workspace") == "tests",
    }
    return tuple(mark for mark, holds in marks.items() if holds)


def standings_of(runs: Sequence[Run], languages: Languages) -> list[Standing]:
    """One for each setting. A run that has no result to show is left out, with a warning."""
    narrowed = [narrow(run, languages) for run in {run.path: run for run in runs}.values()]
    for run in narrowed:
        if not run.results:
            warn(f"{run.name} has no result to show, and is left out.")
    settings: list[list[Run]] = []
    for group in group_repeats([run for run in narrowed if run.results]):
        settings += [group] if _finished_by_all(group) else [[run] for run in group]
    names = [first.manifest.cell_name if others and first.manifest else first.name for first, *others in settings]
    return [_standing(label, group) for label, group in zip(short_names(names), settings, strict=True)]


def _standing(label: str, runs: Sequence[Run]) -> Standing:
    records = tuple(map(record, runs))
    first, tries, shared = records[0], min(map(tries_of, runs)), _finished_by_all(runs)
    pool = replace(runs[0], results={f"{run.name}/{id}": run.results[id] for run in runs for id in shared})
    results = list(pool.results.values())
    pooled = leaderboard_figures(pool, tries) | scores(results, tries) | measurements(results)
    repeats = over_repeats(runs) if len(runs) > 1 else {}
    low, high = repeats[f"mean_pass_interval_{tries}"] if repeats else pooled[f"pass_interval_{tries}"]
    cost = total(results, "cost") / len(results)
    # aider's harness gives a cost of 0 for a price that it does not know.
    price_known = pooled["price_known"] if pool.manifest else cost > 0
    folders = folders_of(runs[0])
    return Standing(
        label=label,
        model=printable(without_paths(_solver(first), folders)),
        edit_format=printable(first["edit_format"] or ""),
        cases=len(shared),
        rates={n: pooled[f"pass_rate_{n}"] for n in range(1, tries + 1)},
        interval=(low, high),
        cost=cost if price_known else None,
        seconds=total(results, "duration") / len(results),
        prompts_digest=first.get("prompts_digest"),
        marks=tuple(dict.fromkeys(mark for row in records for mark in marks_of(row))),
        runs=tuple(runs),
        records=records,
        pooled=pooled,
        repeats=repeats,
        caveats=tuple(printable(without_paths(caveat, folders)) for caveat in _caveats(runs, records)),
    )


def _solver(row: Record) -> str:
    models = " + ".join(filter(None, (row["model"], row.get("editor_model"))))
    if "agent" not in row:
        return models
    return str(row["agent"]) if models == "agent" else f"{row['agent']} with {models}"


def _finished_by_all(runs: Sequence[Run]) -> list[str]:
    return [id for id in runs[0].results if all(id in run.results for run in runs)]


def _caveats(runs: Sequence[Run], records: Sequence[Record]) -> Iterator[str]:
    """One that all the repeats share is said once."""
    each = [row.get("caveats", []) for row in records]
    shared = [caveat for caveat in each[0] if all(caveat in caveats for caveats in each)]
    yield from shared
    for run, caveats in zip(runs, each, strict=True):
        yield from (f"Repeat {repeat_of(run)}: {caveat}" for caveat in caveats if caveat not in shared)


def repeat_of(run: Run) -> int:
    return run.manifest.repeat if run.manifest else 1
