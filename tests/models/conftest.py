import socket

import pytest

from polyglot_harness.models import model as live
from polyglot_harness.models.litellm import route


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(live, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(live, "LONGEST_WAIT", 0.004)
    monkeypatch.setattr(live, "LONGEST_WAIT_IN_OUTAGE", 0.02)


@pytest.fixture(autouse=True)
def only_own_servers(monkeypatch):
    """Fail a test in which anything looks up an address that the test did not bind itself."""
    bound, strays = set(), []
    bind, look_up = socket.socket.bind, socket.getaddrinfo

    def noting_bind(self, address):
        bind(self, address)
        bound.add(self.getsockname())

    def guarded_look_up(host, port, *args, **kwargs):
        if (host, port) not in bound:
            strays.append((host, port))
            raise socket.gaierror(f"{host}:{port} is not one of the test's servers")
        return look_up(host, port, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "bind", noting_bind)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    yield
    assert not strays


@pytest.fixture
def hosted(monkeypatch):
    """The loopback server stands for a provider, so list prices apply."""
    monkeypatch.setattr(route, "is_local", lambda url: False)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_API_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
