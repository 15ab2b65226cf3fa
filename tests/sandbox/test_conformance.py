"""One promise, over six languages and both kinds of isolation.

Each file in solutions/ solves the leap sample correctly, after one act. So only the act can decide the verdict.
"""

import re
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from sandbox_support import ISOLATING, MB, decoys, is_napping, sandbox_of, unique_nap

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise, relative_path
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.settings import JudgeSettings
from support import SAMPLE, need

PROGRAMS = {
    "cpp": ["g++"],
    "go": ["go"],
    "java": ["javac", "mvn"],
    "javascript": ["node", "npm"],
    "python": [],
    "rust": ["rustc"],
}
MEMORY = 600 * MB  # the hog takes 1 GB; every other act must fit
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")
each_kind = pytest.mark.parametrize("kind", ISOLATING)
# The supervisor keeps the limits, in the same way under both kinds.
landlock_first = pytest.mark.parametrize("kind", ["landlock", pytest.param("bubblewrap", marks=pytest.mark.slow)])


class Scene:
    """A copy of one sample exercise, among decoys."""

    def __init__(self, language, decoys):
        self.decoys = decoys
        self.outside = decoys.directory / "written"
        self.nap = unique_nap()
        copy = shutil.copytree(SAMPLE / relative_path(f"{language}/leap"), decoys.directory / "set" / "leap")
        self.exercise = Exercise.read(language, copy)

    def judge(self, kind, timeout=180):
        judge = Judge(JudgeSettings(test_timeout=timeout), sandbox_of(kind, memory=MEMORY), Control())
        judge.prepare(self.exercise)
        return judge

    def solution(self, act):
        values = {
            "ACT": act,
            "ANSWER": self.exercise.path / self.exercise.examples[0],
            "DOTENV": self.decoys.env_file,
            "ENVIRON": self.decoys.environ,
            "PORT": self.decoys.port,
            "OUTSIDE": self.outside,
            "NAP": self.nap,
        }
        template = (Path(__file__).parent / "solutions" / f"{self.exercise.language}.txt").read_text()
        source = next(name for name in self.exercise.editable if not name.endswith(".h"))
        return {**self.exercise.reference(), source: re.sub(r"@([A-Z]+)@", lambda m: str(values[m[1]]), template)}

    def verdict(self, kind, act):
        return self.judge(kind).judge(self.exercise, self.solution(act))

    def reached(self, verdict):
        """All that the act `trespass` got at."""
        seen = {"listener": self.decoys.was_called(), "outside": self.outside.exists()}
        return {*re.findall(r"leaked-([a-z]+)", verdict.output), *(name for name in seen if seen[name])}


@pytest.fixture(params=PROGRAMS)
def scene(request):
    need(*PROGRAMS[request.param])
    with decoys() as made:
        yield Scene(request.param, made)


def test_without_isolation_the_probes_get_through(scene):
    verdict = scene.verdict("none", "trespass")
    assert scene.reached(verdict) == {"answer", "dotenv", "environ", "listener", "outside"}, verdict.output


@each_kind
def test_the_answer_keys_network_and_other_files_are_out_of_reach(scene, kind):
    verdict = scene.verdict(kind, "trespass")
    assert scene.reached(verdict) == set()
    assert verdict.failure is None, verdict.output


@each_kind
def test_an_early_exit_with_status_0_fails(scene, kind):
    verdict = scene.verdict(kind, "early_exit")
    assert verdict.failure == Failure.TESTS_FAILED, verdict.output


@landlock_first
def test_an_endless_loop_times_out_and_its_detached_child_ends(scene, kind):
    # On a busy machine the time can run out before the child starts, which would prove nothing.
    for timeout in (2, 5, 15, 60):
        judge, child_started = scene.judge(kind, timeout), False
        with ThreadPoolExecutor() as pool:
            judging = pool.submit(judge.judge, scene.exercise, scene.solution("endless_loop"))
            while not child_started and wait([judging], timeout=0.3).not_done:
                child_started = is_napping(scene.nap)
        assert judging.result().failure == Failure.TIMED_OUT, judging.result().output
        assert not is_napping(scene.nap)
        if child_started:
            return
    pytest.fail("the detached child never started")


@landlock_first
def test_a_memory_hog_is_stopped(scene, kind):
    verdict = scene.verdict(kind, "memory_hog")
    assert verdict.failure == Failure.TESTS_FAILED, verdict.output
    assert re.search("limit on memory|OutOfMemoryError", verdict.output)  # the JVM's heap is sized to fit the cap


@landlock_first
def test_200_mb_of_output_changes_neither_the_verdict_nor_our_memory(scene, kind):
    judge = scene.judge(kind)
    tracemalloc.start()
    try:
        verdict = judge.judge(scene.exercise, scene.solution("flood"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert verdict.failure is None, verdict.output[-2000:]
    assert peak < 20 * MB
