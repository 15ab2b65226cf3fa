"""The process that stands between the harness and one command: it starts it, watches it, and ends all it started.

It reads its order from stdin, and after that the seconds that are excused so far, which show that the harness is
awake. It gives up as soon as stdin closes, so nothing outlives even a killed harness.
The command writes to stdout. The last line on stderr is the report, or after a failure its cause.
One is started for every command, so this file imports nothing of the package, and not `subprocess`, `threading` or
`signal`, which would double its cost.
"""

# ruff: noqa: PTH108, PTH123, PTH208

import _queue
import _signal as signal  # type: ignore[import-not-found]
import _thread
import ctypes
import marshal
import os
import resource
import struct
import sys
import time
import warnings  # noqa: F401 (os.execvpe imports it, when Python's library may be out of sight)

# uid, Landlock ruleset, whether it may pass any directory, the number of seccomp(2), and its filter
Confinement = tuple[int, int, bool, int, bytes]
Bounds = tuple[float, float, int, int]  # seconds, seconds that may be lost, bytes of memory, threads
Processes = dict[int, tuple[int, int, float, bool]]  # pid -> bytes of memory, threads, CPU seconds, is kept waiting

WATCH_INTERVAL = 0.1  # seconds between looks at the caps; an exit is noticed at once
SILENCE = 1.0  # seconds without a look, or without a word from the harness, that count as a pause
TICK = 1 / os.sysconf("SC_CLK_TCK")
KILLED = 128 + signal.SIGKILL
KEPT_WAITING = ([b"R"], [b"D"])  # a thread's states: it wants a processor, or waits for the disk or for swap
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
    (argv, cwd, scratch, env, file_size, confinement), limits = marshal.load(sys.stdin.buffer)
    if sys.platform == "linux":
        libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children, however they detach
    watch = Watch()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: watch.endings.put(None))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    requests = _filter_calls(*confinement[3:]) if confinement else None
    failure, failure_writer = os.pipe()  # a successful exec closes it unwritten
    if (child := os.fork()) == 0:
        try:
            _prepare(file_size)
            if confinement:
                _confine(limits[-1], *confinement[:3])
            os.chdir(cwd)
            os.execvpe(argv[0], argv, env)
        except Exception as error:
            os.write(failure_writer, str(error).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(failure_writer)
    try:
        if cause := os.read(failure, 4096):
            raise RuntimeError(cause.decode(errors="replace"))
        if requests:
            _thread.start_new_thread(_give_tmpfiles, (requests, scratch))
        report, status = watch.until_end(child, limits), 0
    except Exception as error:
        report, status = str(error), 1
    try:
        _end_all(child)
        os.write(2, f"\n{report}".encode())
    finally:
        os._exit(status)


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


def _confine(tasks: int, uid: int, ruleset: int, may_search: bool) -> None:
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


def _filter_calls(seccomp: int, call_filter: bytes) -> int | None:
    """Put this process, and so the command, under the filter. Returns where its requests for tmpfile(3) arrive."""
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    steps = ctypes.create_string_buffer(call_filter)
    program = struct.pack("HP", len(call_filter) // 8, ctypes.addressof(steps))
    try:
        return libc("syscall", seccomp, SET_MODE_FILTER, NEW_LISTENER, program)
    except OSError:  # a process has one listener at most, and a container's runtime may hold it
        return libc("syscall", seccomp, SET_MODE_FILTER, 0, program) or None


def _give_tmpfiles(requests: int, scratch: str) -> None:
    """Landlock could allow a nameless file in /tmp only together with all that is there. These are in scratch."""
    while True:
        notice = ctypes.create_string_buffer(80)  # struct seccomp_notif, which starts with the request's id
        try:
            libc("ioctl", requests, NOTIF_RECV, notice)
            with open(name := f"{scratch}/{os.urandom(16).hex()}", "x+b") as file:
                os.unlink(name)
                added = struct.pack("8s4I", notice.raw, 0, file.fileno(), 0, 0)
                result = libc("ioctl", requests, NOTIF_ADDFD, added), 0
        except OSError as error:
            result = 0, -(error.errno or 1)
        ctypes.CDLL(None).ioctl(requests, NOTIF_SEND, struct.pack("8sqiI", notice.raw, *result, 0))  # it may have ended


class Watch:
    """Holds a command to its limits, and counts the seconds in which it waited for one processor, or for the disk.

    A command that sleeps, or that competes only with its own threads, loses nothing. Each look is a sample, so a
    single one may add or take away too much, and only their sum means something.
    """

    def __init__(self) -> None:
        self.started = self.looked = self.heard = time.monotonic()
        self.lost = self.excused = self._cpu = 0.0
        self.endings: _queue.SimpleQueue[int | None] = _queue.SimpleQueue()  # its exit code, or None to give up

    def until_end(self, child: int, limits: Bounds) -> str:
        """The report: the command's status, its seconds, those that it lost, and what ended it."""
        _thread.start_new_thread(self._listen, ())
        _thread.start_new_thread(self._reap, (child,))
        status, ending = KILLED, None
        while not ending:
            try:
                if (code := self.endings.get(timeout=WATCH_INTERVAL)) is None:
                    raise RuntimeError("it was told to stop")
                status, ending = code if code >= 0 else 128 - code, "exit"
                self._look({}, limits)
            except _queue.Empty:
                ending = self._look(descendants(), limits)
        seconds = self.looked - self.started
        return f"{status} {seconds} {min(self.lost, seconds)} {ending}"

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            self.heard, self.excused = time.monotonic(), float(line)
        self.endings.put(None)

    def _reap(self, child: int) -> None:
        try:
            while (ended := os.wait())[0] != child:
                pass
        except ChildProcessError:  # _end_all was quicker
            return
        self.endings.put(os.waitstatus_to_exitcode(ended[1]))

    def _look(self, usage: Processes, limits: Bounds) -> str | None:
        """The limit that the command has passed."""
        now = time.monotonic()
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


def _end_all(child: int) -> None:
    _kill(-child)  # the whole group at one stroke, which a fork bomb cannot outrun
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in descendants():
                    _kill(pid)
                time.sleep(TICK)
    except ChildProcessError:  # none is left
        return


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        return


def descendants() -> Processes:
    find = descendants_by_proc if os.access("/proc/thread-self/children", os.R_OK) else descendants_by_ps
    return find(os.getpid())


def descendants_by_proc(root: int) -> Processes:
    usage: Processes = {}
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
        waits = any(_stat(f"/proc/{pid}/task/{task}")[:1] in KEPT_WAITING for task in threads)
        usage[pid] = (kilobytes * 1024, len(threads), ticks * TICK, waits)
    usage.pop(root, None)
    return usage


def descendants_by_ps(root: int) -> Processes:
    """For macOS. It counts no threads and no CPU time, so only a pause is noticed there."""
    with os.popen("echo $$; exec ps -A -o pid= -o ppid= -o rss=") as ps:
        own, table = int(ps.readline()), [tuple(map(int, line.split())) for line in ps]
    family = {root: 0}
    while found := {pid: size for pid, parent, size in table if parent in family and pid not in (*family, own)}:
        family |= found
    return {pid: (kilobytes * 1024, 1, 0.0, False) for pid, kilobytes in family.items() if pid != root}


def _stat(directory: str) -> list[bytes]:
    """The fields after the program's name, which may hold anything. See proc_pid_stat(5)."""
    return _read(f"{directory}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:  # it has just ended
        return b""
