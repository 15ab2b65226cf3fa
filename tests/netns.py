"""Run a test with no network but loopback, for programs that would otherwise call home."""

import functools
import os
import re
import socket
import subprocess
import sys

import pytest

from support import ROOT, need

INSIDE = "POLYGLOT_IN_NAMESPACE"


def in_namespace(argv):
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    return [*unshare, "sh", "-c", f'ip link set lo up && {INSIDE}=1 "$@"; exit $?', "sh", *argv]


def loopback_only(test):
    """The test runs in a new pytest, in network and pid namespaces of its own: all that it starts ends with it."""

    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        if os.environ.get(INSIDE):
            assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
            return test(*args, **kwargs)
        need("unshare", "ip")
        if subprocess.run(in_namespace(["true"]), capture_output=True).returncode:
            pytest.skip("this machine allows no new namespaces")
        test_id = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        argv = in_namespace([sys.executable, "-m", "pytest", "-qs", "--numprocesses=0", test_id])
        done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=1800)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        if reason := re.search(r"(?m)^SKIPPED \S+ \S+ (.*)", done.stdout):
            pytest.skip(reason[1])
        assert "1 passed" in done.stdout
        return None

    return wrapper
