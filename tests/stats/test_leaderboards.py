import pytest
from hypothesis import given
from hypothesis import strategies as st

from made_runs import make_repeats, make_run, settings_for
from polyglot_harness.errors import BadInput
from polyglot_harness.stats.scores import MAX_LEADERBOARD_CHARACTERS, read_leaderboard
from polyglot_harness.views.summary import show_stats

ROW = "- model: Alpha\n  test_cases: 200\n  pass_rate_1: 20\n  pass_rate_2: 50.0\n  total_cost: 4\n"


def read(directory, text):
    path = directory / "board.yml"
    path.write_bytes(text.encode())
    return read_leaderboard(path, print)


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        "\ufeff" + ROW.replace("\n", " \r\n"),
        "---\n# mine\n" + ROW + "---\n",
        ROW.replace("- ", "  "),
        ROW.replace("model", "Model").replace("50.0", "'50%'").replace(": 4", ": $4.00 # a guess"),
        ROW + "  date: 2025-13-45\n  commit_hash: 0123489\n  notes: {a: [1]}\n  pass_rate_3:\n",
    ],
)
def test_a_row_as_people_write_it(tmp_path, text):
    [row] = read(tmp_path, text)
    assert (row.model, row.cases, row.rates, row.cost, row.published) == ("Alpha", 200, {1: 20, 2: 50}, 0.02, True)
    assert row.interval == pytest.approx((43.14, 56.86), abs=0.01)


@pytest.mark.parametrize("cost", ["total_cost: 0", "total_cost:", "notes: x", "total_cost: 4\n  price_known: false"])
def test_a_zero_or_missing_cost_is_unknown(tmp_path, cost):
    assert read(tmp_path, ROW.replace("total_cost: 4", cost))[0].cost is None


def test_a_name_that_looks_like_a_number_is_kept_as_written(tmp_path):
    assert read(tmp_path, ROW.replace("Alpha", "3.10"))[0].model == "3.10"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "no leaderboard rows"),
        ("just words", "a list of records"),
        ("- a: [", "not valid YAML"),
        (ROW + ROW.replace("50.0", "50,5"), "line 6: pass_rate_2 is '50,5'"),
        (ROW.replace("50.0", "150"), "from 0 to 100"),
        (ROW.replace(": 4", ": inf"), "total_cost"),
        (ROW.replace("test_cases", "cases"), "test_cases is missing"),
        (ROW + ROW.replace("- ", "  "), "model is given twice"),
        pytest.param("- " * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (MAX_LEADERBOARD_CHARACTERS + 1), "limit", id="long"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, text)


@given(st.integers(0, len(ROW)), st.text("-:[]{}&*!|?#'\"\n\t\x1b a0.e", max_size=6))
def test_a_slip_of_the_hand_gives_sane_rows_or_one_clear_line(tmp_path_factory, place, slip):
    try:
        rows = read(tmp_path_factory.getbasetemp(), ROW[:place] + slip + ROW[place:])
    except BadInput as error:
        assert str(error).isprintable()
    else:
        assert all(0 <= row.interval[0] <= row.interval[1] <= 100 for row in rows)


@pytest.mark.parametrize("as_json", [False, True])
def test_our_own_records_are_a_leaderboard(tmp_path, capsys, as_json):
    runs = make_repeats(tmp_path, "run", [["P", "FP", "FF", "FF"]] * 2, settings=settings_for("reference"))
    show_stats([*runs, make_run(tmp_path, "empty", [None])], as_json=as_json)
    rows = read(tmp_path, capsys.readouterr().out)
    assert [(row.rates, row.cost, row.marks) for row in rows] == [({1: 25, 2: 50}, 0.01, ("self-check", "fair"))] * 2
