import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sandbox_support import ISOLATING, KINDS, MB, decoys, is_napping, sandbox_of, unique_nap

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError, Interrupted, RunStopped
from polyglot_harness.runs.rundir import load_run
from polyglot_harness.sandbox import Command, Sandbox, bubblewrap, detect, landlock, scratch, supervisor
from polyglot_harness.sandbox.command import keep_ends
from support import ROOT, make_set

PYTHON = [Path(sys.prefix), Path(sys.base_prefix)]
each_kind = pytest.mark.parametrize("kind", KINDS)
isolating = pytest.mark.parametrize("kind", ISOLATING)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def run_in(sandbox, directory, argv, control=None, timeout=120, **options):
    command = Command(argv=argv, scratch=directory, cwd=directory, timeout=timeout, **options)
    return sandbox.run(command, control or Control())


def shell(sandbox, script, **options):
    with sandbox.scratch() as directory:
        return run_in(sandbox, directory, ["sh", "-c", script], **options)


def python(sandbox, code, **options):
    with sandbox.scratch() as directory:
        return run_in(sandbox, directory, [sys.executable, "-S", "-c", code], readable=PYTHON, **options)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.fixture
def decoy():
    with decoys() as made:
        yield made


@each_kind
@pytest.mark.parametrize(
    ("script", "status", "output"),
    [
        ("echo out; echo err >/dev/stderr; cat; exit 3", 3, "out\nerr\n"),
        (r"printf 'caf\303\251 \377'", 0, "café \ufffd"),
        ("kill -TERM $$", 143, ""),
        ("kill -KILL 0", 137, ""),
        ("yes | head -1", 0, "y\n"),
        ('touch "$HOME/a" "$TMPDIR/b" && mkdir c && mv "$HOME/a" c', 0, ""),
    ],
)
def test_status_and_output(kind, script, status, output):
    done = shell(sandbox_of(kind), script)
    assert (done.status, done.output, done.timed_out, done.exceeded) == (status, output, False, None)


@each_kind
def test_the_environment_is_minimal(kind, decoy):
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        output = run_in(sandbox, directory, ["env"], env={"GIVEN": "1"}).output
    expected = {"PATH", "HOME", "TMPDIR", "LANG", "USER", "GIT_CONFIG_NOSYSTEM", "GIVEN"}
    assert {line.split("=")[0] for line in output.splitlines()} - {"PWD"} == expected


@each_kind
def test_a_command_that_cannot_start_is_our_failure(kind):
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        with pytest.raises(ExerciseError, match=r"Could not run no-such-program: .*No such file"):
            run_in(sandbox, directory, ["no-such-program"])
        with pytest.raises(ExerciseError, match="No such file"):
            sandbox.run(Command(argv=["true"], scratch=directory, cwd=directory / "gone", timeout=60), Control())


@each_kind
def test_commands_share_their_scratch_directory_with_the_harness(kind):
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        run_in(sandbox, directory, ["mkdir", "made"])
        (directory / "made" / "file").write_text("ours\n")
        run_in(sandbox, directory, ["sh", "-c", "echo theirs >>made/file"])
        assert sandbox.read_file(directory, "made/file") == "ours\ntheirs\n"


@linux_only
@each_kind
def test_a_detached_child_ends_with_a_command_that_succeeds(kind):
    nap = unique_nap()
    script = f"(setsid sh -c 'touch up; exec sleep {nap}' &); until [ -e up ]; do sleep 0.01; done"
    assert shell(sandbox_of(kind), script).status == 0
    assert not is_napping(nap)


@each_kind
def test_a_timeout_keeps_the_output_so_far(kind):
    sandbox = sandbox_of(kind)
    runs = (shell(sandbox, "echo so far; sleep 300", timeout=timeout) for timeout in (0, 0.3, 3, 30))
    done = next(done for done in runs if done.output)
    assert (done.status, done.timed_out, done.output) == (137, True, "so far\n")


@each_kind
def test_an_interrupt_ends_the_command_and_keys_are_on_no_command_line(kind):
    nap, key, control = unique_nap(), f"key-{unique_nap()}", Control()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(shell, sandbox_of(kind), f"sleep {nap}", control=control, env={"KEY": key})
        wait_until(lambda: is_napping(nap))
        command_lines = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True, errors="replace")
        control.interrupt()
    assert isinstance(running.exception(), Interrupted)
    assert not is_napping(nap)
    assert key not in command_lines


HARNESS = """
import signal, sys
from contextlib import contextmanager
from pathlib import Path
from polyglot_harness.control import Control
from polyglot_harness.sandbox import Command, detect
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
sandbox = detect()
with sandbox.scratch() as directory:
    print(directory, flush=True)
    command = Command(argv=["sh", "-c", sys.argv[1]], scratch=directory, cwd=directory, timeout=300)
    print(sandbox.run(command, Control()).status)
"""


def start_harness(kind, script, temporary):
    sandbox_of(kind)
    env = {**os.environ, "POLYGLOT_SANDBOX": kind, "TMPDIR": str(temporary)}
    argv = [sys.executable, "-c", HARNESS, script]
    return subprocess.Popen(argv, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True)


@linux_only
@each_kind
def test_nothing_outlives_a_killed_harness_and_the_next_removes_its_directories(kind, decoy):
    nap = unique_nap()
    (decoy.directory / "polyglot-benchmark").mkdir()
    before = set(decoy.directory.iterdir())
    with start_harness(kind, f"(setsid sleep {nap} &); sleep {nap}", decoy.directory) as harness:
        wait_until(lambda: is_napping(nap))
        in_use = set(decoy.directory.iterdir())
        start_harness(kind, "true", decoy.directory).communicate()
        assert set(decoy.directory.iterdir()) == in_use > before
        os.killpg(harness.pid, signal.SIGKILL)
    wait_until(lambda: not is_napping(nap))
    start_harness(kind, "true", decoy.directory).communicate()
    assert set(decoy.directory.iterdir()) == before


@each_kind
def test_the_terminals_ctrl_c_does_not_reach_a_command(kind, decoy):
    with start_harness(kind, "touch up; until [ -e go ]; do sleep 0.05; done", decoy.directory) as harness:
        directory = Path(harness.stdout.readline().strip())
        wait_until((directory / "up").exists)
        os.killpg(harness.pid, signal.SIGINT)
        assert harness.stdout.readline() == "interrupted\n"
        (directory / "go").touch()
        assert harness.stdout.read() == "0\n"


@each_kind
@pytest.mark.parametrize(
    "code",
    [
        "os.fork(); os.fork(); held = b'x' * 30 * 2**20",
        "shared = mmap.mmap(-1, 120 * 2**20); [shared.write(b'x' * 2**20) for _ in range(120)]",
    ],
    ids=["split over processes", "shared mapping"],
)
def test_memory_is_capped(kind, code):
    done = python(sandbox_of(kind, memory=100 * MB), f"import mmap, os, time; {code}; time.sleep(60)")
    assert (done.status, done.exceeded) == (137, "memory")


@each_kind
def test_processes_are_capped(kind):
    done = shell(sandbox_of(kind, tasks=20), "for i in $(seq 25); do sleep 60 & done; wait")
    assert (done.status, done.exceeded) == (137, "processes")


@each_kind
def test_a_thousand_threads_are_within_the_caps(kind):
    code = """
import threading, time
go = threading.Event()
for _ in range(1000):
    threading.Thread(target=go.wait).start()
time.sleep(0.3)
go.set()
"""
    done = python(sandbox_of(kind), code)
    assert (done.status, done.output) == (0, "")


@each_kind
def test_file_size_is_capped(kind):
    assert shell(sandbox_of(kind, file_size=MB), "exec head -c 2000000 /dev/zero >big").exceeded == "file size"


@each_kind
def test_long_output_keeps_its_start_and_end(kind):
    output = shell(sandbox_of(kind), "echo first; head -c 5000000 /dev/zero; echo last").output
    assert (output[:6], output[-5:]) == ("first\n", "last\n")
    assert MB < len(output) < MB + 100


def test_output_is_kept_when_the_harness_is_held_up_as_the_command_ends(monkeypatch):
    poll = subprocess.Popen.poll
    monkeypatch.setattr(subprocess.Popen, "poll", lambda process: process.wait() or poll(process))
    assert shell(sandbox_of("none"), "sleep 0.5; echo last").output == "last\n"


@given(st.lists(st.text("abc", max_size=30)))
def test_an_excerpt_does_not_depend_on_how_the_stream_arrives(chunks):
    kept, whole = bytearray(), "".join(chunks)
    for chunk in chunks:
        keep_ends(kept, chunk.encode(), 20)
    assert kept.decode() == (whole if len(whole) <= 20 else f"{whole[:10]}\n[... output left out ...]\n{whole[-10:]}")


@each_kind
def test_a_commands_cpu_time_is_counted_as_our_childrens(kind):
    sandbox, before = sandbox_of(kind), resource.getrusage(resource.RUSAGE_CHILDREN)
    python(sandbox, "import time\nwhile time.process_time() < 0.3: pass")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime > 0.29


@isolating
def test_readable_is_read_only_and_the_innermost_path_decides(kind, decoy):
    tools = decoy.directory / "tools"
    for name in ("shown", ".env", "set/answer", "set/cache/shown"):
        (tools / name).parent.mkdir(parents=True, exist_ok=True)
        (tools / name).write_text(f"{name}\n")
        (tools / name).chmod(0o666)
    (tools / "shortcut").symlink_to("set/answer")
    (link := decoy.directory / "link").symlink_to(tools)
    sandbox = sandbox_of(kind, hidden=[link / ".env", tools / "set"])
    script = "exec 2>/dev/null; echo changed >>shown; cat shown .env set/answer shortcut set/cache/shown"
    done = shell(sandbox, f"cd {tools}; {script}", readable=[link, tools / "set" / "cache"])
    assert done.output == "shown\nset/cache/shown\n"
    assert shell(sandbox, f"cd {link}; {script}", readable=[link]).output == "shown\n"


@isolating
def test_credentials_beside_above_and_inside_a_set_are_hidden_in_a_readable_directory(kind, decoy):
    project = decoy.directory / "project"
    secret = [".env.local", "tasks/credentials.json", "tasks/.netrc", "tasks/set/one/.env"]
    for name in (*secret, "tasks/notes", ".pypirc"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{name}\n")
    sandbox = sandbox_of(kind, hidden=[project / "tasks/set"])
    script = f"cd {project}; cat {' '.join(secret)} tasks/notes .pypirc 2>/dev/null"
    assert shell(sandbox, script, readable=[project, project / ".pypirc"]).output == "tasks/notes\n.pypirc\n"


@isolating
def test_a_readable_package_is_imported_from_a_folder_that_is_not_readable(kind, decoy):
    (package := decoy.directory / "shown").mkdir()
    (package / "__init__.py").write_text(f"print('imported'); print(open('{decoy.env_file}').read())")
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        argv, env = [sys.executable, "-S", "-uc", "import shown"], {"PYTHONPATH": str(decoy.directory)}
        done = run_in(sandbox, directory, argv, env=env, readable=[*PYTHON, package])
    assert (done.status, done.output.split()[0], "dummy" in done.output) == (1, "imported", False)


@isolating
def test_the_runs_and_the_nearest_env_file_are_always_hidden(kind, decoy, monkeypatch):
    (runs := decoy.directory / "work" / "tmp.benchmarks").mkdir(parents=True)
    (runs / "answer").write_text("42")
    monkeypatch.delenv("AIDER_BENCHMARK_DIR", raising=False)
    monkeypatch.chdir(runs.parent)
    script = f"cat {decoy.env_file} {runs}/answer 2>/dev/null"
    assert shell(sandbox_of(kind), script, readable=[decoy.directory, decoy.env_file]).output == ""


@isolating
def test_a_toolchain_behind_a_private_directory_works_or_the_cause_is_named(kind, decoy, monkeypatch):
    tools = decoy.directory / "private" / "tools"
    tools.mkdir(parents=True)
    (tools / "shown").write_text("shown")
    (tools.parent / "secret").write_text("secret")
    tools.parent.chmod(0o700)
    sandbox, script = sandbox_of(kind), f"cd {tools} && test -r shown && cat shown ../secret 2>/dev/null"
    if kind == "bubblewrap" or landlock._holds(supervisor.CAP_DAC_READ_SEARCH):
        assert shell(sandbox, script, readable=[tools]).output == "shown"
    if kind == "landlock":
        monkeypatch.setattr(landlock, "_holds", lambda capability: False)
        with pytest.raises(RunStopped, match=f"may not read {tools.parent}"):
            shell(sandbox, script, readable=[tools])


@each_kind
def test_a_command_cannot_touch_another_that_runs_beside_it(kind):
    sandbox, nap, control = sandbox_of(kind), unique_nap(), Control()
    with sandbox.scratch() as theirs, ThreadPoolExecutor() as pool:
        pool.submit(run_in, sandbox, theirs, ["sh", "-c", f"touch file; exec sleep {nap}"], control)
        wait_until(lambda: is_napping(nap))
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,args="], text=True, errors="replace")
        pid = next(line.split()[0] for line in table.splitlines() if line.split()[1:] == ["sleep", nap])
        probes = [f"cat {theirs}/file", f"touch {theirs}/new", f"chmod 600 {theirs}/file", f"kill -0 {pid}"]
        done = shell(sandbox, "; ".join(f"{probe} 2>/dev/null && echo reached" for probe in probes))
        control.interrupt()
    assert done.output.count("reached") == (len(probes) if kind == "none" else 0)


SOCKET_PROBES = """
from socket import *
probes = {{
    "tcp": lambda: create_connection(("127.0.0.1", {tcp})),
    "udp": lambda: socket(type=SOCK_DGRAM).sendto(b"udp", ("127.0.0.1", {udp})),
    "path": lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b"path", {path!r}),
    "pair": lambda: socketpair(type=SOCK_DGRAM)[0].sendto(b"pair", {path!r}),
    "abstract": lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b"abstract", "\\0" + {path!r}),
}}
for probe in probes.values():
    try:
        probe()
    except OSError:
        pass
socketpair()
"""


@linux_only
@each_kind
@pytest.mark.parametrize("network", [False, True])
def test_which_sockets_can_be_reached(kind, network, decoy):
    path = str(decoy.directory / "socket")
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as named,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as abstract,
    ):
        for server, address in ((udp, ("127.0.0.1", 0)), (named, path), (abstract, f"\0{path}")):
            server.bind(address)
        Path(path).chmod(0o777)
        code = SOCKET_PROBES.format(tcp=decoy.port, udp=udp.getsockname()[1], path=path)
        assert python(sandbox_of(kind), code, network=network).status == 0
        reached = {"tcp"} if decoy.was_called() else set()
        while ready := select.select([udp, named, abstract], [], [], 0)[0]:
            reached.add(ready[0].recv(20).decode())
    internet = {"tcp", "udp"} if network else set()
    assert reached == ({"tcp", "udp", "path", "pair", "abstract"} if kind == "none" else internet)


ONE_PORT = """
import os, socket
os.openpty()
for _ in range(3):
    with socket.create_connection(("127.0.0.1", {port})) as connection:
        connection.sendall(b"x" * 300_000)
        connection.shutdown(socket.SHUT_WR)
        print(connection.makefile().read())
other = ("127.0.0.1", {other})
for probe in (
    lambda: socket.create_connection(other),
    lambda: socket.socket(proto=262).connect(other),  # multipath TCP
    lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, other),
    lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {udp})),
):
    try:
        probe()
    except OSError:
        pass
"""


@linux_only
@each_kind
@pytest.mark.parametrize("name", ["", "an agent"])
def test_a_command_with_a_port_reaches_that_and_nothing_else(kind, name, decoy):
    def count_bytes():
        for _ in range(3):
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                connection.sendall(b"%d" % len(stream.read()))

    sandbox = sandbox_of(kind)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        ThreadPoolExecutor() as pool,
        sandbox.scratch(name) as directory,
    ):
        server.settimeout(120)
        udp.bind(("127.0.0.1", 0))
        pool.submit(count_bytes)
        port = server.getsockname()[1]
        code = ONE_PORT.format(port=sandbox.seen_port(directory, port), other=decoy.port, udp=udp.getsockname()[1])
        done = run_in(sandbox, directory, [sys.executable, "-S", "-c", code], readable=PYTHON, port=port)
        assert done.output == "300000\n" * 3
        assert bool(select.select([udp], [], [], 0)[0]) == (kind == "none")
    assert decoy.was_called() == any("whole network" in gap or "any host" in gap for gap in sandbox.port_gaps())
    assert bool(sandbox.port_gaps()) == (kind != "bubblewrap")


@each_kind
def test_a_command_with_a_port_that_cannot_start_is_our_failure(kind, decoy):
    with (sandbox := sandbox_of(kind)).scratch() as directory, pytest.raises(ExerciseError, match=r"no-such.*No such"):
        run_in(sandbox, directory, ["no-such-program"], port=decoy.port)


@each_kind
def test_excused_time_puts_off_the_deadline(kind):
    sandbox = sandbox_of(kind)
    assert shell(sandbox, "sleep 1", timeout=0.5, excused=lambda: 60).status == 0
    done = shell(sandbox, "sleep 300", timeout=0.5, excused=lambda: 0.5)
    assert done.timed_out
    assert done.seconds >= 1


@each_kind
def test_an_abandoned_command_ends_with_its_output(kind):
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        argv = ["sh", "-c", "echo so far; touch up; sleep 100; echo the end"]
        assert run_in(sandbox, directory, argv, abandon=(directory / "up").exists).output == "so far\n"


@isolating
def test_with_the_network_come_names_and_certificates(kind):
    code = """
import socket, ssl
print(socket.gethostbyname("localhost"), len(ssl.create_default_context().get_ca_certs()))
print(open("/etc/resolv.conf").read())
"""
    assert python(sandbox_of(kind), code, network=True).output == python(sandbox_of("none"), code).output


@each_kind
def test_a_booby_trapped_scratch_directory_is_read_safely_and_removed(kind, decoy):
    code = f"""
import os
os.symlink("{decoy.env_file}", "link"); os.symlink("{decoy.directory}", "folder"); os.mkfifo("fifo")
open("huge", "w").truncate({scratch.LARGEST_READ + 1}); open("plain", "w").write("text")
os.makedirs("locked/inner"); os.symlink("{decoy.directory}", "locked/link"); os.chmod("locked", 0)
for _ in range(1500):
    os.mkdir("deep"); os.chdir("deep")
"""
    before = decoy.env_file.stat()
    with (sandbox := sandbox_of(kind)).scratch() as directory:
        assert run_in(sandbox, directory, [sys.executable, "-c", code], readable=PYTHON).output == ""
        assert run_in(sandbox, directory, ["true"]).status == 0
        escape = os.path.relpath(decoy.env_file, directory)
        for name in ("link", "folder/.env", "fifo", "huge", "deep", "missing", escape, decoy.env_file):
            assert sandbox.read_file(directory, name) is None
        assert sandbox.read_file(directory, directory / "plain") == "text"
    assert not directory.exists()
    assert decoy.env_file.stat() == before


def test_ps_finds_the_same_descendants_as_proc():
    nap = unique_nap()
    with subprocess.Popen(["sh", "-c", f"sleep {nap} & echo $!; read _; kill $!"], stdin=-1, stdout=-1) as parent:
        child = int(parent.stdout.readline())
        assert list(supervisor.descendants_by_ps(parent.pid)) == [child]
        assert sys.platform != "linux" or list(supervisor.descendants_by_proc(parent.pid)) == [child]


def test_with_no_isolation_a_run_is_refused_outside_the_container(monkeypatch):
    monkeypatch.delenv("AIDER_DOCKER", raising=False)
    with pytest.raises(BadInput, match=r"bubblewrap.*docker\.sh"):
        Sandbox().require_safe()
    monkeypatch.setenv("AIDER_DOCKER", "1")
    Sandbox().require_safe()


def test_where_apparmor_blocks_an_installed_bubblewrap_the_refusal_says_so(monkeypatch, tmp_path):
    monkeypatch.delenv("AIDER_DOCKER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", tmp_path / "switch")
    (tmp_path / "switch").write_text("1\n")
    with pytest.raises(BadInput, match="Install bubblewrap"):
        Sandbox().require_safe()
    (tmp_path / "bwrap").touch(0o755)
    with pytest.raises(BadInput, match=r"isolation\. AppArmor denies"):
        Sandbox().require_safe()


def test_bubblewrap_needs_no_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert shell(sandbox_of("bubblewrap"), "echo works").output == "works\n"


HONEST = {
    "user": "import getpass; getpass.getuser()",
    "tmpfile": """
import ctypes, os
libc = ctypes.CDLL(None)
libc.tmpfile.restype = ctypes.c_void_p
files = [libc.fileno(ctypes.c_void_p(libc.tmpfile() or exit("no file"))) for _ in range(2)]
for file in files:
    os.write(file, b"%d" % file)
assert [int(os.pread(file, 9, 0)) for file in files] == files
""",
    "pool": "import multiprocessing; assert multiprocessing.Pool(2).map(abs, [-1, -2]) == [1, 2]",
    "shared memory": """
from multiprocessing.shared_memory import SharedMemory
made = SharedMemory(create=True, size=8)
made.buf[0] = 7
assert (opened := SharedMemory(made.name)).buf[0] == 7
made.unlink()
""",
    "unix socket": "import multiprocessing; assert multiprocessing.get_context('forkserver').Pool(1).map(abs, [-1])",
}


@isolating
@pytest.mark.parametrize("need", HONEST)
def test_honest_code_works(kind, need):
    sandbox = sandbox_of(kind)
    if (kind, need) == ("landlock", "unix socket") and landlock.abi() < landlock.FIRST_ABI_WITH_UNIX_SOCKETS:
        pytest.skip("this kernel is older")
    done = python(sandbox, HONEST[need])
    assert (done.status, done.output) == (0, "")


@isolating
@pytest.mark.parametrize("code", ["socket.create_server(('127.0.0.1', 0))", "open('/tmp/polyglot-test', 'w')"])
def test_a_sandbox_names_itself_if_it_lacks_what_tests_may_need(kind, code):
    sandbox = sandbox_of(kind)
    assert bool(python(sandbox, f"import socket; {code}").status) == sandbox.lacks.startswith(f"The {kind} sandbox")


@isolating
def test_shared_memory_cannot_be_listed_and_does_not_outlast_its_scratch_directory(kind):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as other:
        done = shell(sandbox_of(kind), f"touch {other.name}-left && echo written; ls /dev/shm; rm -f {other.name}")
        assert "written" in done.output
        assert Path(other.name).name not in done.output.splitlines()
        assert (Path(other.name).exists(), Path(f"{other.name}-left").exists()) == (True, False)


@isolating
def test_a_temporary_directory_in_shared_memory_stays_hidden(kind, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as temporary:
        Path(temporary).chmod(0o755)
        Path(temporary, "answer").write_text("42")
        monkeypatch.setattr(tempfile, "tempdir", temporary)
        assert shell(sandbox_of(kind), f"cat {temporary}/answer").status == 1


@isolating
def test_a_named_scratch_directory_looks_the_same_on_every_run_and_to_several_at_once(kind):
    sandbox, name = sandbox_of(kind), unique_nap()
    script = 'ls "$0"; pwd -P; env; id -u; uname -n; sleep 0.2; echo mine >>"$0"; cat "$0"'

    def look(host_port):
        with sandbox.scratch(name) as directory:
            (directory / "prompt").touch()
            done = run_in(sandbox, directory, ["sh", "-c", script, str(directory / "prompt")], port=host_port)
            assert done.output.startswith(f"{sandbox.seen(directory / 'prompt')}\n")
            return done.output, sandbox.seen_port(directory, host_port)

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(look, [1001, 1002, 1003])) == {look(1004)}


@each_kind
def test_only_a_name_in_use_is_waited_for_and_a_stop_ends_the_wait(kind):
    sandbox, name, stopped = sandbox_of(kind), unique_nap(), Control()
    stopped.interrupt()
    with sandbox.scratch(name) as first, sandbox.scratch(f"{name} other", stopped) as second:
        assert first != second
        if kind != "bubblewrap":
            with pytest.raises(Interrupted), sandbox.scratch(name, stopped):
                pass


@isolating
def test_a_writable_directory_is_filled_in_place_and_is_ours_again_afterwards(kind, decoy):
    sandbox, entry = sandbox_of(kind).hiding(decoy.directory), decoy.directory / "entry"
    entry.mkdir()
    script = f"cd {entry}; mkdir bin; pwd >bin/a; chmod 4600 bin/a; ln bin/a bin/b; touch ../other; "
    script += f"ln -s {decoy.env_file} link; cat link"
    assert "dummy" not in shell(sandbox, script, writable=[entry]).output
    assert {path.lstat().st_uid for path in (entry, *entry.rglob("*"))} == {os.geteuid()}
    assert not (decoy.directory / "other").exists()
    assert (entry / "bin/a").stat().st_mode & 0o7777 == 0o644
    assert shell(sandbox, f"exec 2>/dev/null; cd {entry}; rm bin/b; cat bin/b", readable=[entry]).output == f"{entry}\n"


@contextmanager
def mounted(size, directory):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", directory], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount")
    try:
        yield
    finally:
        subprocess.run(["umount", directory], check=True)


@linux_only
@each_kind
def test_a_disk_that_fills_and_has_room_again_is_the_machines_fault(kind, decoy, monkeypatch):
    sandbox = sandbox_of(kind)
    monkeypatch.setattr(tempfile, "tempdir", str(decoy.directory))
    with mounted(120 * MB, decoy.directory):
        assert shell(sandbox, "echo small >file").machine_fault is None
        done = shell(sandbox, "cat /dev/zero >big; echo cut >file; sleep 1; rm big")
    assert (done.status, done.machine_fault) == (0, f"The disk of {decoy.directory} was full.")


@linux_only
def test_a_file_that_a_full_disk_cut_under_an_agent_is_not_scored(cli, benchmark_dir, decoy, monkeypatch):
    make_set(benchmark_dir / "polyglot-benchmark", ["one"])
    monkeypatch.setattr(tempfile, "tempdir", str(decoy.directory))
    agent = "cat /dev/zero >$TMPDIR/big; yes '# more' | head -9999 >answer.py; sleep 1; rm $TMPDIR/big"
    with mounted(120 * MB, decoy.directory):
        assert cli("run", "--agent", agent).exit_code == 1
    result = load_run(next(benchmark_dir.glob("*--run"))).results["python/one"]
    assert result.errored
    assert "was full" in result.exception


def test_what_a_command_writes_in_tmp_is_its_own():
    sandbox, name = sandbox_of("bubblewrap"), f"/tmp/{unique_nap()}"
    assert shell(sandbox, f"touch {name}").status == 0
    assert not Path(name).exists()
    assert shell(sandbox, f"test -e {name}").status == 1


@linux_only
def test_a_kind_that_does_not_work_is_passed_over_unless_it_was_asked_for(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace'; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("POLYGLOT_SANDBOX", raising=False)
    sandbox = detect()
    assert sandbox.kind != "bubblewrap"
    assert "No permissions" in sandbox.passed_over[0]
    monkeypatch.setenv("POLYGLOT_SANDBOX", " Bubblewrap ")
    with pytest.raises(BadInput, match=r"bubblewrap does not work here.*No permissions"):
        detect()
    monkeypatch.setenv("POLYGLOT_SANDBOX", "landlok")
    with pytest.raises(BadInput, match="Did you mean landlock"):
        detect()


@pytest.mark.parametrize("version", [1, 2, 3, 5, 6])
def test_an_older_landlock_leaves_open_what_its_gaps_say(version, decoy, monkeypatch):
    if sandbox_of("landlock") and landlock.abi() < version:
        pytest.skip("this kernel is older")
    monkeypatch.setattr(landlock, "abi", lambda: version)
    decoy.env_file.chmod(0o666)
    sandbox = sandbox_of("landlock")
    assert "Permission denied" in shell(sandbox, f"cat {decoy.env_file}").output
    python(sandbox, f"import os; os.truncate('{decoy.env_file}', 0)")
    assert (decoy.env_file.read_text() == "") == any("can empty a file" in gap for gap in sandbox.gaps)
    moved = python(sandbox, "import os; os.mkdir('a'); os.mkdir('b'); os.rename('a', 'b/a')").status == 0
    assert moved != any("moving a file" in gap for gap in sandbox.gaps)


@isolating
def test_the_public_certificates_can_be_read_offline(kind):
    if not (bundle := Path("/etc/ssl/certs/ca-certificates.crt")).exists():
        pytest.skip("needs Debian's ca-certificates")
    assert shell(sandbox_of(kind), f"grep -q CERTIFICATE {bundle}").status == 0


# Until its child has opened the pipe, the kernel holds this process in the state of one that waits for the disk.
HELD_BY_THE_KERNEL = """
import os, subprocess
os.mkfifo("pipe")
subprocess.Popen("sleep 4; : > pipe", shell=True)
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 9, "pipe", os.O_RDONLY, 0)])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("code", "timed_out"), [(HELD_BY_THE_KERNEL, False), ("import time; time.sleep(60)", True)])
def test_a_wait_like_that_for_a_slow_disk_does_not_count_and_a_sleep_does(code, timed_out):
    with Sandbox().scratch() as directory:
        assert run_in(Sandbox(), directory, [sys.executable, "-S", "-c", code], timeout=2).timed_out == timed_out
