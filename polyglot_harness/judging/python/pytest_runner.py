"""Run pytest inside the sandbox, and write each test's outcome to the file named first. Imports nothing of ours."""

import gc
import json
import random
import site
import sys
from pathlib import Path
from typing import Any


class OutcomeWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes: dict[str, str] = {}
        self.imported = True

    def pytest_collection(self) -> None:
        # The collector was off while pytest loaded. The solution gets it back, with pytest's own objects set aside.
        gc.freeze()
        gc.enable()
        random.seed(0)

    def pytest_collectreport(self, report: Any) -> None:
        self.imported &= not report.failed

    def pytest_runtest_logreport(self, report: Any) -> None:
        # A plugin may add outcomes of its own, such as "rerun".
        if (report.passed and report.when == "call") or report.failed or report.skipped:
            so_far = self.outcomes.get(report.nodeid, "passed")
            self.outcomes[report.nodeid] = min(so_far, report.outcome, key=["failed", "skipped", "passed"].index)

    def pytest_sessionfinish(self) -> None:
        tests = [{"name": n, "outcome": outcome, "group": n.partition("[")[0]} for n, outcome in self.outcomes.items()]
        self.path.write_text(json.dumps({"built": self.imported, "whole": True, "tests": tests}))


if __name__ == "__main__":
    gc.disable()
    sys.path.append(sys.path.pop(0))  # the versions that an exercise requires come before the harness's
    import pytest

    # Python starts with -S, to hide installed packages; that also drops these builtins.
    site.setquit()
    site.sethelper()
    site.setcopyright()
    # Tests in a folder of their own import the exercise's packages by name.
    sys.path += [str(Path.cwd()), str(Path.cwd() / "src")]
    sys.exit(pytest.main(sys.argv[2:], plugins=[OutcomeWriter(Path(sys.argv[1]))]))
