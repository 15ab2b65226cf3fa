import re
import shutil

import pytest

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging import java
from polyglot_harness.judging.java import jars as java_jars
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings
from support import SAMPLE, need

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
        java.TOOLCHAIN.version()


def test_dependencies_are_read_in_gradles_spellings(tmp_path):
    build = tmp_path / "build.gradle"
    build.write_bytes(
        b"\xef\xbb\xbfdependencies {\r\n  testImplementation(platform('org.junit:junit-bom:5.10.0'))  \r\n"
        b'\timplementation "a.b:c:1.2" // why\r\n  // implementation "no:no:1"\r\n  /*\r\n api "no:no:2" */\r\n}'
    )
    assert [(each.artifact, each.version, each.scope) for each in java_jars.declared(build)] == [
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
        java_jars.declared(tmp_path / "build.gradle")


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
def test_tests_prebuilt_for_the_stub_are_not_used_with_other_declarations(source, failure):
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
