"""Let a command reach one loopback port of the host, by a number that is the same on every run."""

import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyglot_harness.errors import ExerciseError

LOOPBACK = "127.0.0.1"
MOST_CONNECTIONS = 64  # each takes two of the harness's threads and open files
PYTHON = Path(sys.executable).resolve()

# A socket stays in the network namespace where it was made. So a command's first act is to open the port there, and
# to hand the listening socket out. The arguments are the descriptor for that, the port, and the command.
_SCRIPT = f"""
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
OPEN_PORT = (str(PYTHON), "-I", "-S", "-c", _SCRIPT)


@contextmanager
def from_namespace(port: int, program: str) -> Iterator[int]:
    """Gives the descriptor for OPEN_PORT."""
    ours, theirs = socket.socketpair()
    with ours:
        with forwarding(lambda: socket.recv_fds(ours, 1, 1)[1], port), theirs:
            yield theirs.fileno()
        with suppress(BlockingIOError):
            if failure := ours.recv(4096, socket.MSG_DONTWAIT):
                raise ExerciseError(f"Could not run {program}: {failure.decode(errors='replace')}")


@contextmanager
def forwarding(listeners: Callable[[], list[int]], port: int) -> Iterator[None]:
    """Until the block ends, pass on to the port whatever connects to the listening descriptor."""
    done, finish = socket.socketpair()
    thread = threading.Thread(target=_serve, args=(listeners, done, port), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finish.close()
        thread.join()


def _serve(listeners: Callable[[], list[int]], done: socket.socket, port: int) -> None:
    places, poll = threading.Semaphore(MOST_CONNECTIONS), select.poll()
    with done, suppress(IndexError), socket.socket(fileno=listeners()[0]) as listener:  # none if the command failed
        poll.register(listener, select.POLLIN)
        poll.register(done, select.POLLIN)
        while done.fileno() not in dict(poll.poll()):
            inside = listener.accept()[0]
            if places.acquire(blocking=False):
                threading.Thread(target=_forward, args=(inside, port, places), daemon=True).start()
            else:
                inside.close()


def _forward(inside: socket.socket, port: int, places: threading.Semaphore) -> None:
    with suppress(OSError), inside, socket.create_connection((LOOPBACK, port)) as outside:
        replies = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        replies.start()
        _copy(inside, outside)
        replies.join()
    places.release()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each streamed piece could wait 40 ms
        while chunk := source.recv(2**16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
