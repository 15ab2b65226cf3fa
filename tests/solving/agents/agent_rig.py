"""What the tests of agents share."""

import shlex
import sys
from pathlib import Path

import pytest

from loopback import Answer
from polyglot_harness.sandbox import detect
from repository_support import repository_task

STAND_IN = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stand_in.py"))]) + " {prompt_file}"
GATEWAY = ("--agent", STAND_IN)
SOLVE = "printf 'def answer():\\n    return 42\\n' > answer.py"
FIX_SHOP = "echo 'from math import ceil as up' > shop/up.py; echo 'from shop.up import up as price' > shop/price.py"


def shop(root):
    """The options for a set of one task from a repository's history, which FIX_SHOP solves with a file of its own."""
    test = "from shop.price import price\n\n\ndef test_whole():\n    assert price(2) == 2\n"
    parent = {"shop/__init__.py": "", "shop/price.py": "price = int\n", "test_price.py": test}
    parent[".gitignore"] = "__pycache__\n"
    fix = {"shop/price.py": "import math\n\nprice = math.ceil\n"}
    fix["test_price.py"] = f"{test}\n\ndef test_part():\n    assert price(2.5) == 3\n"
    repository_task(root, parent, fix, 'edit = "shop/price.py"\ntests = "test_price.py"\n')
    return "--exercises-dir", root / "set"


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
