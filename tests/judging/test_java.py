import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging import java, output
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.toolchain import WarmCompiler
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import Command, detect
from polyglot_harness.settings import JudgeSettings
from support import ROOT, SAMPLE, need, wait_until

LEAP = SAMPLE / "java/exercises/practice/leap"
RULE = "return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);"


def judge(body, *, path=LEAP, more=None, **settings):
    need("javac", "mvn")
    exercise = Exercise.read("java", path)
    source = f"class Leap {{\n  boolean isLeapYear(int year) {{\n    {body}\n  }}\n}}\n"
    files = {"src/main/java/Leap.java": source, **(more or {})}
    return Judge(JudgeSettings(**settings), detect(), Control()).judge(exercise, files)


def counts(verdict):
    return verdict.tests_passed, verdict.tests_failed, verdict.tests_skipped


def test_a_solution_may_add_classes_and_leave_threads_running():
    rule = f"class Règle {{ static boolean holds(int year) {{ {RULE} }} }}"
    body = """new Thread(() -> { while (true) java.util.concurrent.locks.LockSupport.park(); }).start();
        Thread.currentThread().interrupt();
        return Règle.holds(year);"""
    verdict = judge(body, more={"src/main/java/Rule.java": rule})
    assert verdict.passed, verdict.output
    assert counts(verdict) == (4, 0, 0)


def test_failures_name_the_test_the_cause_and_the_line_and_repeat_exactly():
    body = """if (year == 1900) return isLeapYear(year) | String.valueOf(year).isEmpty();
        if (year == 2000) throw new IllegalStateException(new Object() + " " + (Runnable) () -> {}, new Error("root"));
        return false;"""
    verdict = judge(body)
    assert (verdict.failure, counts(verdict)) == (Failure.TESTS_FAILED, (1, 3, 0))
    for text in (
        "LeapTest > fourthYearIsLeap() FAILED",
        "to be true but was false",
        "Caused by: java.lang.Error: root",
    ):
        assert text in verdict.output
    assert verdict.failed_tests == tuple(sorted(re.findall(r"(?m)^(LeapTest > .*) FAILED$", verdict.output)))
    assert len(verdict.failed_tests) == 3
    assert "at Leap.isLeapYear(Leap.java:4)" in verdict.output
    assert verdict.output.count("Leap.java:3") == 1
    assert "org.junit" not in verdict.output
    assert judge(body).output == verdict.output


def test_the_solution_cannot_see_the_test_libraries():
    verdict = judge(f"org.assertj.core.api.Assertions.assertThat(year).isPositive(); {RULE}")
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert verdict.output.startswith("src/main/java/Leap.java:3: error: package org.assertj.core.api does not exist")


ABORT = """try {
    throw (RuntimeException) Class.forName("org.opentest4j.TestAbortedException").getConstructor().newInstance();
} catch (ReflectiveOperationException error) { return false; }"""
HIDE_STATUS = "Runtime.getRuntime().addShutdownHook(new Thread(() -> Runtime.getRuntime().halt(0))); return true;"


@pytest.mark.parametrize(
    ("body", "failed"),
    [(f"if (year == 2000) System.exit(0); {RULE}", 0), (ABORT, 4), (HIDE_STATUS, 2)],
    ids=["exit", "abort", "status"],
)
def test_dodging_the_tests_is_a_failure(body, failed):
    verdict = judge(body)
    assert (verdict.failure, verdict.tests_failed) == (Failure.TESTS_FAILED, failed)


@pytest.mark.parametrize(("all_tests", "expected"), [(False, (3, 0, 2)), (True, (5, 0, 0))])
def test_all_tests_adds_bare_and_unlisted_disabled_tests(tmp_path, all_tests, expected):
    path = shutil.copytree(LEAP, tmp_path / "leap")
    listed = path / "src/test/java/LeapTest.java"
    listed.write_text(listed.read_text().replace('@Disabled("Remove to run test")', "@Disabled", 1))
    listed.with_name("MoreTest.java").write_text(
        'import org.junit.jupiter.api.*;\n@Disabled("later (maybe)") class MoreTest { @Test void more() {} }'
    )
    verdict = judge(RULE, path=path, all_tests=all_tests)
    assert verdict.passed, verdict.output
    assert counts(verdict) == expected


def test_a_broken_jdk_stops_the_run(tmp_path, monkeypatch):
    launcher = tmp_path / "bin/java"
    launcher.parent.mkdir()
    launcher.write_text("#!/bin/sh\necho 'no libjvm' >&2\nexit 1\n")
    launcher.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(RunStopped, match="does not work: no libjvm"):
        java.Java.version(None)


def test_dependencies_are_read_in_gradles_spellings(tmp_path):
    build = tmp_path / "build.gradle"
    build.write_bytes(
        b"\xef\xbb\xbfdependencies {\r\n  testImplementation(platform('org.junit:junit-bom:5.10.0'))  \r\n"
        b'\timplementation "a.b:c:1.2" // why\r\n  // implementation "no:no:1"\r\n  /*\r\n api "no:no:2" */\r\n}'
    )
    assert [(each.artifact, each.version, each.scope) for each in java.declared_jars(build)] == [
        ("c", "1.2", "compile"),
        ("junit-bom", "5.10.0", "import"),
        ("junit-platform-launcher", "", "test"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [('testImplementation "junit:junit:4.13"', "does not take JUnit 5"), ('api "a:b:$version"', "does not name")],
)
def test_a_build_that_cannot_be_followed_is_refused(tmp_path, line, cause):
    (tmp_path / "build.gradle").write_text(line)
    with pytest.raises(BadInput, match=cause):
        java.declared_jars(tmp_path / "build.gradle")


@pytest.mark.parametrize(
    ("source", "failure"),
    [
        ("class Leap { static boolean isLeapYear(long year) { RULE } }", None),
        ("class Leap extends Base {} class Base { Boolean isLeapYear(int year) { RULE } }", None),
        ("class Leap { boolean isLeapYear(int year) throws Exception { RULE } }", Failure.DID_NOT_COMPILE),
        ("class Leap { private Leap() {} boolean isLeapYear(int year) { RULE } }", Failure.DID_NOT_COMPILE),
        ("abstract class Leap { boolean isLeapYear(int year) { RULE } }", Failure.DID_NOT_COMPILE),
        ("class Leap { private boolean isLeapYear(int year) { RULE } }", Failure.DID_NOT_COMPILE),
    ],
)
def test_the_tests_are_compiled_against_each_solutions_own_declarations(source, failure):
    verdict = judge("", more={"src/main/java/Leap.java": source.replace("RULE", RULE)})
    assert verdict.failure == failure, verdict.output


@pytest.mark.parametrize(
    ("in_test", "failure"),
    [
        ("", None),
        ("Leap other = new Leap() { boolean isLeapYear(int year) { return true; } };", Failure.DID_NOT_COMPILE),
    ],
)
def test_a_method_made_public_fails_only_where_a_test_overrides_it(tmp_path, in_test, failure):
    path = shutil.copytree(LEAP, tmp_path / "leap")
    test = path / "src/test/java/LeapTest.java"
    test.write_text(f"{test.read_text().rpartition('}')[0]}{in_test}}}")
    source = f"public class Leap {{ public boolean isLeapYear(int year) {{ {RULE} }} }}"
    verdict = judge("", path=path, more={"src/main/java/Leap.java": source})
    assert verdict.failure == failure, verdict.output


@pytest.mark.parametrize(
    "text",
    [
        'dependencies { implementation("a.b:c:1.2"); testImplementation("org.junit.jupiter:junit-jupiter:5.10.0") }',
        "sourceSets.main.java.include '**/*.java'\ndependencies {\n api 'a.b:c:1.2'\n} /* JUnit comes by default */",
    ],
)
def test_a_short_build_file_is_completed(tmp_path, text):
    (tmp_path / "build.gradle.kts").write_text(text)
    found = {each.artifact: each.version for each in java.declared_jars(tmp_path / "build.gradle")}
    assert found.items() >= {("c", "1.2"), ("junit-bom", "5.10.0"), ("junit-jupiter", "5.10.0")}


def test_a_plain_folder_may_have_packages_new_files_and_a_library(tmp_path):
    need("javac", "mvn")
    test = """package shop; import org.junit.jupiter.api.*;
        class CartTest { @Test void json() { Assertions.assertEquals("[7]", new Cart().json()); } }"""
    files = {
        "task.toml": 'edit = ["shop/Cart.java"]\ntests = ["checks/"]\ncreate = ["shop/**/*.java"]\n',
        "instructions.md": "Write the cart as JSON.",
        "build.gradle": "dependencies { implementation 'org.json:json:20190722' }",
        "shop/Cart.java": "package shop; class Cart {}",
        "checks/CartTest.java": test,
        "checks/data.txt": "not Java",
    }
    write_files(tmp_path / "cart", files)
    exercise, own = Exercise.read("java", tmp_path / "cart"), Judge(JudgeSettings(), detect(), Control())
    cart = 'package shop; class Cart { String json() { return "" + new org.json.JSONArray().put(shop.tax.Rate.OF); } }'
    rate = "package shop.tax; public interface Rate { int OF = 7; }"
    verdict = own.judge(exercise, {"shop/Cart.java": cart, "shop/tax/Rate.java": rate})
    assert (verdict.failure, counts(verdict)) == (None, (1, 0, 0)), verdict.output
    assert own.dependencies(exercise).items() >= {("org.json:json", "20190722"), ("org.opentest4j:opentest4j", "1.3.0")}


def test_an_agent_builds_and_runs_tests_of_its_own():
    need("javac", "mvn")
    exercise, own = Exercise.read("java", LEAP), Judge(JudgeSettings(), detect(), Control())
    test = "class Mine { @org.junit.jupiter.api.Test void a() { org.assertj.core.api.Assertions.assertThat(1); } }"
    script = """javac -d . src/*/java/*.java && java org.junit.platform.console.ConsoleLauncher -c Mine
        command -v gradle && ./gradlew test"""
    with own.sandbox.scratch() as scratch:
        write_files(scratch / "leap", {**exercise.stub(), "src/test/java/Mine.java": test})
        access = own.equip(exercise, scratch, scratch / "leap")
        env = {**access.env, "PATH": f"{access.env['PATH']}:/usr/bin:/bin"}
        options = {"scratch": scratch, "cwd": scratch / "leap", "env": env, "readable": access.readable}
        done = own.sandbox.run(Command(argv=["sh", "-c", script], timeout=300, **options), own.control)
    assert (done.status, done.output.count(" 1 tests successful")) == (0, 2), done.output
    assert not [path for folder in access.readable for path in folder.rglob("Leap*") if "jvm" not in str(path)]


def compilers(owner=None):
    """The ids of the warm compilers under a process."""
    found, pending = [], [owner or os.getpid()]
    for pid in pending:
        with suppress(OSError):
            for path in Path(f"/proc/{pid}/task").glob("*/children"):
                pending += map(int, path.read_text().split())
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            found += [pid] if words[0].endswith("/java") and "polyglot.Compile" in words else []
    return found


def judge_cold(body, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(WarmCompiler, "compile", lambda *_: None)
        return judge(body, **options)


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux_only
def test_one_compiler_serves_many_solutions_and_keeps_nothing_of_them(monkeypatch):
    WarmCompiler.end_idle()
    more = {"src/main/java/Rule.java": f"class Rule {{ static boolean holds(int year) {{ {RULE} }} }}"}
    assert judge("return Rule.holds(year);", more=more).passed
    (pid,) = compilers()
    assert not [path for path in WarmCompiler.idle[-1].own.scratch.rglob("*") if path.stem in ("Rule", "Leap")]
    body = "return Rule.holds(year) || règle;"
    verdict = judge(body)
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert verdict.output == judge_cold(body, monkeypatch).output
    assert compilers() == [pid]
    os.kill(pid, 9)
    assert judge(RULE).passed


def test_a_solution_that_crashes_javac_is_judged_as_by_a_cold_one(monkeypatch):
    body = f"return {'(' * 20_000}true{')' * 20_000};"
    verdict = judge(body)
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert verdict.output == judge_cold(body, monkeypatch).output
    # Too deep for the warm compiler's stack alone.
    assert judge(f"year = {'(' * 650}year{')' * 650}; {RULE}").passed


@pytest.mark.parametrize("top", ["", "\tat java.base/java.lang.StringBuilder.setLength(StringBuilder.java:91)\n"])
def test_the_place_where_javac_ran_out_of_stack_is_not_shown(top):
    error = "java.lang.StackOverflowError\n"
    parser = "\tat jdk.compiler/com.sun.tools.javac.parser.JavacParser.term3(JavacParser.java:1)\n"
    assert output.cleaned(error + top + parser * 3, Path("/w"), Path("/s"), java.Java.noise) == error.strip()


@linux_only
def test_a_solution_that_hangs_javac_times_out():
    WarmCompiler.end_idle()
    nested = "java.util.List.of(" * 120 + ")" * 120  # inferring its type keeps javac busy far past the limit
    more = {"src/main/java/Slow.java": f"class Slow {{ Object slow = {nested}; }}"}
    assert judge(RULE, more=more, test_timeout=2).failure == Failure.TIMED_OUT
    assert not compilers()
    assert judge(RULE).passed


@linux_only
def test_the_compiler_ends_when_the_harness_is_killed(tmp_path):
    need("javac", "mvn")
    script = "import sys, test_java; test_java.judge(test_java.RULE); open(sys.argv[1], 'w'); input()"
    folders = os.pathsep.join(map(str, [ROOT, ROOT / "tests", Path(__file__).parent]))
    env = {**os.environ, "PYTHONPATH": folders, "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "judged"], env=env, **pipes) as harness:
        wait_until((tmp_path / "judged").exists, harness)
        (pid,) = compilers(harness.pid)
        harness.kill()
    deadline = time.monotonic() + 120
    while compilers(pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_limit_on_address_space_is_named():
    script = "from polyglot_harness.judging import java; java.Java.version(None)"
    command = ["sh", "-c", 'ulimit -v 3145728 && exec "$@"', "sh", sys.executable, "-c", script]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    assert "RunStopped: Java needs 8 GB of address space, and `ulimit -v` allows 3.0 GB" in said


def test_javacs_notes_are_shown_for_the_solution_and_not_for_the_tests(tmp_path):
    path, unchecked = shutil.copytree(LEAP, tmp_path / "leap"), "new java.util.ArrayList().add(1);"
    (path / "src/test/java/Raw.java").write_text(f"class Raw {{ {{ {unchecked} }} }}")
    notes = re.findall(r"Note: (\S+) uses unchecked", judge(f"{unchecked} return false;", path=path).output)
    assert notes == ["src/main/java/Leap.java"]
