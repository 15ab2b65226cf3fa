import unittest

from build_stages import stages


class BuildStagesTest(unittest.TestCase):
    def test_no_tasks(self):
        self.assertEqual(stages({}), [])

    def test_independent_tasks(self):
        self.assertEqual(stages({"b": [], "a": []}), [["a", "b"]])

    def test_task_that_is_only_a_need(self):
        self.assertEqual(stages({"link": ["a", "b"], "a": []}), [["a", "b"], ["link"]])

    def test_waits_for_its_latest_need(self):
        self.assertEqual(stages({"c": ["a", "b"], "b": ["a"], "d": ["a"]}), [["a"], ["b", "d"], ["c"]])

    def test_repeated_need(self):
        self.assertEqual(stages({"b": ["a", "a"]}), [["a"], ["b"]])

    def test_circle(self):
        with self.assertRaisesRegex(ValueError, "^circular needs$"):
            stages({"a": ["b"], "b": ["a"], "c": []})

    def test_task_that_needs_itself(self):
        with self.assertRaisesRegex(ValueError, "^circular needs$"):
            stages({"a": ["a"]})

    def test_long_chain(self):
        needs = {number: [number + 1] for number in range(2000)}
        self.assertEqual(stages(needs), [[number] for number in range(2000, -1, -1)])
