"""litellm as the harness sets it up."""

import subprocess
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version

from loopback import Answer, LoopbackModel, in_turn
from support import ROOT

# Each round lets the collector find a dropped stream at another point while a new thread's context changes.
COLLECTS_A_STREAM = """
import contextvars, gc, sys
from polyglot_harness.models.litellm import load_litellm

variable = contextvars.ContextVar("any")

def change(allocations):
    variable.set(0)
    gc.set_threshold(gc.get_count()[0] + allocations)
    gc.enable()
    for value in range(1, 9):
        variable.set(value)
    gc.collect(0)
    assert list(contextvars.copy_context()) == [variable]

asked = {"model": "openai/local", "api_key": "none", "messages": [{"role": "user", "content": "Hello"}]}
litellm = load_litellm()
for allocations in range(1, 9):
    gc.disable()
    stream = litellm.completion(**asked, api_base=sys.argv[1], stream=True)
    stream.cycle = stream
    del stream
    contextvars.Context().run(change, allocations)
"""


def test_collecting_a_dropped_stream_does_not_crash_python():
    with LoopbackModel(in_turn(Answer("Hello"))) as server:
        ran = subprocess.run(
            [sys.executable, "-X", "dev", "-c", COLLECTS_A_STREAM, server.url], capture_output=True, text=True
        )
    assert ran.returncode == 0, ran.stderr


def test_an_install_takes_only_the_minor_version_that_is_tested():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [each.specifier for each in map(Requirement, dependencies) if each.name == "litellm"]
    tested = Version(metadata.version("litellm"))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
