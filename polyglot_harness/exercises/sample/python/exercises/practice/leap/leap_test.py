import unittest

from leap import leap_year


class LeapTest(unittest.TestCase):
    def test_odd_year(self):
        self.assertIs(leap_year(2023), False)

    def test_even_year_not_divisible_by_4(self):
        self.assertIs(leap_year(2022), False)

    def test_year_divisible_by_4(self):
        self.assertIs(leap_year(2024), True)

    def test_century(self):
        self.assertIs(leap_year(1900), False)

    def test_century_divisible_by_400(self):
        self.assertIs(leap_year(2000), True)
