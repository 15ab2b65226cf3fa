"""The process that stands between the harness and one command: it starts it, watches it, and ends all it started.

It reads its order from stdin, and after that the seconds that are excused so far, which show that the harness is
awake. It gives up as soon as stdin closes, so nothing outlives even a killed harness.
The command writes to stdout. The last line on stderr is the report, or after a failure its cause.
One is started for every command, so this file imports little, and nothing of the package.
"""

# ruff: noqa: PTH108, PTH113, PTH118, PTH123, PTH208

import ctypes
import marshal
import os
import resource
import select
import struct
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the same without enums, whose import takes as long as Python's start

# uid, Landlock ruleset, whether it may pass any directory, the number of seccomp(2), and its filter
Confinement = tuple[int, int, bool, int, bytes]
Limits = tuple[float, float, int, int]  # seconds, seconds that may be lost, bytes of memory, threads
Usage = dict[int, tuple[int, int, float, bool]]  # pid -> bytes of memory, threads, CPU seconds, whether it is runnable

WATCH_INTERVAL = 0.1  # seconds between looks at the caps; an exit is noticed at once
SILENCE = 1.0  # seconds without a look, or without a word from the harness, that count as a pause
TICK = 1 / os.sysconf("SC_CLK_TCK")
KILLED = 128 + signal.SIGKILL
MEMORY_FIELDS = (b"RssAnon:", b"RssShmem:", b"VmSwap:")

# From linux/prctl.h, linux/capability.h and their neighbours.
PR_SET_SECUREBITS, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT = 28, 36, 38, 47
SECBIT_NO_SETUID_FIXUP, PR_CAP_AMBIENT_RAISE, CAPABILITY_VERSION, CAP_DAC_READ_SEARCH = 4, 2, 0x20080522, 2
SET_MODE_FILTER, NEW_LISTENER, NOTIF_RECV, NOTIF_SEND, NOTIF_ADDFD = 1, 8, 0xC0502100, 0xC0182101, 0x40182103
LANDLOCK_RESTRICT_SELF = 446


def libc(function: str, *arguments: object) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def main() -> None:
    order = marshal.loads(_receive(struct.unpack("Q", _receive(8))[0]))
    (argv, cwd, scratch, env, file_size, confinement), limits = order
    if sys.platform == "linux":
        libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children, however they detach
    signals = _signal_pipe()
    requests = dict.fromkeys(_filter_calls(*confinement[3:]), scratch) if confinement else {}
    failure, failure_writer = os.pipe()  # a successful exec closes it unwritten
    watch = Watch()
    if (child := os.fork()) == 0:
        try:
            _prepare(file_size)
            if confinement:
                _confine(*confinement[:3], tasks=limits[-1])
            os.chdir(cwd)
            os.execve(_find(argv[0], env["PATH"]), argv, env)
        except Exception as error:
            os.write(failure_writer, str(error).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(failure_writer)
    try:
        if cause := os.read(failure, 4096):
            sys.exit(cause.decode(errors="replace"))
        status, ending = _watch(child, signals, requests, watch, limits)
        seconds = time.monotonic() - watch.started
    finally:
        _end_all(child, signals)
    os.write(2, f"\n{status} {seconds} {min(watch.lost, seconds)} {ending}".encode())
    os._exit(0)


def _receive(size: int) -> bytes:
    """Unbuffered, so that select sees whatever follows."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("it was told to stop")
    return data


def _find(program: str, search_path: str) -> str:
    """os.execvpe would import a module, and Python's library may be out of sight by now."""
    places = (os.path.join(directory, program) for directory in search_path.split(os.pathsep))
    found = (place for place in places if os.path.isfile(place) and os.access(place, os.X_OK))
    return program if os.sep in program else next(found, os.path.join("/usr/bin", program))


def _signal_pipe() -> int:
    """A descriptor from which each signal's number can be read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _prepare(file_size: int) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(1, 2)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, file_size)
    if os.access("/proc/self/oom_score_adj", os.W_OK):  # should the machine run out, the harness is not the victim
        with open("/proc/self/oom_score_adj", "wb") as score:
            score.write(b"1000")


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _confine(uid: int, ruleset: int, may_search: bool, tasks: int) -> None:
    _lower(resource.RLIMIT_NPROC, 2 * tasks)  # holds a fork bomb until the next look at the caps
    os.fchown(1, uid, uid)  # or /dev/stdout could not be opened
    if may_search:
        libc("prctl", PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0)  # also makes access(2) heed the capability
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    kept = may_search << CAP_DAC_READ_SEARCH
    libc("capset", struct.pack("Ii", CAPABILITY_VERSION, 0), struct.pack("6I", kept, kept, kept, 0, 0, 0))
    if may_search:
        libc("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0)
    libc("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter_calls(seccomp: int, call_filter: bytes) -> list[int]:
    """Put this process, and so the command, under the filter. Returns where its requests for tmpfile(3) arrive."""
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    steps = ctypes.create_string_buffer(call_filter)
    program = struct.pack("HP", len(call_filter) // 8, ctypes.addressof(steps))
    try:
        return [libc("syscall", seccomp, SET_MODE_FILTER, NEW_LISTENER, program)]
    except OSError:  # a process has one listener at most, and a container's runtime may hold it
        libc("syscall", seccomp, SET_MODE_FILTER, 0, program)
        return []


def _give_tmpfile(requests: int, scratch: str) -> None:
    """Landlock could allow a nameless file in /tmp only together with all that is there. This one is in scratch."""
    notice = ctypes.create_string_buffer(80)  # struct seccomp_notif, which starts with the request's id
    try:
        libc("ioctl", requests, NOTIF_RECV, notice)
        with open(name := f"{scratch}/{os.urandom(16).hex()}", "x+b") as file:
            os.unlink(name)
            result = libc("ioctl", requests, NOTIF_ADDFD, notice.raw[:8] + struct.pack("4I", 0, file.fileno(), 0, 0)), 0
    except OSError as error:
        result = 0, -(error.errno or 1)
    ctypes.CDLL(None).ioctl(requests, NOTIF_SEND, notice.raw[:8] + struct.pack("qiI", *result, 0))  # it may have ended


class Watch:
    """Counts the seconds in which the command wanted one processor and did not get it.

    A command that sleeps, or that competes only with its own threads, loses nothing. Each look is a sample, so a
    single one may add or take away too much, and only their sum means something.
    """

    def __init__(self) -> None:
        self.started = self.looked = self.heard = time.monotonic()
        self.lost = self.excused = self._cpu = 0.0

    def hear(self, words: bytes) -> None:
        self.heard, self.excused = time.monotonic(), struct.unpack("d", words[-8:])[0]

    def look(self, limits: Limits) -> str | None:
        """The limit that the command has passed."""
        usage, now = descendants(), time.monotonic()
        interval, self.looked = now - self.looked, now
        cpu = sum(os.times()[2:4]) + sum(seconds for _, _, seconds, _ in usage.values())
        used, self._cpu = max(0.0, cpu - self._cpu), cpu
        # While the harness is paused, nobody reads the command's output or answers its calls.
        held_up = now - self.heard > SILENCE or interval > SILENCE or any(ready for *_, ready in usage.values())
        wanted = interval if held_up else max(0.0, interval - WATCH_INTERVAL)
        self.lost = max(0.0, self.lost + wanted - min(used, interval + TICK))
        timeout, most_lost, memory, tasks = limits
        if now - self.started >= timeout + min(self.lost, most_lost) + self.excused:
            return "time"
        if sum(size for size, *_ in usage.values()) > memory:
            return "memory"
        return "processes" if sum(threads for _, threads, *_ in usage.values()) > tasks else None


def _watch(child: int, signals: int, requests: dict[int, str], watch: Watch, limits: Limits) -> tuple[int, str]:
    """The command's status, and what ended it."""
    while True:
        patience = max(0, watch.looked + WATCH_INTERVAL - time.monotonic())
        ready = select.select([0, signals, *requests], [], [], patience)[0]
        for listener in requests.keys() & ready:
            _give_tmpfile(listener, requests[listener])
        if signals in ready and set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            sys.exit("it was told to stop")
        if 0 in ready:
            watch.hear(os.read(0, 2**16) or sys.exit("it was told to stop"))
        status = _reap()[0].get(child)
        passed = watch.look(limits) if time.monotonic() >= watch.looked + WATCH_INTERVAL else None
        if status is not None:
            return status if status >= 0 else 128 - status, "exit"
        if passed:
            return KILLED, passed


def _reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, and whether any child is left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if pid == 0:
            return codes, True
        codes[pid] = os.waitstatus_to_exitcode(status)


def _end_all(child: int, signals: int) -> None:
    _kill(-child)  # the whole group at one stroke, which a fork bomb cannot outrun
    while _reap()[1]:
        for pid in descendants():
            _kill(pid)
        if select.select([signals], [], [], WATCH_INTERVAL)[0]:
            os.read(signals, 4096)


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        return


def descendants() -> Usage:
    find = descendants_by_proc if os.access("/proc/thread-self/children", os.R_OK) else descendants_by_ps
    return find(os.getpid())


def descendants_by_proc(root: int) -> Usage:
    usage: Usage = {}
    pending = [root]
    while pending:
        pid = pending.pop()
        try:
            threads = os.listdir(f"/proc/{pid}/task")
        except OSError:
            continue
        pending += [int(child) for task in threads for child in _read(f"/proc/{pid}/task/{task}/children").split()]
        # The first thread reports no memory once it has exited, though the others go on.
        status = _read(f"/proc/{pid}/task/{threads[-1]}/status") if threads else b""
        kilobytes = sum(int(line.split()[1]) for line in status.splitlines() if line.startswith(MEMORY_FIELDS))
        ticks = sum(map(int, _stat(f"/proc/{pid}")[11:15]))  # its own, and those of the children that it has reaped
        runnable = any(_stat(f"/proc/{pid}/task/{task}")[:1] == [b"R"] for task in threads)
        usage[pid] = (kilobytes * 1024, len(threads), ticks * TICK, runnable)
    usage.pop(root, None)
    return usage


def descendants_by_ps(root: int) -> Usage:
    """For macOS. It counts no threads and no CPU time, so only a pause is noticed there."""
    import subprocess

    children: dict[int, list[tuple[int, int]]] = {}
    with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="], stdout=subprocess.PIPE) as ps:
        for pid, parent, kilobytes in (map(int, line.split()) for line in ps.communicate()[0].splitlines()):
            if pid != ps.pid:
                children.setdefault(parent, []).append((pid, kilobytes))
    usage: Usage = {}
    pending = [root]
    while pending:
        for pid, kilobytes in children.pop(pending.pop(), []):
            usage[pid] = (kilobytes * 1024, 1, 0.0, False)
            pending.append(pid)
    return usage


def _stat(directory: str) -> list[bytes]:
    """The fields after the program's name, which may hold anything. See proc_pid_stat(5)."""
    return _read(f"{directory}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:  # it has just ended
        return b""
