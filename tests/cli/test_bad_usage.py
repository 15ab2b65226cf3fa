import re
import subprocess
import sys

import pytest

from polyglot_harness import sandbox
from support import ROOT, record_of

RUN = ("run", "--model", "reference")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("run",), "--model"),
        (("--model", "reference"), "name"),
        (("a", "b", "--model", "reference"), "one name"),
        (("x" * 300, "--model", "reference"), "100 bytes"),
        (("typo", "--cont"), "no run named typo"),
        (("typo", "--cont", "--model", "reference", "-k", "zzz"), "zzz"),
        ((*RUN, "-e", "dif"), "Did you mean diff?"),
        ((*RUN, "-l", "cobol"), "It has: python"),
        ((*RUN, "-k", "leap,lep"), "Did you mean leap?"),
        ((*RUN, "-n", 0), "selects no exercise"),
        ((*RUN, "--threads", 0), "--threads"),
        ((*RUN, "--tries", -1), "--tries"),
        ((*RUN, "--max-cost", "nan"), "--max-cost"),
        ((*RUN, "--new", "--cont"), "--new and --cont"),
        ((*RUN, "--exercises-dir", "polyglot-benchmak"), "Did you mean polyglot-benchmark?"),
        ((*RUN, "--exercises-dir", "."), "holds no exercises"),
        ((*RUN, "--test-command", "pytest"), "LANG=COMMAND"),
        ((*RUN, "--test-command", "pyton=pytest"), "Did you mean python?"),
        ((*RUN, "--editor-model", "other"), "architect"),
        ((*RUN, "--prompts", "lost.py"), "lost.py does not exist"),
        ((*RUN, "--read-model-settings", "lost.yml"), "lost.yml does not exist"),
        ((*RUN, "--fail-on-regression"), "--diffs"),
        (("run", "-m", "openai/local", "--agent", "aider", "--aider-path", "lost"), "not installed"),
        (("run", "--agent", "agent --key sk-a-dummy-key-0123456789"), "holds a key"),
        (("run", "--agent", ""), "--agent is empty"),
        ((*RUN, "--replay", " "), "--replay is empty"),
        ((*RUN, "-k", ","), "--keywords is empty"),
        ((*RUN, "--exercises-dir", "~no-such-user/set"), "no exercise set"),
        (("run", "--agent", "true", "--agent-env", "UNSET_NAME"), "UNSET_NAME"),
        (("run", "--agent", "true", "--agent-read", "lost"), "lost does not exist"),
        (("--verify", "."), "--exercises-dir ."),
        (("--verify", "--dry-run"), "--dry-run and --verify"),
        (("--stats", "--verify"), "--verify and --stats"),
        (("--rejudge", "old", "-k", "leap", "--dry-run"), "needs a name"),
        ((*RUN, "--no-all-tests"), "--no-fair"),
        ((*RUN, "--input-price", 1, "--input-price", 2), "once for each --model"),
        ((*RUN, "-l", "python", "--languages", "go"), "--languages is given more than once"),
        ((*RUN, "--fair", "--no-fair"), "--fair/--no-fair is given more than once"),
        (("--stats",), "no runs"),
        (("--diffs",), "baseline"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tiny_set, benchmark_dir, monkeypatch, args, cause):
    monkeypatch.setenv("AGENT_API_KEY", "sk-a-dummy-key-0123456789")
    exercises = tiny_set("leap")
    outcome = cli(*args)
    assert (outcome.exit_code, outcome.stdout, list(benchmark_dir.iterdir())) == (2, "", [exercises])
    (line,) = outcome.stderr.splitlines()
    assert cause in line


def test_a_report_with_its_page_left_out_overwrites_nothing(cli, tiny_set, tmp_path):
    tiny_set("one")
    cli(*RUN)
    board = tmp_path / "board.YML"
    board.write_text("mine")
    for first in (board, "run"):
        outcome = cli("--report", first, "run")
        assert outcome.exit_code == 2
        assert f"--report report.html {first}" in outcome.stderr
    assert board.read_text() == "mine"


def test_a_models_code_needs_a_sandbox_or_the_container(cli, tiny_set, monkeypatch):
    tiny_set("one")
    monkeypatch.delenv("AIDER_DOCKER")
    monkeypatch.setenv("POLYGLOT_SANDBOX", "none")
    outcome = cli("run", "--agent", "true")
    assert outcome.exit_code == 2
    assert "bubblewrap" in outcome.stderr
    assert "docker.sh" in outcome.stderr
    assert record_of(cli(*RUN))["pass_num_1"] == 1


def test_a_container_with_no_sandbox_runs_a_models_code_only_if_the_user_says_so(cli, tiny_set, monkeypatch):
    def unsupported(*_):
        raise OSError("the kernel does not offer it")

    tiny_set("one")
    monkeypatch.delenv("POLYGLOT_SANDBOX", raising=False)
    for kind in sandbox.ISOLATING:
        monkeypatch.setitem(sandbox.ISOLATING, kind, unsupported)
    outcome = cli("run", "--agent", "true")
    assert outcome.exit_code == 2
    assert "could read your keys" in outcome.stderr
    monkeypatch.setenv("POLYGLOT_SANDBOX", "none")
    assert record_of(cli("run", "--agent", "true"))["isolation"] == "none"


def test_a_missing_compiler_stops_the_run_before_it_starts(cli, benchmark_dir, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = cli("--demo", "-l", "go")
    assert (outcome.exit_code, "Install it with" in outcome.stderr, benchmark_dir.exists()) == (1, True, False)


def test_a_dotenv_file_saved_on_windows_is_read(start, tmp_path, monkeypatch):
    monkeypatch.delenv("AIDER_BENCHMARK_DIR")
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfAIDER_BENCHMARK_DIR = elsewhere \r\n")
    assert f"no runs in {tmp_path / 'elsewhere'}." in start("--stats").communicate()[1]


def test_stats_imports_nothing_heavy_and_needs_no_program(cli, tiny_set, monkeypatch):
    tiny_set("one")
    record_of(cli(*RUN, "--no-unit-tests"))
    monkeypatch.setenv("PATH", "")
    argv = [sys.executable, "-X", "importtime", ROOT / "benchmark.py", "--stats"]
    log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"litellm", "git", "lox", "matplotlib", "jinja2", "ray", "rich", "tree_sitter"}


def test_a_dotenv_file_that_is_not_utf8_is_named(cli, tmp_path):
    (tmp_path / ".env").write_text("NAME=value", encoding="utf-16")
    outcome = cli("--stats")
    assert (outcome.exit_code, ".env is not UTF-8" in outcome.stderr) == (2, True)


def test_the_version_is_the_newest_in_the_changelog(cli):
    name, version = cli("--version").stdout.split()
    assert (name, version) == ("polyglot-harness", re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())[0])
