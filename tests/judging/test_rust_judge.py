import pytest
from native_support import ENDED_EARLY, judge, make_judge, sample, variant

from polyglot_harness.records import Failure

RIGHT = "year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)"


def solution(body, before=""):
    return {"src/lib.rs": f"{before}\npub fn is_leap_year(year: u64) -> bool {{ {body} }}\n"}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (solution("std::process::exit(year as i32 * 0)"), ENDED_EARLY),
        (solution(RIGHT, "/// ```\n/// assert!(leap::is_leap_year(1));\n/// ```"), "src/lib.rs - is_leap_year"),
        (solution(RIGHT, "/// Like so:\n///\n///     not rust"), "src/lib.rs - is_leap_year"),
        (solution(RIGHT, "#[test]\nfn own() { panic!() }"), "test own ... FAILED"),
        (solution(f"let _ = year - 3000; {RIGHT}"), "attempt to subtract with overflow"),
    ],
)
def test_failures(files, said):
    verdict = judge(sample("rust"), files)
    assert verdict.failure == Failure.TESTS_FAILED
    assert said in verdict.output


def test_all_tests_turns_features_on(tmp_path):
    test = '#[test]\n#[cfg(feature = "more")]\nfn more() {}\n'
    exercise = variant("rust", tmp_path, {"Cargo.toml": "[features]\nmore = []\n", "tests/leap.rs": test})
    assert [judge(exercise, all_tests=all_tests).tests_passed for all_tests in (False, True)] == [5, 6]


def test_only_the_reference_gets_its_crates(tmp_path):
    manifest = (sample("rust").path / "Cargo.toml").read_text() + 'permutohedron = "0.2"\n'
    exercise = variant("rust", tmp_path, {".meta/Cargo-example.toml": manifest})
    files = solution(RIGHT, "pub use permutohedron::Heap;")
    assert make_judge(reference=True).judge(exercise, files).passed
    assert make_judge().judge(exercise, files).failure == Failure.DID_NOT_COMPILE
    assert make_judge(reference=True, test_commands={"rust": "cargo test --tests"}).judge(exercise, files).passed


def test_a_wrong_answer_is_named():
    assert judge(sample("rust"), solution("year % 4 == 0")).failed_tests == ("century",)


def test_the_compilers_messages_read_as_rustc_prints_them():
    output = judge(sample("rust"), solution("let unused = 1; year")).output
    assert output.startswith("error[E0308]: mismatched types\n --> src/lib.rs:2:")
    assert "error: aborting due to 1 previous error\n\nFor more information" in output


def test_a_flood_of_warnings_hides_no_test():
    unused = "".join(f"fn unused_{number}() {{}}\n" for number in range(1500))
    assert judge(sample("rust"), solution("year % 4 == 0", unused)).failed_tests == ("century",)
