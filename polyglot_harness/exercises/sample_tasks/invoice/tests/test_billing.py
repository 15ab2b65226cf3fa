from billing.render import render
from billing.totals import total

LINES = [("Tea", 2, 350), ("Scone", 1, 299)]


def test_the_discount_is_rounded_down():
    assert total(LINES, discount=10) == 900


def test_the_table_ends_with_the_total():
    assert render(LINES) == "Tea    $7.00\nScone  $2.99\nTotal  $9.99"
