"""What a user sees of a run under way, on a real pseudo-terminal and in a log."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager, suppress

import pyte
import pytest

from loopback import Answer, LoopbackModel
from made_runs import make_run, result_for
from polyglot_harness.control import Activity, Control
from polyglot_harness.runs import catalog
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.views import progress
from polyglot_harness.views.progress import Echo
from support import ROOT, answering, local, make_set, need, record_of

LINES = 24
ROW = re.compile(r"(\S+) +try 1 +waiting for the model +\d+:\d\d +~[\d,]+ tokens, \d+/s *")
LONG_REPLY = " ".join(f"word{number}" for number in range(1500))


class Terminal:
    """The command on a pseudo-terminal, and the screen as a terminal would draw it."""

    def __init__(self, args, columns, env):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (LINES, columns))
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "LESS")}
        self.process = subprocess.Popen(
            [sys.executable, ROOT / "benchmark.py", *map(str, args)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=inherited | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | env,
            start_new_session=True,
        )
        os.close(slave)
        self.written = b""
        self.screen = pyte.HistoryScreen(columns, LINES)
        self._stream = pyte.ByteStream(self.screen)

    def wait_for(self, condition):
        """Return the screen's lines, once they meet the condition."""
        deadline = time.monotonic() + 300
        while not condition(lines := [line.rstrip() for line in self.screen.display if line.strip()]):
            assert select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0], lines
            try:
                data = os.read(self.master, 1 << 16)
            except OSError:
                pytest.fail("The command ended with:\n" + "\n".join(lines))
            self.written += data
            self._stream.feed(data)
        return lines

    def close(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None


@contextmanager
def on_terminal(*args, columns=80, **env):
    terminal = Terminal(args, columns, env)
    try:
        yield terminal
    finally:
        with suppress(ProcessLookupError):
            os.killpg(terminal.process.pid, signal.SIGKILL)
        terminal.process.wait()
        terminal.close()


@pytest.mark.parametrize("columns", [80, pytest.param(200, marks=pytest.mark.slow)])
def test_a_hundred_threads_fit_the_screen(benchmark_dir, tmp_path, columns):
    exercises = make_set(tmp_path / "set", [f"a-name-that-is-long-enough-to-need-cutting-{n:03}" for n in range(100)])

    def all_stream(lines):
        rows = [line for line in lines if ROW.fullmatch(line)]
        return len(rows) == 16 and lines[-2] == "and 84 more: 84 waiting for the model" and "$0.00" in lines[-1]

    with LoopbackModel(lambda request: Answer(LONG_REPLY, seconds=900)) as server:
        args = ("run", *local(server), "--exercises-dir", exercises, "--threads", 100, "--no-unit-tests")
        with on_terminal(*args, columns=columns) as terminal:
            lines = terminal.wait_for(all_stream)
            names = [match[1] for line in lines if (match := ROW.fullmatch(line))]
            assert len(set(names)) == 16
            assert all(name.startswith("python/a-name" if columns == 200 else "..") for name in names)
            assert "0/100 done" in lines[-1]

            terminal.process.send_signal(signal.SIGINT)
            lines = terminal.wait_for(lambda lines: "--cont" in "".join(lines))
            assert terminal.process.wait(300) == 130
    scrolled_away = ["".join(cell.data for _, cell in sorted(row.items())) for row in terminal.screen.history.top]
    assert not any("waiting for" in line for line in scrolled_away + lines)
    assert not terminal.screen.cursor.hidden


def test_a_reply_streams_as_text_to_an_ascii_terminal_and_the_run_outlives_the_terminal(benchmark_dir, tmp_path):
    exercises = make_set(tmp_path / "set", ["café", "thé"])
    closed = threading.Event()
    hostile = "Voilà \x1b]0;title\x07\x1b[2J\x9b2J[bold]so[/bold]\n"

    def respond(request):
        if len(server.requests) == 1:
            return Answer(hostile + answering(42), chunk_size=3)
        closed.wait(300)
        return answering(42)

    with LoopbackModel(respond) as server:
        args = ("naïve", *local(server), "--exercises-dir", exercises, "-v")
        with on_terminal(*args, PYTHONIOENCODING="ascii") as terminal:
            try:
                lines = terminal.wait_for(lambda lines: "1/2 done" in "".join(lines) and "waiting" in "".join(lines))
            finally:
                terminal.close()
                closed.set()
            assert terminal.process.wait(300) == 0
    assert r"  | Voil\xe0  ]0;title  [2J 2J[bold]so[/bold]" in lines
    assert "  |     return 42" in lines
    assert terminal.written.isascii()
    assert not any(code in terminal.written for code in (b"\x1b]", b"\x1b[2J", b"\x07"))
    assert [result.passed for result in catalog.load_runs(["naïve"])[0].results.values()] == [True, True]


def test_a_log_hears_of_a_slow_reply_while_it_streams(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.1)
    told, heard = [], threading.Event()

    def overhear(line):
        told.append(line)
        if "python/a: try 1, waiting for the " in line:
            heard.set()
        return line

    # Not `tell`, which a module that is first imported during this test would keep.
    monkeypatch.setattr("polyglot_harness.views.text.harmless", overhear)
    exercises = make_set(tmp_path / "set", ["a"])
    with LoopbackModel(lambda request: (heard.wait(300), answering(42))[1]) as server:
        assert record_of(cli("run", *local(server), "--exercises-dir", exercises))["pass_rate_1"] == 100
    assert any(re.match(r"Still working after 0:\d\d: 0/1 done, \$0.00", line) for line in told)
    assert heard.is_set()
    assert not any("return 42" in line for line in told)


def test_errored_and_left_out_exercises_are_counted_outside_the_pass_rate(capsys):
    shown = progress.Progress([result_for("go/a", "P")], 2, Control(), False, str)
    shown.add(result_for("go/b", "E"))
    shown.leave_out("go/c", "its stub passes")
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("2/3 done, 100.0% passed, 1 errored, $0.00")
    assert second == "3/3 done, 100.0% passed, 1 errored, 1 left out, $0.00 | go/c: left out: its stub passes"


def test_the_echo_gives_whole_lines_and_loses_no_word(tmp_path):
    shown = []
    echo = Echo(shown.append)
    activity = Activity("go/say", tmp_path, try_number=2, on_piece=echo.add)
    for piece in ("one li", "ne\n::error::tw", "o"):
        activity.stream(piece)
    echo.close_if_ended()
    assert (shown, echo.open_line) == (["go/say, try 2:", "  | one line"], "::error::two")
    activity.wait_for("the model")
    for start in range(0, len(LONG_REPLY), 7):
        activity.stream(LONG_REPLY[start : start + 7])
    activity.wait_for("the tests")
    echo.close_if_ended()
    assert shown[2:4] == ["  | ::error::two", "go/say, try 2:"]
    assert " ".join(line.removeprefix("  | ") for line in shown[4:]) == LONG_REPLY
    assert max(map(len, shown)) < 520


def test_show_goes_through_a_pager_on_a_terminal(benchmark_dir):
    need("less")
    make_run(benchmark_dir, "run", ["FF"], events=lambda _: [[(Kind.EDIT, "+added\n" * 100 + "+the end")]])
    with on_terminal("--show", "run", "-k", "e000", PAGER="less") as terminal:
        lines = terminal.wait_for(lambda lines: lines[-1:] == [":"])
        assert lines[0].startswith("python/e000 in run: failed after 2 tries")
        assert terminal.screen.buffer[LINES - 2][5].fg == "green"
        os.write(terminal.master, b"G")
        terminal.wait_for(lambda lines: "    +the end" in lines)
        os.write(terminal.master, b"q")
        assert terminal.process.wait(300) == 0


def test_show_ends_quietly_when_its_reader_does(benchmark_dir):
    make_run(benchmark_dir, "run", ["FF"], events=lambda _: [[(Kind.REPLY, "words\n" * 50_000)]])
    command = [sys.executable, ROOT / "benchmark.py", "--show", "-k", "e000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"python/e000")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("report", [("--stats", "--markdown"), ("--by-exercise",), ("--show",)])
def test_reports_spell_out_what_an_ascii_stdout_lacks(benchmark_dir, report):
    make_run(benchmark_dir, "naïve", ["FF"])
    command = [sys.executable, ROOT / "benchmark.py", *report]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert rb"na\xefve" in done.stdout
