"""Tasks in C++, Go, Python and Rust that are plain folders: layouts, dependencies, mistakes and agents' tools."""

import subprocess
import zipfile

import pytest
from native_support import ENDED_EARLY, judge, make_judge, sample, task, variant

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.records import Failure
from polyglot_harness.runs.rundir import load_run
from polyglot_harness.sandbox import Command
from polyglot_harness.userfiles import cache_dir
from support import need
from task_support import verified

CATCH = "#include <catch2/catch.hpp>\n"
NESTED = {
    "cpp": (
        'edit = ["src/sum.cpp"]\ntests = ["tests/"]\ncreate = ["src/*.cpp"]',
        {
            "include/sum.h": "int sum();\n",
            "src/sum.cpp": "int sum() { return 0; }\n",
            "tests/all.cpp": f'#define CATCH_CONFIG_MAIN\n{CATCH}#include "sum.h"\nTEST_CASE("one") {{CHECK(sum());}}',
            "reference/src/sum.cpp": "int part();\nint sum() { return part(); }\n",
            "reference/src/part.cpp": "int part() { return 1; }\n",
        },
        "one",
    ),
    "go": (
        'edit = ["calc/sum.go"]\ntests = ["calc/sum_test.go", "top_test.go"]\ncreate = ["part/*.go"]',
        {
            "calc/sum.go": "package calc\nfunc Sum() int { return 0 }\n",
            "calc/sum_test.go": 'package calc_test\nimport ("testing"; "shop/calc")\n'
            "func TestSum(t *testing.T) { if calc.Sum() != 1 { t.Fail() } }\n",
            "top_test.go": 'package shop\nimport "testing"\nfunc TestSum(t *testing.T) {}\n',
            "reference/calc/sum.go": 'package calc\nimport "shop/part"\nfunc Sum() int { return part.One }\n',
            "reference/part/part.go": "package part\nconst One = 1\n",
        },
        "calc/TestSum",
    ),
    "python": (
        'edit = ["src/calc/sum.py"]\ntests = ["tests/"]\ncreate = ["src/calc/*.py"]',
        {
            "src/calc/sum.py": "total = 0\n",
            "tests/check.py": "from calc.sum import total\ndef test_sum():\n    assert total\n",
            "reference/src/calc/sum.py": "from .part import total\n",
            "reference/src/calc/part.py": "total = 1\n",
        },
        "tests/check.py::test_sum",
    ),
    "rust": (
        'edit = ["src/lib.rs"]\ntests = ["tests/"]\ncreate = ["src/**/*.rs"]',
        {
            "src/lib.rs": "pub fn sum() -> u8 { 0 }\n",
            "tests/all.rs": "#[test]\nfn a_sum() { assert_eq!(shop::sum(), 1) }\n",
            "reference/src/lib.rs": "mod part;\npub use part::sum;\n",
            "reference/src/part/mod.rs": "pub fn sum() -> u8 { 1 }\n",
        },
        "a_sum",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("language", NESTED)
def test_nested_sources_and_new_files_with_no_build_file(language, tmp_path):
    description, files, failing = NESTED[language]
    exercise = task(tmp_path / "shop", language, files, description)
    solved = judge(exercise)
    assert solved.passed, solved.output
    stub = make_judge().judge(exercise, exercise.stub())
    assert (stub.failure, stub.failed_tests) == (Failure.TESTS_FAILED, (failing,))


def test_a_cmake_project_with_a_library(tmp_path):
    description, files, _ = NESTED["cpp"]
    project = """cmake_minimum_required(VERSION 3.10)
        project(shop CXX)
        set(CMAKE_CXX_STANDARD 17)
        add_library(calc src/sum.cpp)
        target_compile_definitions(calc PRIVATE EXERCISM_ONE=1)
        target_include_directories(calc PUBLIC . include src)
        add_executable(check tests/all.cpp)
        target_link_libraries(check calc)"""
    exercise = task(tmp_path / "shop", "cpp", {**files, "CMakeLists.txt": project}, description)
    assert judge(exercise, {"src/part.cpp": "int part() { return EXERCISM_ONE; }"}).passed


def test_rust_tests_in_a_module_cannot_be_left_out(tmp_path):
    files = {"src/lib.rs": "", "src/checks.rs": "#[test]\nfn one() {}\n", "reference/src/lib.rs": "mod checks;\n"}
    exercise = task(tmp_path / "shop", "rust", files, 'edit = ["src/lib.rs"]\ntests = ["src/checks.rs"]')
    assert judge(exercise).passed
    assert ENDED_EARLY in judge(exercise, exercise.stub()).output


@pytest.mark.parametrize(
    ("language", "name", "typo", "said"),
    [
        ("cpp", "CMakeLists.txt", "add_executabel(x)\n", "add_executabel"),
        ("go", "go.mod", "requier x v1.0.0\n", "requier"),
        ("go", "more_test.go", 'package leap\nimport _ "example.test/absent"\n', "example.test/absent"),
        ("rust", "Cargo.toml", "[features\n", "not valid TOML"),
        ("rust", "Cargo.toml", "itoa = 1\n", "itoa"),
        ("python", "requirements.txt", "attrs=25\n", "attrs=25"),
    ],
)
def test_verify_lists_an_exercise_with_a_typo_as_broken_and_goes_on(language, name, typo, said, tmp_path, cli):
    practice = tmp_path / "set" / language / "exercises" / "practice"
    variant(language, practice, {name: typo}).path.rename(practice / "typo")
    variant(language, practice, {})
    status, found = verified(cli, tmp_path / "set", "--repeat", 1)
    assert (status, found["references_passed"], list(found["broken"])) == (1, 1, [f"{language}/typo"])
    assert said in found["broken"][f"{language}/typo"]


def test_cmake_runs_without_the_users_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_API_KEY", "secret")
    with pytest.raises(BadInput, match="key=;"):
        judge(variant("cpp", tmp_path, {"CMakeLists.txt": 'message(FATAL_ERROR "key=$ENV{DUMMY_API_KEY};")'}))


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """A local folder stands in for the registry."""
    with zipfile.ZipFile(tmp_path / "calendars-1.2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("calendars.py", "from calendar import isleap\n")
        wheel.writestr("calendars-1.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: calendars\nVersion: 1.2\n")
        wheel.writestr("calendars-1.2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("calendars-1.2.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.mark.parametrize("text", ["calendars>=1\n", "\ufeff# Dates\r\n\r\n  calendars >= \\\r\n 1  # any\r\n"])
def test_python_requirements(text, tmp_path, wheels):
    exercise = variant("python", tmp_path, {"requirements.txt": text})
    assert judge(exercise, {"leap.py": "from calendars import isleap as leap_year"}).passed
    assert make_judge().dependencies(exercise) == {"calendars": "1.2"}


@pytest.mark.parametrize("line", ["-e .", "./here", "x @ file:///x", "x.tar.gz", "--no-binary :all:", "x==${KEY}"])
def test_requirements_that_would_run_code_are_refused(line, tmp_path, wheels):
    with pytest.raises(BadInput, match=r"requirements\.txt has the line"):
        judge(variant("python", tmp_path, {"requirements.txt": line}))


def test_a_run_records_the_versions(tmp_path, wheels, cli, benchmark_dir):
    variant("python", tmp_path / "set/python/exercises/practice", {"requirements.txt": "calendars"})
    assert cli("run", "--model", "reference", "--exercises-dir", tmp_path / "set").exit_code == 0
    manifest = load_run(next(benchmark_dir.glob("*--run"))).manifest
    assert (manifest.dependencies, list(manifest.toolchains)) == ({"python/leap": "calendars 1.2"}, ["python"])


def test_a_requirement_that_does_not_exist(tmp_path, wheels):
    with pytest.raises(BadInput, match=r"cannot be installed.*calendars==9"):
        judge(variant("python", tmp_path, {"requirements.txt": "calendars==9"}))


def test_go_modules(tmp_path, monkeypatch):
    proxy = tmp_path / "proxy"
    # The task names neither the indirect module nor a checksum.
    for name, requires, code in (
        ("years", "require example.test/units v1.2.0", 'import "example.test/units"\nconst Cycle = 4 * units.Century'),
        ("units", "", "const Century = 100"),
    ):
        module = f"example.test/{name}"
        go_mod = f"module {module}\ngo 1.18\n{requires}\n"
        write_files(proxy / module / "@v", {"v1.2.0.mod": go_mod, "v1.2.0.info": '{"Version": "v1.2.0"}'})
        with zipfile.ZipFile(proxy / module / "@v/v1.2.0.zip", "w") as archive:
            archive.writestr(f"{module}@v1.2.0/go.mod", go_mod)
            archive.writestr(f"{module}@v1.2.0/{name}.go", f"package {name}\n{code}\n")
    monkeypatch.setenv("GOPROXY", proxy.as_uri())
    monkeypatch.setenv("GOSUMDB", "off")
    test = 'package leap\nimport _ "example.test/years"\n'
    exercise = variant("go", tmp_path, {"go.mod": "require example.test/years v1.2.0\n", "more_test.go": test})
    source = 'package leap\nimport "example.test/years"\n'
    source += "func IsLeapYear(y int) bool { return y%4 == 0 && (y%100 != 0 || y%years.Cycle == 0) }"
    verdict = judge(exercise, {"leap.go": source})
    assert verdict.passed, verdict.output
    assert make_judge().dependencies(exercise) == {"example.test/units": "v1.2.0", "example.test/years": "v1.2.0"}


BUILD_SCRIPT = """
use std::{env, fs, os::unix::fs::PermissionsExt};
fn main() {
    assert!(env::var("DUMMY_API_KEY").is_err());
    let made = env::var("OUT_DIR").unwrap() + "/made";
    fs::write(&made, "").unwrap();
    fs::set_permissions(&made, fs::Permissions::from_mode(0o4777)).unwrap();
}
"""


def test_a_crates_build_script_gets_no_variable_of_the_users_and_leaves_no_setuid_file(tmp_path, monkeypatch):
    need("git")
    monkeypatch.setenv("DUMMY_API_KEY", "secret")
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    monkeypatch.setenv("POLYGLOT_CACHE_DIR", str(tmp_path / "cache"))
    crate = {
        "Cargo.toml": '[package]\nname = "years"\nversion = "1.2.0"\n',
        "build.rs": BUILD_SCRIPT,
        "src/lib.rs": "pub const CYCLE: u64 = 400;",
    }
    write_files(tmp_path / "years", crate)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm first"
    subprocess.run(commit, shell=True, cwd=tmp_path / "years", check=True)
    exercise = variant("rust", tmp_path, {"Cargo.toml": f'years = {{ git = "{(tmp_path / "years").as_uri()}" }}\n'})
    source = "pub fn is_leap_year(y: u64) -> bool { y % 4 == 0 && (y % 100 != 0 || y % years::CYCLE == 0) }"
    verdict = judge(exercise, {"src/lib.rs": source})
    assert verdict.passed, verdict.output
    assert make_judge().dependencies(exercise) == {"years": "1.2.0"}
    assert {path.stat().st_mode & 0o7777 for path in tmp_path.glob("cache/rust-*/target/**/out/made")} == {0o755}


OWN_TESTS = {
    # Building Catch's main() would take ten seconds, so only the other two files are compiled.
    "cpp": (
        "own.cpp",
        '#include "leap.h"\n#include <cstdio>\nint main() { std::printf("%d passed", leap::is_leap_year(4)); }',
        "cmake -S . -B build && make -C build leap.o leap_test.i && g++ own.cpp leap.cpp && ./a.out",
        "1 passed",
    ),
    "go": (
        "own_test.go",
        'package leap\nimport "testing"\nfunc TestOwn(t *testing.T) { if !IsLeapYear(4) { t.Fail() } }',
        "go vet ./... && go test -v ./...",
        "--- PASS: TestOwn",
    ),
    "python": (
        "tests/test_own.py",
        "from leap import leap_year\ndef test_own():\n    assert leap_year(4)",
        "pytest && python -m pytest && python3 -c 'import leap'",
        "1 passed",
    ),
    "rust": ("tests/own.rs", "#[test]\nfn own() { assert!(leap::is_leap_year(4)) }", "cargo test", "test own ... ok"),
}


@pytest.mark.parametrize("language", OWN_TESTS)
def test_an_equipped_agent_runs_its_own_tests_and_finds_none_of_ours(language):
    exercise, judge = sample(language), make_judge()
    name, source, command, said = OWN_TESTS[language]
    assert judge.judge(exercise, exercise.reference()).passed  # whatever judging leaves behind is there now
    with judge.sandbox.scratch() as scratch:
        work = scratch / "workspace" / exercise.name
        support = {name: (exercise.path / name).read_text() for name in exercise.support_files()}
        write_files(work, support | exercise.stub())
        access = judge.equip(exercise, scratch, work)
        prepared = [path for path in access.readable if path.is_relative_to(cache_dir())]
        search = ["grep", "-RlE", "TestIsLeapYear|is_leap_year\\(1900|leap_year\\(1900|leap/.*century", scratch]
        assert subprocess.run([*search, *prepared], capture_output=True).stdout == b""
        write_files(work, {**exercise.reference(), name: source})
        run = Command(argv=["sh", "-c", command], scratch=scratch, cwd=work, timeout=300, **vars(access))
        done = judge.sandbox.run(run, judge.control)
    assert done.status == 0 and said in done.output, done.output
