"""A task from a repository: what an agent gets, and what is judged."""

import os
import pickle
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import fair
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.roles import is_protected
from polyglot_harness.exercises.workspace import FILES, Workspace, put, write_files
from repository_support import git, repository_task
from support import record_of

OLD_TEST = "from shop.price import price\n\n\ndef test_whole():\n    assert price(2) == 2\n"
NEW_TEST = OLD_TEST + "\n\ndef test_only_the_future_has_this():\n    assert price(2.1) == 3\n"
FIX = "    return -(-amount // 1)  # the line of the fix\n"
PARENT = {
    "shop/__init__.py": "",
    "shop/price.py": "def price(amount):\n    return int(amount)\n",
    "shop/old.py": "OLD = 1\n",
    "tests/test_price.py": OLD_TEST,
    "tests/test_gone.py": "",
    "conftest.py": "",
    ".gitignore": "dist/\n*.tmp\n!\nodd\\\n[z-a]\n[open\n",
    "shop/.gitignore": "!kept.tmp\n",
    ".gitattributes": "*.txt text eol=crlf ident\nlogo.bin export-ignore\n",
    "notes.txt": "$Id$\n",
    "logo.bin": b"\0\xff\r\n",
    "run": "#!/bin/sh\n",
    "AGENTS.md": "The repository's own notes.\n",
    ".claude/skills/tests/SKILL.md": "",
}
CHANGE = {
    "shop/price.py": "from shop.rounding import up\n\n\ndef price(amount):\n    return up(amount)\n",
    "shop/rounding.py": "def up(amount):\n" + FIX,
    "shop/old.py": None,
    "tests/test_price.py": NEW_TEST,
    "tests/test_gone.py": None,
    "conftest.py": "# changed with the tests\n",
    "notes.txt": "Prices round up.\n",
}
DESCRIPTION = 'edit = ["shop/price.py", "shop/old.py"]\ncreate = "shop/rounding.py"\ntests = "tests/test_price.py"\n'


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    root = tmp_path_factory.mktemp("a:b")
    (root / "source").mkdir()
    (root / "source/link").symlink_to("shop")
    return repository_task(root, PARENT, CHANGE, DESCRIPTION)


@pytest.fixture
def copy(task, tmp_path):
    return shutil.copytree(task.path.parent, tmp_path / "set") / "fix"


def files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def as_bytes(change):
    return {name: text.encode() if isinstance(text, str) else text for name, text in change.items() if text is not None}


def started(task, directory, set_up=None):
    workspace = Workspace(task, directory, FILES)
    workspace.start(set_up)
    return workspace


def test_a_chat_model_is_shown_what_the_fix_touches(task):
    assert task.stub() == {name: PARENT[name] for name in ("shop/price.py", "shop/old.py")}
    assert task.reference() == {name: text for name, text in CHANGE.items() if name.startswith("shop/")}
    assert (task.creatable, task.deletable, fair.made_fair(task)) == (("shop/rounding.py",), ("shop/old.py",), task)


def test_an_agent_gets_the_parent_byte_for_byte_as_a_clean_repository(task, tmp_path):
    work = started(task, tmp_path / "work").directory
    assert files(work) == as_bytes(PARENT)
    assert (os.access(work / "run", os.X_OK), (work / "link").readlink().name) == (True, "shop")
    assert git(work, "diff-index", "HEAD") + git(work, "status", "--porcelain") + git(work, "fsck", "--strict") == ""
    assert git(work, "rev-parse", "HEAD^{tree}") == git(task.repository, "rev-parse", f"{task.parent}^{{tree}}")


def test_the_repository_holds_nothing_but_that_tree_and_is_the_same_on_every_run(task, tmp_path):
    one, two = (started(task, tmp_path / name / "work").directory for name in "ab")
    stored = git(one, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert sorted(stored) == sorted(git(one, "rev-list", "--objects", "--no-object-names", "HEAD").split())
    inside = b"".join(path.read_bytes() for path in (one / ".git").rglob("*") if path.is_file())
    assert not any(word.encode() in inside for word in (task.parent, task.commit, str(task.path.parent), str(tmp_path)))
    look = "git log --all --stat; git status; ls -ld . .git; ls -lR"
    assert len({subprocess.check_output(["sh", "-c", look], cwd=work) for work in (one, two)}) == 1


def test_the_whole_change_is_judged_apart_from_tests_and_their_controls(task, tmp_path):
    workspace = started(task, tmp_path / "work")
    work = workspace.directory
    git(work, "mv", "shop/old.py", "shop/new.py")
    mine = {"Dockerfile": "FROM a\n", "logo.bin": b"\0\xfe", "shop/kept.tmp": "", ".github/ci.yml": "", "run": None}
    write_files(work, {**mine, "dist/a.py": "", ":a.tmp": "", "shop.egg-info/PKG-INFO": "", "tests/test_mine.py": ""})
    write_files(work, {"tests/test_price.py": "", "conftest.py": None, "pytest.ini": "", "notes.txt": "$Id$\n"})
    git(work, "commit", "-qam", "An agent may commit")
    change, refused = workspace.read()
    assert refused == ["conftest.py", "pytest.ini", "tests/test_price.py"]
    put(task, tmp_path / "judged", change)
    hidden = {name: CHANGE[name] for name in ("tests/test_price.py", "tests/test_gone.py", "conftest.py")}
    renamed = {"shop/old.py": None, "shop/new.py": "OLD = 1\n"}
    assert files(tmp_path / "judged") == as_bytes(PARENT | mine | hidden | renamed)


def test_a_binary_file_may_be_renamed_but_a_new_one_is_taken_for_output(task, tmp_path):
    workspace = started(task, tmp_path / "work")
    git(workspace.directory, "mv", "logo.bin", "icon.bin")
    write_files(workspace.directory, {"program": b"\x7fELF\0"})
    assert workspace.read() == ({**task.stub(), "logo.bin": None, "icon.bin": "\0\udcff\r\n"}, [])


def test_no_change_writes_through_a_link_or_over_a_folder(task):
    assert not any(map(task.may_write, ["link/a.py", "shop", "run/a", ".git/config", "../a.py", ".aider.results.json"]))


def test_a_set_up_is_committed_and_is_no_part_of_the_change(task, tmp_path):
    workspace = started(task, tmp_path / "work", {"AGENTS.md": None, "CLAUDE.md": b"Mine.", "link/a.md": b""})
    assert (workspace.read(), git(workspace.directory, "status", "--porcelain")) == ((task.stub(), []), "")
    objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=workspace.directory)
    assert (b"Mine." in objects, b"own notes" in objects) == (True, False)


def test_files_in_the_tasks_folder_take_the_place_of_the_commits(task, copy, tmp_path):
    assert Exercise.read("python", copy).digest() == task.digest()
    write_files(copy, {"hidden/tests/test_price.py": "mine", "hidden/data.csv": "1", "reference/shop/old.py": "kept"})
    edited = Exercise.read("python", copy)
    put(edited, tmp_path / "judged", {**edited.reference(), "data.csv": "2"})
    judged = files(tmp_path / "judged")
    assert [judged[name] for name in ("tests/test_price.py", "data.csv", "shop/old.py")] == [b"mine", b"1", b"kept"]
    assert edited.digest() != task.digest()


def test_a_task_survives_pickling_a_move_and_the_loss_of_all_but_the_objects(task, copy):
    repository = copy.with_name("repository.git")
    shutil.rmtree(repository / "refs")
    (repository / "config").write_text("not even valid")
    moved = replace(pickle.loads(pickle.dumps(task)), path=copy, repository=repository)
    assert (moved.reference(), moved.file_names()) == (task.reference(), task.file_names())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("../repository.git", "../lost.git", "Copy the whole set"),
        ('parent = "', 'parent = "0', "parent must be the 40 digits"),
        ('commit = "', f'commit = "{"0" * 40}" # ', "lacks a commit"),
        ("shop/old.py", "shop/odl.py", "names shop/odl.py, which is not a file"),
        ("tests/test_price.py", "tests/test_prize.py", "names tests/test_prize.py, which is not a file"),
        ("shop/old.py", "logo.bin", "not UTF-8 text"),
        ("create =", "format = 2\ncreate =", "a later release"),
        ("create =", "craete =", "Did you mean create?"),
        ("create =", "toolchain = 1\ncreate =", "must be a heading"),
    ],
)
def test_a_mistake_in_the_task_gets_one_line(copy, old, new, said):
    (copy / "task.toml").write_text((copy / "task.toml").read_text().replace(old, new))
    with pytest.raises(BadInput, match=said):
        open_set(str(copy.parent)).read("python/fix")


def test_tests_inside_a_rust_source_are_the_commits(tmp_path):
    def source(code, tested):
        return f"{code}\n#[cfg(test)]\nmod tests {{ #[test] fn it() {{ {tested}; }} }}\n"

    parent, fix = source("pub fn old() {}", "old()"), source("pub fn old() {}\npub fn new() {}", "new()")
    description = 'edit = "src/lib.rs"\ntests = "src/lib.rs"'
    task = repository_task(tmp_path, {"src/lib.rs": parent}, {"src/lib.rs": fix}, description, "rust")
    for change, code in (({}, "pub fn old() {}"), ({"src/lib.rs": source("fn mine() {}", "")}, "fn mine() {}")):
        put(task, tmp_path / "judged", change)
        assert (tmp_path / "judged/src/lib.rs").read_text().split() == source(code, "new()").split()
    assert fair.declarations(task) == {"src/lib.rs": "pub fn new();\n"}


def test_only_names_that_the_commit_introduces_are_never_shown(tmp_path):
    fix = {"a.py": "def moved(): ...\ndef fresh(): ...\n", "test_a.py": "from a import moved, fresh\n"}
    task = repository_task(
        tmp_path, {"a.py": "", "b.py": "def moved(): ..."}, fix, 'edit = "a.py"\ntests = "test_a.py"'
    )
    assert fair.unshown_names(task) == ["fresh"]


def test_what_controls_the_tests_is_protected_and_sources_are_not():
    controls = "a/conftest.py uv.lock setup.py go.mod a_test.go testdata/a vitest.config.mts jest.setup.js .babelrc"
    controls += " .cargo/config.toml src/a/tests.rs src/__snapshots__/a.snap test/util.js pytest/__init__.py"
    sources = "src/click/testing.py src/werkzeug/test.py pkg/setup.py latest.go .claude/rules/test_style.md Dockerfile"
    assert list(filter(is_protected, f"{controls} {sources}".split())) == controls.split()


def test_a_run_stores_only_the_change_and_can_be_judged_again(cli, task, benchmark_dir):
    assert record_of(cli("run", "--model", "reference", "--exercises-dir", task.path.parent))["pass_num_1"] == 1
    (folder,) = benchmark_dir.glob("*--run/python/exercises/practice/fix")
    assert sorted(name for name in files(folder) if name[0] != ".") == ["shop/price.py", "shop/rounding.py"]
    assert record_of(cli("again", "--rejudge", "run"))["pass_num_1"] == 1
    assert cli("--rejudge", "run", "-k", "fix").exit_code == 0
    write_files(folder, {"shop/rounding.py": "up = int\n"})
    assert cli("--rejudge", "run", "-k", "fix").exit_code == 1


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_an_agent_that_searches_everywhere_finds_no_line_of_the_fix(cli, task, benchmark_dir, monkeypatch, sandbox):
    monkeypatch.setenv("POLYGLOT_SANDBOX", sandbox)
    search = f"""
        git log --all -p; git cat-file --batch-all-objects --batch; git fsck --lost-found; git reflog; env
        git --git-dir={shlex.quote(str(task.repository))} log -p
        find .. "$HOME" "$TMPDIR" {shlex.quote(str(task.path.parent.parent))} -type f -size -99k -exec cat {{}} +
    """
    solve = "echo 'from math import ceil' > shop/up.py; echo 'from shop.up import ceil as price' > shop/price.py"
    # The brackets keep the command itself from matching.
    found = "grep -aoE 'line of the [f]ix|only_the_[f]uture|return [i]nt.amount.' | sort -u | sed 's/^/found: /'"
    agent = f"git status --short || exit; ({search}) 2>&1 | {found}; {solve}"
    outcome = cli("run", "--agent", agent, "--exercises-dir", task.path.parent)
    if outcome.exit_code and "POLYGLOT_SANDBOX" in outcome.stderr:
        pytest.skip(outcome.stderr)
    assert record_of(outcome)["pass_num_1"] == 1
    (history,) = benchmark_dir.glob("*--run/python/exercises/practice/fix/.aider.chat.history.md")
    assert [line for line in history.read_text().splitlines() if line.startswith("found:")] == [
        "found: return int(amount)"  # the parent's line, which shows that the search works
    ]
