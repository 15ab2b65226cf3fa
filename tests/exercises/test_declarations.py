"""What --fair derives from a reference, in each language."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopback import LoopbackModel, text_of
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.fair import made_fair, python, unshown_names
from polyglot_harness.exercises.fair.syntax import OUTLINES, parse, text, uses
from polyglot_harness.exercises.workspace import write_files
from support import SAMPLE, local, need

# By language: the file, its stub, the reference, the tests' file, the tests, and what is shown.
CASES = {
    "cpp": (
        "shop.h",
        "namespace shop { int count(int items); }",
        """#include <string>
        namespace shop {
        const int LIMIT = 777, UNUSED = 777;
        struct Price { int cents = 777; };
        struct Inner { int x; };
        inline int count(int other_name) { return 777; }
        class Cart {
          public:
            explicit Cart(std::string owner = {}) : secret_(777) {}
            Price total() const { return {777}; }
            void unused();
          private:
            int secret_;
        };
        inline void Cart::unused() {}
        }""",
        "shop_test.cpp",
        "int n = shop::Cart().total().cents + shop::count(shop::LIMIT); // secret_ unused",
        """#include <string>
        namespace shop { extern const int LIMIT, UNUSED; struct Price { int cents; };
        class Cart { public: explicit Cart(std::string owner = {}); Price total() const; }; }""",
    ),
    "go": (
        "shop.go",
        "package shop\nfunc Count(a int, b int) int { return 0 }\nfunc Open() {}",
        """package shop
        const ( Small Size = iota + 777; Large )
        type Size int
        type Cart struct { Owner string; secret int }
        type line struct{}
        func Count(x, y int) int { return 777 }
        func Open(owner string) (*Cart, error) { return nil, nil }
        func (c *Cart) Total() int { return 777 }
        func (l line) Total() int { return 777 }
        func want() int { return 777 }""",
        "shop_test.go",
        'package shop\nfunc TestIt() { cart, line := Open(""); want := cart.Total() + Count(Large, line.secret) }',
        """const Large Size = ... type Size int type Cart struct { Owner string }
        func Open(owner string) (*Cart, error) func (c *Cart) Total() int""",
    ),
    "java": (
        "Shop.java",
        "class Shop { int count(int items) { return 0; } }",
        """class Shop {
            enum Size { SMALL(777), LARGE(777); private int secret; }
            Shop(String owner) { secret(); }
            Shop(int a, int b) {}
            public int count(final int otherName) { return 777; }
            static Size largest() throws Exception { return null; }
            private int secret() { return 777; }
        }""",
        "ShopTest.java",
        'class ShopTest { Object n = new Shop("").count(Shop.largest().secret()); }',
        "class Shop { enum Size { SMALL, LARGE; } Shop(String owner); static Size largest() throws Exception; }",
    ),
    "javascript": (
        "shop.js",
        "export const count = (items) => {};\nexport function open() {}",
        """const secret = () => 777;
        export const count = (otherName) => 777;
        export function open(owner, cache = new Map()) { return 777; }
        export class Cart {
          #secret = 777;
          constructor(owner) { this.owner = owner; this.lines = [777]; }
          get total() { return 777; }
          unused() {}
        }""",
        "shop.spec.js",
        "const cart = new Cart(open('')); const secret = count(cart.total, cart.owner);",
        """export function open(owner) { ... }
        export class Cart { constructor(owner) { ... } get total() { ... } owner; }""",
    ),
    "python": (
        "shop.py",
        "def count(items):\n    pass\n\ndef order(items):\n    pass",
        "LIMIT = 777\ndef count(other_name):\n    return 777\n@cache\ndef order(items, fast=False):\n    'So: 777'\n"
        "class Cart:\n    def __init__(self, owner):\n        self.owner, self._secret = owner, 777\n"
        "    def unused(self):\n        pass",
        "shop_test.py",
        "from shop import Cart, LIMIT, count, order\norder(count(Cart('').owner), fast=True)",
        "LIMIT = ... def order(items, fast=False): ... class Cart: def __init__(self, owner): ... owner: ... ...",
    ),
    "rust": (
        "src/lib.rs",
        "pub fn count(_items: u8) -> u8 { todo!() }",
        """pub const LIMIT: u8 = 777;
        #[derive(Debug)]
        pub struct Cart { pub owner: String, secret: u8 }
        pub fn count(mut other_name: u8) -> u8 { 777 }
        impl Cart { pub fn new() -> Self { 777 } fn secret(&self) {} pub fn unused() {} }
        impl Iterator for Cart { type Item = u8; fn next(&mut self) -> Option<u8> { Some(777) } }""",
        "tests/shop.rs",
        "fn it() { let secret = Cart::new(); assert_eq!(count(LIMIT), secret.owner); }",
        """pub const LIMIT: u8 = ...; #[derive(Debug)] pub struct Cart { pub owner: String, }
        impl Cart { pub fn new() -> Self; } impl Iterator for Cart { type Item = u8; }""",
    ),
}


def task(folder, language, **more):
    name, stub, reference, test_name, tests, _ = CASES[language]
    description = f'edit = ["{name}"]\ntests = ["{test_name}"]'
    files = {name: stub, f"reference/{name}": reference, test_name: tests, "task.toml": description}
    write_files(folder, {**files, "instructions.md": "Write a Cart.", **more})
    return Exercise.read(language, folder)


@pytest.mark.parametrize("language", CASES)
def test_only_what_the_tests_use_and_the_stub_lacks_is_shown(language, tmp_path):
    fair = made_fair(task(tmp_path, language))
    ((name, shown),) = fair.declarations
    assert (name, shown.split()) == (CASES[language][0], CASES[language][-1].split())
    assert made_fair(fair) == fair


def test_helper_files_are_shown_but_not_test_data_or_unused_files(tmp_path):
    more = {"units.py": "def total(): ...", "spare.py": "", "test_data.py": "", "shop.py": "import units, test_data"}
    assert made_fair(task(tmp_path, "python", **more)).read_only == ("units.py",)


def test_unshown_names_leave_out_what_the_instructions_or_the_stub_say(tmp_path):
    assert unshown_names(task(tmp_path, "python")) == ["LIMIT", "owner"]


def test_a_tuple_struct_is_shown_with_its_public_fields():
    (shown,) = OUTLINES["rust"]("pub struct Id(pub u8, pub String);", "src/lib.rs", set())
    assert "pub struct Id(pub u8, pub String);" in repr(shown)


def test_a_complete_stub_gains_nothing():
    exercise = Exercise.read("rust", SAMPLE / "rust/exercises/practice/leap")
    assert made_fair(exercise) == exercise


@pytest.mark.parametrize("language", CASES)
@settings(max_examples=60)
@given(cut=st.tuples(st.integers(0, 600), st.integers(0, 60)))
def test_a_source_with_a_piece_missing_is_read_without_a_crash(language, cut):
    name, _, source, _, tests, _ = CASES[language]
    used = set(python.uses(tests) if language == "python" else uses(language, tests))
    broken = source[: cut[0]] + source[sum(cut) :]
    assert all(isinstance(each.text, str) for each in OUTLINES.get(language, python.outline)(broken, name, used))


def exercises_of(real_set):
    found = open_set(str(real_set))
    return [made_fair(found.read(id_)) for id_ in found.folders]


def test_the_cpp_tests_of_the_real_set_compile_against_what_is_shown(real_set, tmp_path):
    need("g++")
    needed_the_stub, broken = [], []
    for exercise in (each for each in exercises_of(real_set) if each.language == "cpp"):
        exercise.copy_to(work := tmp_path / exercise.name)
        ((header, shown),) = exercise.declarations

        def compiles(source, work=work, header=header, tests=exercise.tests):
            (work / header).write_text(source)
            argv = ["g++", "-std=c++17", "-fsyntax-only", "-DEXERCISM_RUN_ALL_TESTS", *tests]
            return subprocess.run(argv, cwd=work, capture_output=True).returncode == 0

        if not compiles(shown):
            (needed_the_stub if compiles(f"{exercise.stub()[header]}\n{shown}") else broken).append(exercise.name)
    print(f"needed the stub too: {needed_the_stub}")
    assert not broken and len(needed_the_stub) <= 2


def test_nothing_shown_on_the_real_set_holds_a_body(real_set):
    checked = 0
    for exercise in exercises_of(real_set):
        shown = "".join("".join([*dict(exercise.declarations).values()]).split())
        for source in exercise.reference().values():
            for body in bodies(exercise.language, source):
                checked += 1
                assert body not in shown, exercise.id
    assert checked > 1000


def bodies(language, source):
    """The inside of each function, less white space."""
    if language == "python":
        return ["".join(line.split()) for line in re.findall(r"(?m)^ +((?:return|raise|for|if|while) .*)", source)]
    nodes, found = [parse(f"tree_sitter_{language}", source)], []
    while nodes:
        nodes += (node := nodes.pop()).named_children
        if re.search("function|method|constructor|lambda|closure", node.type):
            found.append("".join(text(node.child_by_field_name("body")).split()).strip("{}"))
    return [body for body in found if len(body) > 8]


@pytest.mark.parametrize(
    ("id_", "needed"),
    [
        ("cpp/all-your-base", "convert(unsigned int input_base, const std::vector<unsigned int>& input_digits,"),
        ("javascript/twelve-days", "recite(startVerse, endVerse = null)"),
        ("go/error-handling", "type ResourceOpener func() (Resource, error)"),
    ],
)
def test_a_request_shows_what_the_tests_need_with_no_option_given(cli, real_set, id_, needed):
    need({"cpp": "g++", "javascript": "node", "go": "go"}[id_.partition("/")[0]])
    with LoopbackModel(lambda request: "No.") as server:
        cli("run", *local(server), "--exercises-dir", real_set, "-k", id_, "--tries", 1, "--no-unit-tests")
    assert needed in text_of(server.requests[0])


@pytest.mark.parametrize("more", [{"reference/b.py": ""}, {"units.py": b"# caf\xe9", "shop.py": "import units"}])
def test_a_task_that_opens_without_fair_rules_opens_with_them(tmp_path, more):
    assert made_fair(task(tmp_path, "python", **more)).read_only == ()
