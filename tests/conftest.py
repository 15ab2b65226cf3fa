import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from polyglot_harness.credentials import is_secret_name
from polyglot_harness.sandbox import detect

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("POLYGLOT_SLOW_TESTS"):
        pytest.skip("set POLYGLOT_SLOW_TESTS=1")


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in list(os.environ):
        if is_secret_name(name) or name.endswith(("_API_BASE", "_BASE_URL")):
            monkeypatch.delenv(name)


@pytest.fixture
def tmp_path(tmp_path):
    """In the image, commands run under other uids, which must be able to reach a cache or a program in here."""
    if os.geteuid() == 0:
        for folder in (tmp_path, *tmp_path.parents):
            if folder.is_relative_to(tempfile.gettempdir()) and folder != Path(tempfile.gettempdir()):
                folder.chmod(0o755)
    return tmp_path


@pytest.fixture(scope="session")
def has_sandbox():
    return detect().kind != "none"


@pytest.fixture
def benchmark_dir(tmp_path, monkeypatch, has_sandbox):
    directory = tmp_path / "benchmarks"
    monkeypatch.setenv("AIDER_BENCHMARK_DIR", str(directory))
    # The tests' own replies are safe to run, so they also run on machines with no sandbox.
    monkeypatch.setenv("AIDER_DOCKER", "1")
    if not has_sandbox:
        monkeypatch.setenv("POLYGLOT_SANDBOX", "none")
    monkeypatch.chdir(tmp_path)  # away from the developer's .env
    return directory


@pytest.fixture
def cli(benchmark_dir):
    import benchmark

    return lambda *args: CliRunner().invoke(benchmark.app, [str(arg) for arg in args], catch_exceptions=False)


@pytest.fixture
def real_set():
    if not os.environ.get("POLYGLOT_REAL_SET"):
        pytest.skip("set POLYGLOT_REAL_SET to a clone of the exercise set")
    return Path(os.environ["POLYGLOT_REAL_SET"]).resolve()
