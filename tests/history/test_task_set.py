"""--from-git as a whole: which changes it keeps, going on, and bad input."""

import json
import shutil
import signal
import subprocess
import sys

from loopback import Answer, LoopbackModel, text_of
from polyglot_harness.runs.rundir import locked
from repository_support import git
from support import ROOT, local, record_of, wait_until

ISSUE = (
    "Calling the helper currently fails, because nothing defines it. It should print a short sentence that gives its "
    "own name, without any line break at the end, so other scripts can compare that text."
)


def state_of(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_nlink) for path in folder.rglob("*")}


def test_only_a_change_whose_tests_fail_before_and_pass_after_is_kept(history, cli):
    good = history.fix("good")
    history.commit("Explain", {"README.md": "More\n"})
    history.commit("Tidy", {"sums.sh": "one() { echo '1'; }\n"})
    history.commit("Test", {"sums.sh": "one() { echo 1; }\n", "tests/one.sh": ". ./sums.sh; test $(one) = 1\n"})
    history.commit("Elsewhere", {"sums.sh": "one() { echo 2; }\n", "tests/one.sh": "test $(echo 1) = 1\n"})
    history.fix("broken", test="false\n")
    history.commit("Draw", {"logo.png": b"\0\1", "tests/logo.sh": "test -f logo.png\n"})
    before = state_of(history.source)
    outcome = history.make()
    assert (outcome.exit_code, history.kept(), state_of(history.source)) == (0, {good}, before)
    first, *reasons, _ = outcome.stdout.splitlines()
    assert first == "Kept 1 of 7 changes."
    assert {line.removeprefix("    1 dropped: ") for line in reasons} == {
        "no source file changes",
        "no test changes",
        "the tests pass without the fix",
        "the tests never run the files of the fix",
        "the fix makes no failing test pass",
        "the fix is too large, or is not text",
    }
    assert f"kept {good}-add-good" in outcome.stderr
    shutil.rmtree(history.source)
    moved = history.set.rename(history.set.with_name("moved"))
    assert record_of(cli("right", "--model", "reference", "--exercises-dir", moved))["pass_num_1"] == 1
    assert record_of(cli("idle", "--no-aider", "--exercises-dir", moved))["pass_num_1"] == 0


def test_a_test_that_passes_by_chance_makes_no_task(history):
    history.fix("lucky", test=". ./lucky.sh; test $(od -An -N1 -tu1 /dev/urandom) -lt 128\n")
    assert (history.make("--repeat", 25).exit_code, history.kept()) == (1, set())


def test_a_try_runs_the_tests_near_the_change_and_leaves_out_those_that_the_commit_fails(history):
    tests = {"tests/sums.sh": ". ./sums.sh; test $(one) = 1\n", "tests/far.sh": "sleep 999\n"}
    history.commit("Test", tests | {"tests/always.sh": ". ./sums.sh; false\n"})
    two = "two() { echo 2; }\n"
    commit = history.commit("Add two", {"sums.sh": "one() { echo 1; }\n" + two, "tests/two.sh": ". ./sums.sh; two\n"})
    history.make()
    assert history.keys(commit)["tests"] == ["tests/two.sh", "tests/sums.sh", "tests/always.sh"]
    assert history.judged(commit, {"sums.sh": ". ./more.sh\none() { echo 1; }\n", "more.sh": two}).passed
    assert history.judged(commit, {"sums.sh": two}).failed_tests[-1] == "tests/sums.sh"


def test_a_branch_is_one_change_only_if_its_fix_and_its_test_are_apart(history):
    history.git("checkout", "-qb", "apart")
    history.commit("Show the bug", {"tests/two.sh": ". ./sums.sh; two\n"})
    history.commit("Mend the bug", {"sums.sh": "two() { echo 2; }\n"})
    history.git("checkout", "-qb", "together", "main")
    own = {history.fix("first"), history.fix("second")}
    history.git("checkout", "-q", "main")
    history.git("merge", "--no-ff", "together", "-m", "Merge branch 'together'")
    history.git("merge", "--no-ff", "apart", "-m", "Merge pull request #1 from someone/apart")
    merge = history.git("rev-parse", "HEAD")[:7]
    assert "Kept 3 of 3 changes." in history.make().stdout
    assert history.kept() == {merge, *own}
    assert history.task(merge).instructions().startswith("Show the bug\n\nMend the bug\n\nThis is how")


def test_it_goes_on_and_adds_newer_commits_and_keeps_what_a_person_did(history):
    first, second, third = map(history.fix, ("first", "second", "third"))
    history.make("-n", 1, "--test-slots", 3)
    assert history.kept() == {third}
    history.make("--commits", 2)
    assert history.kept() == {second, third}
    (history.folder(third) / "instructions.md").write_text("Mine")
    shutil.rmtree(history.folder(second))
    history.git("reset", "-q", "--hard", "HEAD^")  # the history is rewritten
    fourth = history.fix("fourth")
    history.make()
    git(history.set / "repository.git", "gc", "-q", "--prune=now")
    assert history.kept() == {first, third, fourth}
    assert history.task(third).instructions() == "Mine"
    assert history.judged(third, history.task(third).reference()).passed


def test_an_interrupt_leaves_only_whole_tasks(history):
    history.fix("slow", test="sleep 999\n")
    quick = history.fix("quick")
    options = ["--from-git", history.source, "--exercises-dir", history.set, *history.options, "--test-slots", "1"]
    with subprocess.Popen([sys.executable, ROOT / "benchmark.py", *options], stderr=subprocess.PIPE) as process:
        wait_until(lambda: list(history.set.glob(".new/*-slow/task.toml")), process)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith(b"Repeat the command to go on.\n")
    assert process.returncode == 130
    assert {path.name for path in history.set.iterdir()} - {".lock"} == {
        "history.json",
        "repository.git",
        f"{quick}-add-quick",
    }


def test_a_url_works_and_the_users_git_settings_change_nothing(history, cli, tmp_path, monkeypatch):
    commit = history.fix("good", "Fix \x1b[31m'''$(it)\"\n\nSigned-off-by: Someone <one@example.com>")
    (tmp_path / "gitconfig").write_text("[color]\nui = always\n[diff]\nexternal = false\n[log]\nshowSignature = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "nowhere"))
    cli("--from-git", history.source.as_uri(), "--exercises-dir", history.set, *history.options)
    assert "+good() {" in (history.folder(commit) / "fix.diff").read_text()
    assert "example.com" not in history.task(commit).instructions()


def refusal(outcome):
    assert (outcome.exit_code, outcome.stdout) == (2, ""), outcome.output
    (line,) = outcome.stderr.splitlines()
    return line


def test_a_bad_repository_gets_one_line_and_no_folder(history, cli, tmp_path):
    history.fix("good")
    git(tmp_path, "clone", "-q", "--depth=1", history.source.as_uri(), "shallow")
    git(tmp_path, "init", "-q", "empty")
    (tmp_path / "plain").mkdir()
    for address, said in {
        "shallow": "Run `git fetch --unshallow`",
        (tmp_path / "shallow").as_uri(): "shallow",
        "empty": "has no commits",
        "plain": "not a git repository",
        "missing": "No such file",
        (tmp_path / "missing").as_uri(): "cannot fetch",
        "source/tests": "the top of that repository",
    }.items():
        assert said in refusal(cli("--from-git", address, "--exercises-dir", history.set))
        assert not history.set.exists()


def test_a_bad_folder_or_option_gets_one_line(history, cli, tmp_path):
    history.fix("good")
    assert "needs --exercises-dir" in refusal(cli("--from-git", history.source))
    assert "--commits goes with --from-git" in refusal(cli("run", "--commits", 5))
    assert "cannot be used together" in refusal(history.make("--verify"))
    assert "is not empty" in refusal(cli("--from-git", history.source, "--exercises-dir", history.source))
    history.make()
    with locked(history.set):
        assert "in use by another process" in refusal(history.make())
    history.git("checkout", "-q", "--orphan", "other")
    history.fix("other")
    assert "another repository" in refusal(history.make())
    for text, said in (("{", "is damaged"), ('{"format": 2}', "later release")):
        (history.set / "history.json").write_text(text)
        assert said in refusal(history.make())


def test_with_no_task_it_says_what_to_do_and_that_works(history, cli):
    plain = ("--from-git", history.source, "--exercises-dir", history.set)
    history.commit("Tidy", {"sums.sh": "\n", ".gitmodules": '[submodule "data"]\npath = data\nurl = ../data\n'})
    outcome = cli(*plain)
    assert (outcome.exit_code, outcome.stderr.count("Submodules are not fetched")) == (1, 1)
    assert outcome.stderr.endswith("Look further back with --commits.\n")
    commit = history.fix("good")
    outcome = cli(*plain)
    assert (outcome.exit_code, "the build is unknown" in outcome.stdout) == (1, True)
    assert "--toolchain FILE" in outcome.stderr.splitlines()[-1]
    assert (history.make().exit_code, history.kept()) == (0, {commit})


def test_a_model_rewrites_each_statement_once_within_the_budget_and_the_checks(history):
    edited, curt, later, first = map(history.fix, ("edited", "curt", "later", "first"))
    history.make()
    (history.folder(edited) / "instructions.md").write_text("Mine")

    def respond(request):
        line = "first() { printf 'this is %s' first; }"
        return Answer("Do it." if "curt" in text_of(request) else f"{ISSUE} Write: {line}", prompt_tokens=10**6)

    with LoopbackModel(respond) as server:
        options = (*local(server), "--input-price", 1, "--output-price", 0, "--test-slots", 1)
        assert "--max-cost" in history.make(*options, "--max-cost", 0.5).stderr.splitlines()[-1]
        assert (len(server.requests), history.keys(first)["thin"], history.keys(later)["thin"]) == (1, False, True)
        for _ in range(2):
            assert f"The statement of {curt} stays" in history.make(*options).stderr
    assert len(server.requests) == 3
    said = [history.task(commit).instructions() for commit in (first, edited, curt)]
    assert said[0].startswith(f"{ISSUE} Write: [...]\n\nThe tests expect this exact wording")
    assert (said[1], said[2][:8]) == ("Mine", "Add curt")


def test_a_stored_set_of_format_1_opens_whole(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/data/history-1", tmp_path / "stored")
    assert record_of(cli("run", "--model", "reference", "--exercises-dir", stored))["pass_num_1"] == 1
    record = json.loads((stored / "history.json").read_text())
    git(tmp_path, "clone", "-q", stored / "repository.git", "-b", "newest", "source")
    assert "Kept 1 of 2 changes." in cli("--from-git", "source", "--exercises-dir", stored).stdout
    assert json.loads((stored / "history.json").read_text())["changes"].keys() == record["changes"].keys()
