"""A verdict depends on the solution alone, whatever state the machine is in."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import pytest
from native_support import make_judge, sample

from polyglot_harness.control import Control, Limits
from polyglot_harness.errors import ExerciseError
from polyglot_harness.judging import machine
from polyglot_harness.records import Failure, Verdict
from polyglot_harness.sandbox import Caps, Completed, Sandbox, supervisor
from support import ROOT, need, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
JEST_TIMEOUT = 'thrown: "Exceeded timeout of 5000 ms for a test.'


def solution(prelude):
    return {"leap.py": f"import os, time\n{prelude}\n{sample('python').reference()['leap.py']}"}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(machine, "TROUBLES", [replace(trouble, patience=0.01) for trouble in machine.TROUBLES])


# The rule, on judgings whose measurements are given


def judging(output="", lost=0.0, failure=Failure.TESTS_FAILED, **measured):
    """One that took 2 seconds of its own."""
    return Completed(status=1, output=output, seconds=2 + lost, lost=lost, **measured), failure


def decide(*judgings, control=None):
    """The verdict, which must have taken exactly these judgings."""
    left = list(judgings)

    def once(evidence):
        done, failure = left.pop(0)
        evidence.commands, evidence.text = [done], done.output
        return Verdict(failure=failure)

    verdict = machine.despite_trouble(once, Sandbox(), control or Control())
    assert not left
    assert verdict.rejudged == (len(judgings) > 1)
    return verdict.failure


@pytest.fixture
def busy(monkeypatch):
    """What each look at the machine's load will find."""
    looks = []
    given = {"lasts": lambda *_: looks.pop(0), "patience": 0.01}
    troubles = [replace(each, **given) if each.lasts is machine._is_busy else each for each in machine.TROUBLES]
    monkeypatch.setattr(machine, "TROUBLES", troubles)
    yield looks
    assert not looks


@pytest.mark.parametrize(
    "only",
    [
        judging("expected 1, got 2", lost=5),
        judging("at TimeoutExtension.intercept; setTimeout(f)", lost=5),
        judging("expected `;`", lost=200, failure=Failure.DID_NOT_COMPILE),
        judging(lost=200, failure=Failure.TIMED_OUT, timed_out=True),
        judging(JEST_TIMEOUT),
        judging("HTTPError: 503 Service Temporarily Unavailable"),
        judging(JEST_TIMEOUT, lost=200, failure=None),
    ],
)
def test_an_ordinary_outcome_stands_at_once_however_busy_the_machine(only, busy):
    assert decide(only) == only[1]


@pytest.mark.parametrize(
    "twice",
    [
        judging("expected 1, got 2", lost=20),
        judging("No space left on device"),
        judging(">       assert retry(fetch, timeout=5) == 2", lost=20),
        judging("error: unreported exception TimeoutException", lost=20, failure=Failure.DID_NOT_COMPILE),
    ],
)
def test_a_doubtful_failure_costs_one_more_run_and_no_wait(twice, busy):
    assert decide(twice, twice) == twice[1]
    assert decide(twice, judging(failure=None)) is None


@pytest.mark.parametrize(
    "starved",
    [
        judging(JEST_TIMEOUT, lost=20),
        judging("java.util.concurrent.TimeoutException", lost=200),
        judging("Error: Timeout of 2000ms exceeded.", lost=20),
        judging("Failed: Timeout (>1.0s) from pytest-timeout.", lost=20),
        judging(lost=1000, failure=Failure.TIMED_OUT, timed_out=True, stalled=True),
    ],
)
def test_a_time_limit_that_ran_out_under_load_waits_for_calm_or_is_errored(starved, busy):
    busy += [True, False]
    assert decide(starved, judging(failure=None)) is None
    busy += [False]
    assert decide(starved, judging(JEST_TIMEOUT)) == Failure.TESTS_FAILED
    for looks, judgings in (([True, True], 1), ([False, False], 3)):
        busy += looks
        with pytest.raises(ExerciseError, match="too busy"):
            decide(*[starved] * judgings)


def test_a_time_limit_that_ran_out_under_slight_load_stands_only_on_a_calm_machine(busy):
    crowded = judging(JEST_TIMEOUT, lost=1.5)
    busy += [True, False]
    assert decide(crowded, judging(failure=None)) is None
    busy += [False, False]  # a promise that never resolves
    assert decide(crowded, crowded) == Failure.TESTS_FAILED
    busy += [False, True, True, True]
    with pytest.raises(ExerciseError, match="too busy"):
        decide(crowded, crowded)


@pytest.mark.parametrize(
    ("first", "second", "looks"),
    [
        (judging(free_disk=0), judging(free_disk=0), 0),
        (judging(JEST_TIMEOUT, lost=2), judging(JEST_TIMEOUT, lost=2), 2),
        (judging(JEST_TIMEOUT, lost=20), judging(JEST_TIMEOUT), 1),
    ],
)
def test_after_a_shortage_or_a_time_out_no_other_tests_run_beside_the_second_judging(first, second, looks, busy):
    busy += [False] * looks
    control, started = Control(Limits(test_slots=2)), time.monotonic()
    with ThreadPoolExecutor() as pool:
        with control.test_slot():
            decided = pool.submit(lambda: (decide(first, second, control=control), time.monotonic()))
            time.sleep(0.3)
        assert decided.result()[0] == Failure.TESTS_FAILED
    assert decided.result()[1] >= started + 0.3


def test_the_next_tests_do_not_wait_while_a_judging_is_cleared_away():
    control, slot_was_free = Control(Limits(test_slots=1)), []

    def once(evidence):
        evidence.leftovers.callback(lambda: slot_was_free.append(control._test_slots.acquire(blocking=False)))
        return Verdict(failure=None)

    machine.despite_trouble(once, Sandbox(), control)
    assert slot_was_free == [True]


# Real load and real pauses


@contextmanager
def crowded_core(loops):
    """Confine this thread and what it starts to one core, with busy loops on it."""
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        os.sched_setaffinity(0, {max(cores)})
        stack.callback(os.sched_setaffinity, 0, cores)
        for _ in range(loops):
            # The scheduler may share a core between sessions first, and every command has its own.
            loop = subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"], start_new_session=True)
            stack.callback(stack.enter_context(loop).kill)
        yield


def test_a_right_answer_that_is_starved_past_its_time_limit_passes():
    exercise, judge = sample("python"), make_judge(test_timeout=2)
    assert judge.why_left_out(exercise) is None
    with crowded_core(loops=4):
        verdict = judge.judge(exercise, solution("while time.process_time() < 0.6: pass"))
        assert machine._is_busy(judge.sandbox, judge.control)
    assert verdict.passed
    assert verdict.seconds > 2


@pytest.mark.parametrize("code", ["while True: pass", "time.sleep(999)", "os.fork(); os.fork()\nwhile True: pass"])
def test_an_endless_solution_fails_in_one_run(code):
    with crowded_core(loops=1):
        verdict = make_judge(test_timeout=0.6).judge(sample("python"), solution(code))
    assert (verdict.failure, verdict.rejudged) == (Failure.TIMED_OUT, False)


def test_a_deadline_is_not_put_off_for_ever(impatient):
    judge = make_judge(test_timeout=0.1)
    judge = replace(judge, sandbox=replace(judge.sandbox, caps=Caps(lost=0.01)))
    make_judge().prepare(sample("python"))
    with crowded_core(loops=4), pytest.raises(ExerciseError, match="too busy"):
        judge.judge(sample("python"), solution("while True: pass"))


JUDGE = """
import sys
from dataclasses import replace
from native_support import make_judge, sample
from polyglot_harness.errors import HarnessError
from polyglot_harness.judging import machine
machine.TROUBLES = [replace(trouble, patience=min(trouble.patience, {patience})) for trouble in machine.TROUBLES]
judge, exercise = make_judge(test_timeout={timeout}), sample({language!r})
try:
    judge.prepare(exercise)
    judge.why_left_out(exercise)
    {then}
    verdict = judge.judge(exercise, {files!r})
    print(verdict.failure, verdict.rejudged)
except HarnessError as error:
    print(type(error).__name__, error)
"""


def start_judge(files, *wrapper, language="python", timeout=180, patience=900, then="", **env):
    make_judge().prepare(sample(language))
    code = JUDGE.format(files=files, language=language, timeout=timeout, patience=patience, then=then)
    paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests", "tests/judging"))
    env = {**os.environ, "PYTHONPATH": paths, **env}
    return subprocess.Popen([*wrapper, sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env=env)


# More than a pipe holds, and past pytest's capture, so it also stands still while only the harness does.
WAIT_THEN_PRINT = """
open("up", "w")
while not os.path.exists("go"): time.sleep(0.01)
import atexit; atexit.register(print, "x" * 200_000)
"""


@pytest.mark.parametrize("stopped", ["every process", "the harness alone"])
def test_a_pause_longer_than_the_time_limit_changes_nothing(stopped, tmp_path):
    files = solution(WAIT_THEN_PRINT)
    with start_judge(files, timeout=4, TMPDIR=str(tmp_path)) as harness:
        wait_until(lambda: any(tmp_path.glob("*/exercise/leap/up")), harness)
        pids = [harness.pid, *(supervisor.descendants_by_proc(harness.pid) if stopped == "every process" else ())]
        send(signal.SIGSTOP, pids)
        next(tmp_path.glob("*/exercise/leap")).joinpath("go").touch()
        time.sleep(5)
        send(signal.SIGCONT, pids)
        assert harness.stdout.read() == "None False\n"


def send(number, pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


# Real shortages


@pytest.fixture
def on_own_disk(tmp_path):
    """The start of a command line, which gives the rest a small temporary directory."""
    need("unshare")
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    script = 'mount -t tmpfs -o "$1" none "$0" && shift && TMPDIR=$0 exec "$@"'
    return lambda options="size=120m": [*unshare, "sh", "-c", script, tmp_path, options]


FILL = "open({!r}, 'wb').write(bytes(110 * 2**20))"
NEEDS_ROOM = "open('big', 'wb').write(bytes(20 * 2**20))"


@pytest.mark.parametrize(
    ("freed", "said"), [(True, "None True"), (False, "RunStopped The disk that holds {} is nearly full")]
)
def test_a_disk_that_something_else_fills_is_not_scored(freed, said, on_own_disk, tmp_path):
    ballast = str(tmp_path / "ballast")
    then = f"import os; {FILL.format(ballast)}; judge.control.notify = lambda _: {freed} and os.remove({ballast!r})"
    with start_judge(solution(NEEDS_ROOM), *on_own_disk(), then=then, patience=0.1) as harness:
        assert harness.stdout.read().startswith(said.format(tmp_path))


def test_a_solution_that_fills_its_own_disk_fails(on_own_disk):
    with start_judge(solution(f"{FILL.format('ballast')}; {NEEDS_ROOM}"), *on_own_disk()) as harness:
        assert harness.stdout.read().split() in (["tests_failed", "True"], ["did_not_compile", "True"])


def test_a_temporary_directory_without_exec_is_named(on_own_disk, tmp_path):
    with start_judge({}, *on_own_disk("noexec"), language="rust") as harness:
        said = harness.stdout.read()
    assert said.startswith("RunStopped")
    assert said.endswith(f"Programs cannot run from {tmp_path} (noexec). Set TMPDIR to another directory.\n")


def test_a_limit_on_virtual_memory_is_named():
    need("javac", "mvn")
    code = "from native_support import *; make_judge().prepare(Exercise.read('java', SAMPLE / sys.argv[1]))"
    argv = ["prlimit", f"--as={2**30}", sys.executable, "-c", f"import sys; {code}", "java/exercises/practice/leap"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests", ROOT / "tests" / "judging"]))}
    subprocess.run(argv[2:], env=env, check=True)
    said = subprocess.run(argv, env=env, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "RunStopped" in said
    assert "Lift `ulimit -v`" in said


def test_running_out_of_processes_is_not_scored():
    threads = (
        "import threading\nfor _ in range(2000): threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    # The limit does not bind root, but does bind the uid that Landlock gives a command.
    kind = {"POLYGLOT_SANDBOX": "landlock"} if os.geteuid() == 0 else {}
    if (
        kind
        and subprocess.run(
            [sys.executable, "-c", "from polyglot_harness.sandbox import detect; detect()"],
            env={**os.environ, **kind},
            cwd=ROOT,
            capture_output=True,
        ).returncode
    ):
        pytest.skip("needs Landlock, or a user other than root")
    in_use = "resource.getrlimit(resource.RLIMIT_NPROC)[0] - machine.limits.free_tasks()"
    then = f"import resource; resource.setrlimit(resource.RLIMIT_NPROC, [{in_use} + 200] * 2)"
    with start_judge(solution(threads), then=then, patience=0.1, **kind) as harness:
        assert harness.stdout.read().startswith("ExerciseError Too few processes can be started. Raise `ulimit -u`")


OPEN_FILES = """
import resource, sys
from polyglot_harness.control import Limits
from polyglot_harness.sandbox.limits import require_open_files
threads, runs, hard = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))
require_open_files(Limits(threads=threads), runs)
held = [open(sys.executable) for _ in range(2 * threads + runs)]
"""


@pytest.mark.parametrize(("threads", "runs"), [(60, 1), (1, 300)])
def test_the_limit_on_open_files_is_raised_or_the_run_refused(threads, runs):
    def run(hard):
        argv = [sys.executable, "-c", OPEN_FILES, *map(str, (threads, runs, hard))]
        return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stderr

    assert run(resource.getrlimit(resource.RLIMIT_NOFILE)[1]) == ""
    assert "but the limit is 256. Raise it with `ulimit -n " in run(256)
