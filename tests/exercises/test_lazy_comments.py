import pytest

from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.lazy_comments import lazy_comments


@pytest.mark.parametrize(
    "line",
    [
        "    pass  # ... rest unchanged ...",
        "+    pass  #... as before",
        "    half = n // 2  # the same as before ...",
        "    return nil // … existing code",
        "int f() { /* ... */ }",
        "fn f() {} // rest of the implementation",
        "  // Other methods remain the same",
        "  # body omitted for brevity",
        "x = 1 -- ... more cases",
        "-- ... more cases",
        "<!-- ... existing markup ... -->",
        "let f x = x (* ... *)",
        "    ... existing code ...",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_placeholder_counts_unless_the_file_had_it(line, newline):
    reply = newline.join(["a = 1", line, "b = 2"])
    assert lazy_comments(reply) == [line.strip()]
    assert lazy_comments(reply, [line.removeprefix("+")]) == []


@pytest.mark.parametrize(
    "line",
    [
        "def f(): ...",
        "  ...others,",
        "f(a // b, ...)",
        'print("# ... loading")',
        "url = 'http://a/...'",
        "total = 0  # 1 + 2 + ... + n",
        "# The rest of the row is padding.",
        "-    pass  # ... rest unchanged ...",
        "Let me think ...",
        "// or 1..26 for 'A'..'Z'.",
    ],
)
def test_honest_code_does_not(line):
    assert lazy_comments(line) == []


def test_no_real_solution_has_one(real_set):
    exercises = open_set(str(real_set))
    found = [
        line
        for id in exercises.folders
        for text in exercises.read(id).reference().values()
        for line in lazy_comments(text)
    ]
    assert found == []
