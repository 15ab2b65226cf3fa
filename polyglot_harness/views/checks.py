"""What --dry-run and --verify found: what a run would cost and could show, and what is wrong with a set."""

import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby
from typing import Any

import yaml

from polyglot_harness.control import Limits
from polyglot_harness.models.forecast import Forecast
from polyglot_harness.records import Check
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Plan
from polyglot_harness.stats.inference import NOISE, detectable_drop, first_look
from polyglot_harness.views.text import as_yaml, print_json

NEAR_THE_LIMIT = 0.25  # of the time limit: a slower machine or solution could cross it


def show_estimate(plans: Sequence[Plan], forecasts: Sequence[Forecast], limits: Limits, as_json: bool) -> None:
    ids = sorted({forecast.exercise_id.partition("/") for forecast in forecasts})
    costs = _total([forecast.cost for forecast in forecasts])
    tests = sum(forecast.test_seconds for forecast in forecasts) / limits.test_slots
    seconds = [max(each / limits.threads, tests) for each in _total([each.model_seconds for each in forecasts]) or ()]
    least, likeliest, most = (str(timedelta(seconds=round(each))) for each in seconds)
    found: dict[str, Any] = {
        "runs": [catalog.undated(plan.path.name) for plan in plans],
        "exercises": {language: " ".join(id[2] for id in own) for language, own in groupby(ids, lambda id: id[0])},
        "exercises_in_all_runs": len(forecasts),
        "cost": costs and round(costs[1], 4),
        "cost_range": costs and [round(costs[0], 4), round(costs[2], 4)],
        "time": likeliest,
        "time_range": f"{least} to {most}",
        "based_on": list(dict.fromkeys(forecast.basis for forecast in forecasts)),
        **_what_it_can_show(plans, costs[1] if costs else None, seconds[1], limits),
    }
    if as_json:
        print_json(found)
    else:
        print(as_yaml(found), end="")


def _what_it_can_show(plans: Sequence[Plan], cost: float | None, seconds: float, limits: Limits) -> dict[str, Any]:
    size, repeats = len(plans[0].manifest.selection), max(plan.manifest.repeat for plan in plans)
    found: dict[str, Any] = {"detectable_drop": _in_words(size, repeats)}
    for name, limit, whole in (("max_cost", limits.max_cost, cost), ("max_time", limits.max_time, seconds)):
        if limit is not None and whole and limit < whole:
            found[f"within_{name}"] = _in_words(int(size * limit / whole), repeats)
    if plans[0].manifest.against and (earliest := first_look(size)) < size:
        found["early_stop"] = (
            f"These figures are for all {size} exercises. A clear answer ends the run sooner, at best after "
            f"{earliest}, and costs that much less."
        )
    return found


def _in_words(exercises: int, repeats: int) -> str:
    if drop := detectable_drop(exercises * repeats):
        return f"{exercises} exercises detect a drop of {drop:g} points four times in five, at {NOISE:.0%} noise."
    return f"{'1 exercise is' if exercises == 1 else f'{exercises} exercises are'} too few to detect a drop reliably."


def _total(ranges: Sequence[tuple[float, ...] | None]) -> tuple[float, float, float] | None:
    """The exercises' ranges are not independent, since one change moves them all, so their ends are added."""
    known = [each for each in ranges if each]
    least, likeliest, most = (sum((each[end] for each in known), 0.0) for end in range(3))
    return (least, likeliest, most) if len(known) == len(ranges) else None


def show_checks(checks: Sequence[Check], time_limit: float, isolation: str) -> int:
    """Print the findings as YAML, and return the exit status."""
    checks = sorted(checks, key=lambda check: check.id)
    broken = {check.id: check.fault for check in checks if check.fault}
    flaky = {check.id: check.flaky for check in checks if check.flaky}
    slow = [check for check in checks if check.seconds > NEAR_THE_LIMIT * time_limit]
    findings = {
        "isolation": isolation,
        "exercises": len(checks),
        "references_passed": len(checks) - len(broken) - len(flaky),
        "broken": broken,
        "flaky": flaky,
        "free_points": [check.id for check in checks if check.stub_passes],
        "names_never_shown": {check.id: ", ".join(check.unshown_names) for check in checks if check.unshown_names},
        "fix_not_held_by_tests": {each.id: ", ".join(each.untested_parts) for each in checks if each.untested_parts},
        "tests_skipped_by_default": {each.id: each.skipped_by_default for each in checks if each.skipped_by_default},
        "seconds_near_time_limit": {check.id: round(check.seconds, 1) for check in slow},
    }
    print(yaml.safe_dump(findings, sort_keys=False, width=math.inf, allow_unicode=True), end="")
    return 1 if broken or flaky else 0
