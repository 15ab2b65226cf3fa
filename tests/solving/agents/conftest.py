import json

import pytest

from support import make_set


@pytest.fixture
def tiny_set(benchmark_dir):
    return lambda *names: make_set(benchmark_dir / "polyglot-benchmark", names)


@pytest.fixture
def results(benchmark_dir):
    """The result files of the only run, by exercise name."""
    return lambda: {p.parent.name: json.loads(p.read_text()) for p in benchmark_dir.rglob(".aider.results.json")}
