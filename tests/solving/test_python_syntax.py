import ast
import gc

import pytest

from polyglot_harness.exercises.fair import python as fair_python
from polyglot_harness.solving.feedback import lint

SOURCE = "import leap\n" + "leap.is_leap(1, [2, [3]])\n" * 300 + "missing\n"
USES = {
    "lint": lambda: lint({"a.py": SOURCE}),
    "fair": lambda: list(fair_python.uses(SOURCE)),
}


@pytest.mark.parametrize("use", USES)
def test_another_parse_in_the_midst_of_ours_changes_nothing(use):
    """A collection is where another thread gets its turn."""
    expected, interruptions = USES[use](), []

    def parse_too(phase, _):
        if phase == "start" and len(interruptions) < 20:
            interruptions.append(ast.parse("[[1]]"))

    threshold = gc.get_threshold()
    gc.callbacks.append(parse_too)
    gc.set_threshold(100)
    try:
        assert USES[use]() == expected
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(parse_too)
    assert expected and interruptions
