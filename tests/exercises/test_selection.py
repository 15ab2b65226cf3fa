"""Which exercises a seed selects."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.exercises.selection import Selector

SIZES = {"cpp": 26, "go": 39, "java": 47, "javascript": 49, "python": 34, "rust": 30}
IDS = [f"{language}/e{number}" for language, size in SIZES.items() for number in range(size)]


@given(st.integers(1, len(IDS)), st.integers())
def test_every_sample_holds_each_language_in_its_share(count, seed):
    sample = Selector(count=count, seed=seed).select(IDS)
    drawn = Counter(id_.partition("/")[0] for id_ in sample)
    assert all(abs(drawn[language] - count * size / len(IDS)) < 1 for language, size in SIZES.items())
    assert sample == Selector(seed=seed).ordered(IDS)[:count]


def test_a_stored_sample_is_kept_and_only_filled_up():
    stored = IDS[:20]
    assert set(Selector(count=20).select(IDS, stored)) == set(stored)
    assert len({*stored, *Selector(count=30).select(IDS, stored)}) == 30
