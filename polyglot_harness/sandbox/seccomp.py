"""A system-call filter for what file rules and namespaces leave open. See seccomp(2)."""

import errno
import platform
import socket
import struct
from collections.abc import Sequence

MACHINES = ("x86_64", "aarch64")  # each pair of numbers below is in this order
SUPPORTED = platform.machine() in MACHINES
COLUMN = MACHINES.index(platform.machine()) if SUPPORTED else 0
AUDIT_ARCH = (0xC000003E, 0xC00000B7)
SOCKET, SOCKETPAIR, OPENAT, SECCOMP = (41, 198), (53, 199), (257, 56), (317, 277)
SENDS = (((44, 206), 3), ((46, 211), 2), ((307, 269), 3))  # sendto, sendmsg and sendmmsg, and where their flags are
ABSENT = {
    # The user's keyrings.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Memory that no process accounts for, or that outlives the command.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "memfd_create": (319, 279),
    # Other ways to open files and sockets.
    "open_by_handle_at": (304, 265),
    "io_uring_setup": (425, 425),
}
AF_NETLINK, MSG_FASTOPEN = 16, 0x20000000  # the socket module has these on Linux only
INTERNET = (socket.AF_INET, socket.AF_INET6, AF_NETLINK)  # name resolution uses the last

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
NUMBER, ARCH, ARGUMENTS = 0, 4, (16, 24, 32, 40)  # offsets in struct seccomp_data
ALLOW, FAIL, NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
NAMELESS = 0o20000200  # O_TMPFILE with O_EXCL, as tmpfile(3) opens its file in /tmp, whatever TMPDIR says
X32_CALLS = 0x40000000


def program(families: Sequence[int], only_tcp: bool = False, notify_tmpfile: bool = False) -> bytes:
    """A filter under which only sockets of these address families can be opened."""
    absent = _step(RETURN, FAIL | errno.ENOSYS)
    steps = [_step(LOAD, ARCH), _step(IF_EQUAL, AUDIT_ARCH[COLUMN], skip_if_true=1), absent]
    steps += [_step(LOAD, NUMBER), _step(IF_AT_LEAST, X32_CALLS, skip_if_false=1), absent]
    for numbers in ABSENT.values():
        steps += _when(numbers[COLUMN], [absent])
    if notify_tmpfile:
        nameless = [_step(LOAD, ARGUMENTS[2]), _step(AND, NAMELESS), *_when(NAMELESS, [_step(RETURN, NOTIFY)])]
        steps += _when(OPENAT[COLUMN], [*nameless, _step(RETURN, ALLOW)])
    if only_tcp:
        steps += _only_tcp()
    steps += _when(SOCKET[COLUMN], [_step(LOAD, ARGUMENTS[0]), *_allow_only(families)])
    if socket.AF_UNIX not in families:
        # One of a pair of datagram sockets could still send to any socket that has a name.
        connected = _allow_only([socket.SOCK_STREAM, socket.SOCK_SEQPACKET])
        steps += _when(SOCKETPAIR[COLUMN], [_step(LOAD, ARGUMENTS[1]), _step(AND, 0xF), *connected])
    return b"".join([*steps, _step(RETURN, ALLOW)])


def _only_tcp() -> list[bytes]:
    """Landlock's port rules cover plain TCP and connect(2); not UDP, multipath TCP or a send that also connects."""
    stream = [_step(LOAD, ARGUMENTS[2]), *_allow_only([0, socket.IPPROTO_TCP])]
    internet = [_step(LOAD, ARGUMENTS[1]), _step(AND, 0xF), *_when(socket.SOCK_STREAM, stream), *_allow_only([])]
    families = [*_when(socket.AF_INET, internet), *_when(socket.AF_INET6, internet), _step(LOAD, NUMBER)]
    steps = _when(SOCKET[COLUMN], [_step(LOAD, ARGUMENTS[0]), *families])
    for numbers, flags in SENDS:
        steps += _when(numbers[COLUMN], [_step(LOAD, ARGUMENTS[flags]), _step(AND, MSG_FASTOPEN), *_allow_only([0])])
    return steps


def _allow_only(values: Sequence[int]) -> list[bytes]:
    allowed = [step for value in values for step in _when(value, [_step(RETURN, ALLOW)])]
    return [*allowed, _step(RETURN, FAIL | errno.EACCES)]


def _when(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(IF_EQUAL, value, skip_if_false=len(steps)), *steps]


def _step(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)
