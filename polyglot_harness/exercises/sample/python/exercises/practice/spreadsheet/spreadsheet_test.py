import unittest

from spreadsheet import evaluate


def value(formula, **cells):
    return evaluate({"Z1": formula, **cells})["Z1"]


class SpreadsheetTest(unittest.TestCase):
    def test_references(self):
        self.assertEqual(evaluate({"A1": "=B1", "B1": 4}), {"A1": 4, "B1": 4})

    def test_empty_cell(self):
        self.assertEqual(evaluate({"A1": "=B1 + 1"}), {"A1": 1})

    def test_precedence(self):
        self.assertEqual(value("=2 + 3 * 4"), 14)

    def test_left_to_right(self):
        self.assertEqual(value("=20 - 5 - 24 / 4 / 2"), 12)

    def test_parentheses_and_minus(self):
        self.assertEqual(value("=-(2 + 3) * -2"), 10)

    def test_division_rounds_towards_zero(self):
        self.assertEqual(value("=-7 / 2"), -3)

    def test_large_numbers_stay_exact(self):
        self.assertEqual(value("=A1 / 3", A1=3 * 10**30 + 3), 10**30 + 1)

    def test_sum(self):
        self.assertEqual(value("=SUM(A9:B10)", A9=1, B9="=A9 * 2", B10=4, C9=100), 7)

    def test_each_cell_is_computed_once(self):
        cells = {f"A{row}": f"=A{row - 1} + A{row - 1}" for row in range(2, 42)}
        self.assertEqual(value("=A41", A1=1, **cells), 2**40)

    def test_division_by_zero(self):
        with self.assertRaisesRegex(ValueError, "^division by zero$"):
            value("=1 / A1")

    def test_circle_through_a_sum(self):
        with self.assertRaisesRegex(ValueError, "^circular reference$"):
            value("=A1", A1="=SUM(Y1:Z2)")

    def test_unfinished_formula(self):
        with self.assertRaisesRegex(ValueError, "^bad formula$"):
            value("=(1 + 2")

    def test_trailing_text(self):
        with self.assertRaisesRegex(ValueError, "^bad formula$"):
            value("=1 2")
