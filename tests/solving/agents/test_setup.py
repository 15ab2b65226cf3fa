"""--agent-files, --agent-home, and a task's own instructions."""

import json

import pytest
from agent_rig import GATEWAY, SOLVE, running, tool_results

from loopback import LoopbackModel
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.solving.agents import setup
from support import local, record_of

NOTES = "Always run the tests before you say that you are done.\n"
SKILL = (
    "---\nname: dates\ndescription: Use this skill for everything that has to do with dates.\n---\nCount the days.\n"
)
SECRET = "abcdefghijkl0123456789"


def test_the_set_up_is_laid_out_stored_and_watched(cli, tiny_set, results, tmp_path):
    tiny_set("one")
    write_files(tmp_path / "files", {"AGENTS.md": NOTES, "tools/check": "#!/bin/sh\necho checked\n", "logo": b"\0\xff"})
    write_files(tmp_path / "home", {".claude/skills/dates/SKILL.md": SKILL})
    look = "cat AGENTS.md; tools/check; od -An -tx1 logo; head -3 ~/.claude/skills/dates/SKILL.md"
    with LoopbackModel(running(look, SOLVE)) as server:
        record_of(cli("run", *GATEWAY, *local(server), "--agent-files", "files", "--agent-home", "home"))
        assert tool_results(server.requests[-1])[0].startswith(f"{NOTES}checked\n 00 ff\n---\nname: dates")
        details = results()["one"]["details"]
        assert details["setup_reached"] == {"files/AGENTS.md": True, "home/.claude/skills/dates/SKILL.md": False}
        assert "not_allowed" not in details
        (tmp_path / "files").rename(tmp_path / "moved")
        assert cli("same", "--against", "run").exit_code == 0
        assert len(server.requests) == 3
        write_files(tmp_path / "moved", {"AGENTS.md": "Never run the tests.\n"})
        said = cli("other", "--against", "run", "--agent-files", "moved").stdout
    assert ("AGENTS.md" in said, "tools/check" in said, "Never run" in said) == (True, False, False)
    assert "AGENTS.md" in cli("run", "--cont", "--agent-files", "moved").stderr


def test_no_credential_is_stored_or_reaches_the_agent(cli, tiny_set, tmp_path, benchmark_dir):
    tiny_set("one")
    settings = {"env": {"ANTHROPIC_AUTH_TOKEN": SECRET, "ANTHROPIC_BASE_URL": "https://example.com", "TZ": "UTC"}}
    files = {
        ".codex/auth.json": SECRET,
        ".claude/.credentials.json": SECRET,
        ".claude/settings.json": json.dumps(settings),
        ".codex/config.toml": f'[mcp_servers.a]\nenv = {{ GITHUB_TOKEN = "{SECRET}" }}\nenv_key = "SOME_LONG_NAME"\n',
        ".mcp.json": json.dumps({"a": {"args": [f"--api-key={SECRET}"], "headers": {"apiKey": SECRET}}}),
    }
    write_files(tmp_path / "home", files)
    with LoopbackModel(running("find ~ -type f -exec cat {} +", SOLVE)) as server:
        outcome = cli("run", *GATEWAY, *local(server), "--agent-home", "home")
    seen = tool_results(server.requests[-1])[0]
    assert [text in seen for text in (SECRET, "example.com", "UTC", "SOME_LONG_NAME")] == [False, False, True, True]
    assert not [path for path in benchmark_dir.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert "auth.json holds credentials" in outcome.stderr


@pytest.mark.parametrize("kept", [True, False])
def test_a_tasks_own_instructions_can_be_taken_away(cli, tiny_set, results, kept):
    own = {"CLAUDE.md": NOTES, ".claude/settings.json": "{}", "README.md": "Read me.\n"}
    write_files(tiny_set("one") / "python/exercises/practice/one", own)
    with LoopbackModel(running(f"cat {' '.join(own)} 2>/dev/null", SOLVE)) as server:
        record_of(cli("run", *GATEWAY, *local(server), *[] if kept else ["--no-repo-setup"]))
    assert tool_results(server.requests[-1])[0] == f"{NOTES}{{}}" * kept + "Read me."
    assert results()["one"]["details"].get("setup_reached") == ({"repository/CLAUDE.md": True} if kept else None)


def test_agents_and_set_ups_repeat_into_a_grid(cli, tiny_set, tmp_path, benchmark_dir):
    tiny_set("one")
    write_files(tmp_path, {"team/solve.sh": SOLVE})
    grid = ("--agent", "sh solve.sh || true", "--agent", "true", "--agent-files", "team", "--agent-files", "none")
    records = json.loads(cli("run", *grid, "--tries", 1, "--json").stdout)
    assert [record["pass_num_1"] for record in records] == [1, 0, 0, 0]


def test_a_file_as_windows_saves_it_is_the_same_set_up(tmp_path):
    write_files(tmp_path, {"a/AGENTS.md": NOTES, "b/AGENTS.md": "\ufeff" + NOTES.replace("\n", "\r\n")})
    (tmp_path / "b/loop").symlink_to(tmp_path / "b")
    assert setup.read_folder(tmp_path / "b", "", print) == setup.read_folder(tmp_path / "a", "", print)


@pytest.mark.parametrize(("folder", "cause"), [("absent", "is not a directory"), ("big", "past the limit")])
def test_a_bad_folder_is_refused(cli, tiny_set, tmp_path, folder, cause):
    tiny_set("one")
    write_files(tmp_path, {"big/file": bytes(setup.MOST_BYTES + 1)})
    outcome = cli("run", "--agent", "true", "--agent-home", folder)
    assert (outcome.exit_code, len(outcome.stderr.splitlines()), cause in outcome.stderr) == (2, 1, True)
