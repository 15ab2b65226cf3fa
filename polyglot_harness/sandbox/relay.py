"""Carry one loopback port of the host into a private network namespace.

A socket stays in the namespace where it was made. So the command's first act is to open the port there and hand the
listening socket out, and the harness then forwards each connection to the host's port of the same number.
"""

import selectors
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from polyglot_harness.errors import ExerciseError
from polyglot_harness.sandbox.command import Command
from polyglot_harness.sandbox.installation import installation

LOOPBACK = "127.0.0.1"
MOST_CONNECTIONS = 64  # each takes two of the harness's threads and open files

_OPEN_PORT = f"""
import os, signal, socket, sys
channel = socket.socket(fileno=int(sys.argv[1]))
channel.set_inheritable(False)
try:
    listener = socket.create_server(("{LOOPBACK}", int(sys.argv[2])))
    socket.send_fds(channel, [b" "], [listener.fileno()])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[3], sys.argv[3:])
except OSError as error:
    channel.sendall(str(error).encode())
"""


def opening_port(command: Command, channel: int) -> Command:
    """The same command, which first sends its listening socket through the inherited descriptor `channel`."""
    python = Path(sys.executable).resolve()
    argv = [str(python), "-I", "-S", "-c", _OPEN_PORT, str(channel), str(command.port), *command.argv]
    return replace(command, argv=argv, readable=[*command.readable, *installation(python.parent)])


@contextmanager
def forwarding(port: int, program: str) -> Iterator[int]:
    """Gives the descriptor for `opening_port`, and forwards connections until the block ends."""
    ours, theirs = socket.socketpair()
    done, finish = socket.socketpair()
    with ours, done:
        thread = threading.Thread(target=_serve, args=(ours, done, port), daemon=True)
        with theirs, finish:
            thread.start()
            yield theirs.fileno()
        thread.join()
        with suppress(BlockingIOError):
            if failure := ours.recv(4096, socket.MSG_DONTWAIT):
                raise ExerciseError(f"Could not run {program}: {failure.decode(errors='replace')}")


def _serve(channel: socket.socket, done: socket.socket, port: int) -> None:
    places = threading.Semaphore(MOST_CONNECTIONS)
    for descriptor in socket.recv_fds(channel, 1, 1)[1]:
        with socket.socket(fileno=descriptor) as listener, selectors.PollSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            selector.register(done, selectors.EVENT_READ)
            while all(key.fileobj is listener for key, _ in selector.select()):
                inside = listener.accept()[0]
                if places.acquire(blocking=False):
                    threading.Thread(target=_forward, args=(inside, port, places), daemon=True).start()
                else:
                    inside.close()


def _forward(inside: socket.socket, port: int, places: threading.Semaphore) -> None:
    with suppress(OSError), ExitStack() as stack:
        stack.callback(places.release)
        stack.enter_context(inside)
        outside = stack.enter_context(socket.create_connection((LOOPBACK, port)))
        replies = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        replies.start()
        _copy(inside, outside)
        replies.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each streamed piece could wait 40 ms
        while chunk := source.recv(2**16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
