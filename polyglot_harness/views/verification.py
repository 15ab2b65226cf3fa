"""What --verify found."""

import math
from collections.abc import Sequence

import yaml

from polyglot_harness.records import Check

NEAR_THE_LIMIT = 0.25  # of the time limit: a slower machine or solution could cross it


def show_checks(checks: Sequence[Check], time_limit: float, isolation: str) -> int:
    """Print the findings as YAML, and return the exit status."""
    checks = sorted(checks, key=lambda check: check.id)
    broken = {check.id: check.fault for check in checks if check.fault}
    flaky = {check.id: check.flaky for check in checks if check.flaky}
    findings = {
        "isolation": isolation,
        "exercises": len(checks),
        "references_passed": len(checks) - len(broken) - len(flaky),
        "broken": broken,
        "flaky": flaky,
        "free_points": [check.id for check in checks if check.stub_passes],
        "names_never_shown": {check.id: ", ".join(check.unshown_names) for check in checks if check.unshown_names},
        "fix_not_held_by_tests": {each.id: ", ".join(each.untested_parts) for each in checks if each.untested_parts},
        "tests_skipped_by_default": {
            check.id: check.skipped_by_default for check in checks if check.skipped_by_default
        },
        "seconds_near_time_limit": {
            check.id: round(check.seconds, 1) for check in checks if check.seconds > NEAR_THE_LIMIT * time_limit
        },
    }
    print(yaml.safe_dump(findings, sort_keys=False, width=math.inf, allow_unicode=True), end="")
    return 1 if broken or flaky else 0
