import unittest

from recent_cache import RecentCache


class RecentCacheTest(unittest.TestCase):
    def setUp(self):
        self.cache = RecentCache(2)
        self.cache.put("a", 1)
        self.cache.put("b", 2)

    def test_stores_a_value(self):
        self.assertEqual(self.cache.get("a"), 1)

    def test_length(self):
        self.assertEqual(len(self.cache), 2)

    def test_missing_key(self):
        with self.assertRaises(KeyError):
            self.cache.get("z")

    def test_drops_the_oldest(self):
        self.assertEqual(self.cache.put("c", 3), "a")
        self.assertEqual(len(self.cache), 2)

    def test_get_is_a_use(self):
        self.cache.get("a")
        self.assertEqual(self.cache.put("c", 3), "b")

    def test_put_is_a_use(self):
        self.assertIsNone(self.cache.put("a", 9))
        self.assertEqual(self.cache.put("c", 3), "b")
        self.assertEqual(self.cache.get("a"), 9)

    def test_capacity_must_be_positive(self):
        with self.assertRaisesRegex(ValueError, "^capacity must be positive$"):
            RecentCache(0)
