"""The figures of a setting with all its repeats, and of a published row, for summaries, tables and charts."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from polyglot_harness.errors import BadInput
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats import inference, outcomes
from polyglot_harness.stats.local_paths import folders_of, without_paths
from polyglot_harness.stats.outcomes import Warn, finished, group_repeats, name_of, short_names
from polyglot_harness.stats.record import Record, figures, measurements, record, worth_saying
from polyglot_harness.stats.words import printable
from polyglot_harness.userfiles import read_text

MAX_LEADERBOARD_CHARACTERS = 1_000_000  # over a thousand rows


class Score:
    """Holds no local path. With repeats, each figure is their mean over the exercises that all of them finished."""

    published = False

    def __init__(self, label: str, runs: Sequence[Run]) -> None:
        self.label = label
        self.runs = tuple(runs)
        used = _fit_to_average(runs)
        self.records = tuple(map(record, used))  # one for each repeat that is in the figures
        first, folders = self.records[0], folders_of(used[0])
        self.model = printable(without_paths(_solver(first), folders))
        self.edit_format = printable(first["edit_format"] or "")
        self.prompts_digest = first.get("prompts_digest")
        self.marks = tuple(dict.fromkeys(mark for row in self.records for mark in _marks_of(row)))

        own = {f"Repeat {run.repeat}": row.get("caveats", ()) for run, row in zip(used, self.records, strict=True)}
        gaps = [f"Repeat {run.repeat} is not finished, and is not in the figures." for run in runs if run not in used]
        self.caveats = [printable(without_paths(caveat, folders)) for caveat in each_once(own) + gaps]

        shared = _finished_by_all(used)
        results = [run.results[id] for run in used for id in shared]
        self.cases = len(shared)
        self.tries = tries = min(run.tries for run in used)
        pool = replace(used[0], tries=tries, results={str(number): result for number, result in enumerate(results)})
        self.pooled = figures(pool) | measurements(results)  # as if the repeats were one long run
        self.repeats = _over_repeats(used, shared, tries) if used[1:] else {}
        self.rates: dict[int, float] = {n: self.pooled[f"pass_rate_{n}"] for n in range(1, tries + 1)}
        self.rate = self.rates[tries]  # in percent, as is its interval
        self.interval = self.repeats.get(f"mean_pass_interval_{tries}") or self.pooled[f"pass_interval_{tries}"]

        # Per exercise, and not from the record's totals, which are rounded. A cost of None is unknown.
        self.cost = sum(each.usage.cost for each in results) / len(results) if self.pooled["price_known"] else None
        self.seconds = sum(each.usage.duration for each in results) / len(results)
        failures = Counter(outcomes.why_failed(each, tries) for each in results if not each.passed_within(tries))
        self.failures = {words: count / len(used) for words, count in failures.most_common()}


class Published:
    """A leaderboard's row, with as much of a Score as it gives. Raises ValueError for a row that makes no sense."""

    published = True

    def __init__(self, row: dict[str, str]) -> None:
        given = {n: _number(row, f"pass_rate_{n}", 100) for n in range(1, 100)}
        self.rates = {n: rate for n, rate in given.items() if rate is not None}
        self.label = self.model = printable(row.get("model", ""))
        self.cases = math.ceil(_number(row, "test_cases") or 0)
        for key, value in (("model", self.model), ("test_cases", self.cases), ("pass_rate_N", self.rates)):
            if not value:
                raise ValueError(f"{key} is missing.")
        self.edit_format = printable(row.get("edit_format", ""))
        self.prompts_digest = row.get("prompts_digest")
        self.marks = _marks_of(row)
        self.tries = max(self.rates)
        self.rate = self.rates[self.tries]
        # From the rate, since in some published rows pass_num and test_cases do not give it.
        self.interval = [100 * end for end in inference.wilson(self.rate / 100, self.cases)]
        # Published rows give a cost of 0 for a price that was not known.
        cost = _number(row, "total_cost") if row.get("price_known", "").lower() != "false" else None
        self.cost = cost / self.cases if cost else None
        self.seconds = _number(row, "seconds_per_case")


def _marks_of(row: Record) -> tuple[str, ...]:
    """The words that go wherever a score of another kind is shown. In a leaderboard's row the values are text."""
    marks = {"self-check": "self_check", "stopped early": "stopped_early_at", "fair": "fair"}
    found = [mark for mark, key in marks.items() if str(row.get(key) or False).lower() != "false"]
    found += ["unfinished"] * (str(row.get("finished")).lower() == "false" and "stopped early" not in found)
    return (*found, *["saw the tests"] * (row.get("agent_workspace") == "tests"))


def scores_of(runs: Sequence[Run], warn: Warn = lambda line: None) -> list[Score]:
    """One for each setting that has a result to show."""
    for run in runs:
        if not finished(run):
            warn(f"{run.name} has no result to show, and is left out.")
    settings: list[list[Run]] = []
    for group in group_repeats(filter(finished, runs)):
        settings += [group] if _finished_by_all(_fit_to_average(group)) else [[run] for run in group]
    return list(map(Score, short_names(list(map(name_of, settings))), settings))


def scores_to_report(runs: Sequence[Run], warn: Warn) -> list[Score]:
    if not (scores := scores_of(runs, warn)):
        raise BadInput("There is no result to report.")
    return scores


def best_value(scores: Sequence[Score]) -> tuple[Score, Score, str] | None:
    """The best of several settings, the cheapest that is not clearly worse, and its verdict against the best."""
    if len(rivals := [score for score in scores if "self-check" not in score.marks]) < 2:
        return None
    from polyglot_harness.stats.compare import compare  # the record of one run does without its slow import

    best = max(rivals, key=lambda score: (score.rate, -(score.cost or 0)))
    for score in sorted((score for score in rivals if score.cost is not None), key=lambda score: score.cost or 0):
        if (found := compare(best.runs, score.runs)).pairs and found.verdict != "worse":
            return best, score, found.verdict
    return None


def records(runs: Sequence[Run]) -> list[Record]:
    """Each run's record, with what the others add to it."""
    scores = scores_of(runs) if runs[1:] else []
    value = best_value(scores)
    added = {
        run.path: worth_saying({"repeats": score.repeats, "cheapest_not_worse": value and value[1] is score})
        for score in scores
        for run in score.runs
    }
    return [record(run) | added.get(run.path, {}) for run in runs]


def run_list() -> Record:
    """Every setting in the benchmark directory, oldest first, and what was paid for them all."""
    settings = group_repeats(sorted(catalog.newest_first(), key=lambda run: (run.repeat, run.name)))
    rows = []
    for label, runs in zip(short_names(list(map(name_of, settings))), settings, strict=True):
        score = next(iter(scores_of(runs)), None)
        row: Record = {"name": label, "runs": [run.name for run in runs], "model": score and score.model}
        row |= {"pass_rate": score and score.rate, "test_cases": score.cases if score else 0}
        row |= {"marks": score.marks if score else ["unfinished"], **_beside_baseline(runs)}
        is_known = not any(result.usage.unpriced_calls for run in runs for result in run.results.values())
        rows.append(row | {"paid": round(sum(run.paid for run in runs), 6), "price_known": is_known})
    return {"settings": rows, "total_paid": round(sum(row["paid"] for row in rows), 6)}


def _beside_baseline(runs: Sequence[Run]) -> Record:
    from polyglot_harness.stats.compare import chosen_differences, compare

    if not (against := runs[0].against):
        return dict.fromkeys(("baseline", "differs", "verdict"))
    with suppress(BadInput):  # the baseline is gone
        old = catalog.load_baseline(against)
        differs = [f"{name} {both.candidate}" for name, both in chosen_differences(old[0], runs[0]).items()]
        return {"baseline": catalog.undated(name_of(old)), "differs": differs, "verdict": compare(old, runs).verdict}
    return {"baseline": catalog.undated(min(against.names)), "differs": None, "verdict": None}


def _fit_to_average(repeats: Sequence[Run]) -> Sequence[Run]:
    """A repeat that --against added and stopped midway must not shrink the others to its few exercises."""
    return [run for run in repeats if outcomes.is_whole(run)] or repeats


def _finished_by_all(runs: Sequence[Run]) -> list[str]:
    return sorted(set.intersection(*({result.id for result in finished(run)} for run in runs)))


def _over_repeats(runs: Sequence[Run], shared: Sequence[str], tries: int) -> Record:
    repeats = len(runs)
    summary: Record = {"runs": repeats, "test_cases": len(shared)}
    for n in range(1, tries + 1):
        passes = [sum(run.results[id].passed_within(n) for run in runs) for id in shared]
        summary[f"mean_pass_rate_{n}"] = round(100 * sum(passes) / (repeats * len(shared)), 1)
        summary[f"mean_pass_interval_{n}"] = [round(100 * end, 1) for end in inference.mean_interval(passes, repeats)]
    for k in range(1, repeats + 1):
        summary[f"pass_at_{k}"] = round(100 * inference.pass_at_k(passes, repeats, k), 1)
    return summary


def _solver(row: Record) -> str:
    models = " + ".join(filter(None, (row["model"], row.get("editor_model"))))
    if "agent" not in row:
        return models
    return str(row["agent"]) if models == "agent" else f"{row['agent']} with {models}"


def each_once(caveats: dict[str, Sequence[str]]) -> list[str]:
    """One that all have is said once, and any other after the name of its owner."""
    shared = [each for each in next(iter(caveats.values()), ()) if all(each in own for own in caveats.values())]
    return shared + [f"{name}: {each}" for name, own in caveats.items() for each in own if each not in shared]


def read_leaderboard(path: Path, warn: Warn) -> list[Published]:
    text = read_text(path)
    if len(text) > MAX_LEADERBOARD_CHARACTERS:
        raise BadInput(f"{path} is longer than the limit of {MAX_LEADERBOARD_CHARACTERS:,} characters.")
    try:
        # Nodes, rather than values, keep line numbers and keep a model named 3.10 from becoming 3.1.
        documents = [each for each in yaml.compose_all(text, Loader=yaml.SafeLoader) if each.value]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise BadInput(printable(f"{path} is not valid YAML: {cause}")) from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a leaderboard.") from None
    if not documents:
        raise BadInput(f"{path} has no leaderboard rows.")
    scores = []
    for node in (row for each in documents for row in (each.value if isinstance(each, yaml.SequenceNode) else [each])):
        place = f"{path}, row at line {node.start_mark.line + 1}"
        try:
            if _number(row := _plain_values(node), "test_cases") == 0:
                warn(f"{place} has no exercises, and is left out.")
            else:
                scores.append(Published(row))
        except ValueError as error:
            raise BadInput(printable(f"{place}: {error}")) from None
    return scores


def _plain_values(node: yaml.Node) -> dict[str, str]:
    if not isinstance(node, yaml.MappingNode):
        raise ValueError("a leaderboard is a list of records, such as --stats prints.")
    row: dict[str, str] = {}
    for key, value in node.value:
        name = str(key.value).strip().lower() if isinstance(key, yaml.ScalarNode) else ""
        if name in row:
            raise ValueError(f"{name} is given twice. Is the dash before the next row missing?")
        if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
            row[name] = value.value.strip()
    return row


def _number(row: dict[str, str], key: str, most: int = 10**9) -> float | None:
    if not (written := row.get(key)):
        return None
    with suppress(ValueError):
        if 0 <= (number := float(written.removeprefix("$").removesuffix("%"))) <= most:
            return number
    raise ValueError(f"{key} is {written[:40]!r}, but must be a plain number from 0 to {most:,}, such as 12.5.")
