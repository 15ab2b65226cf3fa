import unittest

from page_ranges import summarize


class PageRangesTest(unittest.TestCase):
    def test_no_pages(self):
        self.assertEqual(summarize([]), "")

    def test_one_page(self):
        self.assertEqual(summarize([4]), "4")

    def test_two_pages_are_no_range(self):
        self.assertEqual(summarize([4, 5]), "4, 5")

    def test_three_pages_are_a_range(self):
        self.assertEqual(summarize([4, 5, 6]), "4-6")

    def test_any_order(self):
        self.assertEqual(summarize([7, 1, 2, 3, 8]), "1-3, 7, 8")

    def test_repeats(self):
        self.assertEqual(summarize([2, 2, 3, 3]), "2, 3")

    def test_several_ranges(self):
        self.assertEqual(summarize([9, 10, 11, 20, 98, 99, 100]), "9-11, 20, 98-100")
