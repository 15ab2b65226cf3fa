from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.exercises.roles import split_tests, with_tests_of
from polyglot_harness.history.statement import Statement, is_thin

BEFORE = 'def price(cents):\n    if cents is None:\n        raise TypeError("a price is needed")\n    return cents\n'
AFTER = """\
def price(cents, round_up=False):
    if cents is None:
        raise TypeError("a price is needed")
    if cents < 0:
        raise ValueError(
            f"{abs(cents) * 1} is below "
            "the lowest price"
        )
    log("nobody checks this wording")
    remainder = -cents % 5 * round_up
    return cents + remainder
"""
TESTS = """\
def test_price(remainder):
    assert price(3, round_up=True) == 5 + remainder
    with raises(ValueError, match=r"3 is below the lowest"):
        price(-3)
    with raises(TypeError, match="a price is needed"):
        price(None)
"""


def statement_of(history, message, before, after, declarations=None):
    history.commit("Before", before)
    history.commit(message, after)
    statement = Statement(history.last(), declarations or {})
    return statement.text(statement.description)


def test_it_holds_the_message_the_changelog_and_only_what_the_tests_need(history):
    before = {"shop.py": BEFORE, "CHANGES.md": "- Old news\n", "errors.py": "ValueError\n"}
    after = {"shop.py": AFTER, "CHANGES.md": "- Prices round up.\n- Old news\n", "test_shop.py": TESTS}
    message = "Round up\n\nThis uses `remainder = -cents % 5 * round_up`.\n\nCo-authored-by: Someone <a@example.com>"
    assert statement_of(history, message, before, after) == (
        "Round up\n\nThis uses `[...]`.\n\nFrom the changelog:\n\n- Prices round up.\n\n"
        "The tests use these new names:\n\n- `round_up`\n\n"
        "The tests expect this exact wording, apart from its placeholders:\n\n    {} is below the lowest price\n"
    )


def test_a_declaration_is_whole_and_is_not_the_fixs_line(history):
    after = {"shop.py": AFTER, "test_shop.py": TESTS}
    declared = {"shop.py": "def price(cents, round_up=False): ...\n"}
    text = statement_of(history, "Round up", {"shop.py": BEFORE}, after, declared)
    assert "    def price(cents, round_up=False)\n" in text
    assert not [line for line in AFTER.splitlines() if len(line.strip()) > 1 and line.strip() in text]


def test_a_language_with_no_reader_of_declarations_still_gets_them(history):
    source = "export function slugOf(title: string,\r\n  most = 9): string {\r\n  return title.slice(0, most)\r\n}\r\n"
    after = {"src/slugs.ts": source, "src/a.test.ts": "import { slugOf } from './slugs'\ntest('a', () => slugOf(''))\n"}
    text = statement_of(history, "Add it", {"src/other.ts": "\n"}, after)
    assert "- `function slugOf(title: string, most = 9): string`" in text
    assert "new files: `src/slugs.ts`." in text


def test_a_title_with_links_is_thin():
    assert is_thin("Fix the crash\n\nSee https://example.com/" + "/".join(f"part{n}" for n in range(30)))
    assert not is_thin(
        "A price below zero was accepted without complaint, and then made the total of an invoice too small. "
        "Such prices now raise an error that names the amount."
    )


SOURCES = [
    "fn a() {}",
    "#[derive(Debug)]\nstruct B;",
    '// é\nconst C: &str = "#[test]";',
    "#[cfg(not(test))] fn d() {}",
]
OWN_TESTS = ["#[cfg(test)]\nmod tests { fn e() {} }", "#[test]\n// why\n#[ignore]\nfn f() {}"]


@given(st.lists(st.sampled_from(SOURCES + OWN_TESTS)))
def test_rust_tests_are_told_from_the_source_wherever_they_stand(items):
    def words(wanted):
        return "\n".join(item for item in items if item in wanted).split()

    source, tests = split_tests("lib.rs", "\n".join(items))
    assert (source.split(), tests.split()) == (words(SOURCES), words(OWN_TESTS))
    hidden = "#[test] fn hidden() {}"
    assert with_tests_of("lib.rs", "\n".join(items), hidden).split() == words(SOURCES) + hidden.split()
