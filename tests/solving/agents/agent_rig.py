"""What the tests of agents share."""

import shlex
import sys
from pathlib import Path

import pytest

from loopback import Answer
from polyglot_harness.sandbox import detect

STAND_IN = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stand_in.py"))]) + " {prompt_file}"
GATEWAY = ("--agent", STAND_IN)
SOLVE = "printf 'def answer():\\n    return 42\\n' > answer.py"


def shell(command, **more):
    return Answer(tool_calls=(("shell", {"command": command}),), **more)


def tool_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def running(*commands, **more):
    """A model that has the stand-in run these commands, one after another, and then says that it is done."""

    def respond(request):
        step = len(tool_results(request))
        return shell(commands[step], **more) if step < len(commands) else Answer("Done.", **more)

    return respond


def need_sandbox():
    if detect().kind == "none":
        pytest.skip("no sandbox works here")
