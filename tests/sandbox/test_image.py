"""docker_build.sh and docker.sh. The tests that build the real image are opt-in:

    POLYGLOT_TEST_IMAGE=1 POLYGLOT_REAL_SET=path/to/polyglot-benchmark uv run pytest tests/sandbox/test_image.py

POLYGLOT_BUILD_ARGS goes to the build. Each run is made under the engine's own seccomp profile, and under one that
denies namespaces, as Docker's does.
"""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from sandbox_support import decoys

from polyglot_harness.exercises.exercise import relative_path
from polyglot_harness.runs.rundir import load_run
from repository_support import commit
from support import ROOT, SAMPLE, need

# Among them are those that need Boost, TBB, further jars and crates, and the most threads.
REAL = {
    "cpp": "clock gigasecond meetup parallel-letter-frequency bank-account",
    "go": "bowling matrix octal paasio wordy",
    "java": "bank-account hangman rest-api series zipper",
    "javascript": "grep parallel-letter-frequency promises triangle wordy",
    "python": "bowling grep proverb wordy zipper",
    "rust": "acronym gigasecond macros robot-name wordy",
}
NEW_USER_NAMESPACE = 0x10000000
NO_NAMESPACES = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {"names": ["unshare", "setns", "mount", "pivot_root"], "action": "SCMP_ACT_ERRNO"},
        {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38},
        {
            "names": ["clone"],
            "action": "SCMP_ACT_ERRNO",
            "args": [
                {"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_USER_NAMESPACE, "valueTwo": NEW_USER_NAMESPACE}
            ],
        },
    ],
}
HOST_USER = 1234


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_the_scripts_pass_shellcheck():
    need("shellcheck")
    subprocess.run(["shellcheck", "docker.sh", "docker_build.sh"], cwd=ROOT, check=True)


def test_keys_go_by_name_and_arguments_stay_whole(benchmark_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINER_ENGINE", write_script(tmp_path / "engine", r'printf "%s\0" "$@"'))
    monkeypatch.setenv("AIDER_BENCHMARK_DIR", "my runs")
    for name in ("OPENAI_API_KEY", "OLLAMA_API_BASE", "UNRELATED"):
        monkeypatch.setenv(name, "dummy-value")
    said = subprocess.check_output([ROOT / "docker.sh", "echo", "two words"], text=True)
    words = said.split("\0")[:-1]
    assert {"OPENAI_API_KEY", "OLLAMA_API_BASE", f"{tmp_path}/my runs:/benchmarks:z"} <= set(words)
    assert not {"UNRELATED", "--tty", "--privileged"} & set(words)
    assert "dummy-value" not in said
    assert words[-2:] == ["echo", "two words"]


def test_folders_that_options_name_are_mounted_once_and_read_only(benchmark_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINER_ENGINE", write_script(tmp_path / "engine", r'printf "%s\0" "$@"'))
    for name in ("my repo", "notes", "tasks"):
        (tmp_path / name).mkdir()
    given = ["--from-git", "my repo", "--agent-files=notes", "--agent-home", "notes", "--exercises-dir", "tasks"]
    words = subprocess.check_output([ROOT / "docker.sh", *given, "--from-git", "https://a.test/b"], text=True).split(
        "\0"
    )
    repo, notes = f"{tmp_path}/my repo", f"{tmp_path}/notes"
    assert [word for word in words if word.endswith(":ro")] == [f"{repo}:{repo}:ro", f"{notes}:{notes}:ro"]
    passed = ["--from-git", repo, "--agent-files", notes, "--agent-home", notes, "--exercises-dir", "tasks"]
    assert words[-11:-1] == [*passed, "--from-git", "https://a.test/b"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the project with a space in its path, from which the image has been built."""
    if os.environ.get("POLYGLOT_TEST_IMAGE") != "1":
        pytest.skip("set POLYGLOT_TEST_IMAGE=1 to build and enter the image")
    copy = tmp_path_factory.mktemp("image") / "my checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".env", ".*_cache", "tmp.benchmarks"))
    subprocess.run([copy / "docker_build.sh", *shlex.split(os.environ.get("POLYGLOT_BUILD_ARGS", ""))], check=True)
    return copy


@pytest.fixture(params=["default profile", "no namespaces"])
def enter(request, checkout, benchmark_dir, tmp_path, monkeypatch):
    """Runs a command through docker.sh, and returns its output."""
    benchmark_dir.mkdir()
    if os.geteuid() == 0:
        os.chown(benchmark_dir, HOST_USER, HOST_USER)

    def enter(*argv, status=0):
        done = subprocess.run([checkout / "docker.sh", *argv], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    if request.param == "no namespaces":
        (profile := tmp_path / "seccomp.json").write_text(json.dumps(NO_NAMESPACES))
        engine = os.environ.get("CONTAINER_ENGINE") or shutil.which("docker") or "podman"
        body = f'[ "$1" = run ] && shift && set -- run --security-opt seccomp="{profile}" "$@"\nexec "{engine}" "$@"'
        monkeypatch.setenv("CONTAINER_ENGINE", write_script(tmp_path / "engine", body))
        enter("unshare", "--user", "true", status=1)
    return enter


def assert_all_passed(cli, benchmark_dir, name, count):
    (path,) = benchmark_dir.glob(f"*--{name}")
    run = load_run(path)
    assert run.manifest.isolation == "landlock"
    assert len(run.selection) == count
    assert [key for key in run.selection if run.results[key].tests_outcomes[-1:] != (True,)] == []
    assert {file.lstat().st_uid for file in (path, *path.rglob("*"))} == {benchmark_dir.stat().st_uid}
    stats = cli("--stats", name)
    assert stats.exit_code == 0
    assert f"test_cases: {count}\n" in stats.stdout


def test_the_samples_pass_in_the_image(enter, cli, benchmark_dir):
    enter("./benchmark.py", "--demo", "--languages", ",".join(path.name for path in SAMPLE.iterdir()), "--threads", "2")
    assert_all_passed(cli, benchmark_dir, "demo", len(list(SAMPLE.glob("*/exercises/practice/*"))))


def test_real_exercises_pass_in_the_image(real_set, enter, cli, benchmark_dir):
    for language, names in REAL.items():
        for name in names.split():
            path = relative_path(f"{language}/{name}")
            shutil.copytree(real_set / path, benchmark_dir / "thirty" / path)
    enter("./benchmark.py", "real", "--model", "reference", "--exercises-dir", "thirty", "--threads", "2")
    assert_all_passed(cli, benchmark_dir, "real", 30)


def test_tasks_are_made_from_a_repository_of_the_host_and_solved(checkout, benchmark_dir, cli, tmp_path):
    project = '[project]\nname = "shop"\nversion = "1"\n'
    commit(tmp_path / "my repo", {"pyproject.toml": project, "src/shop/__init__.py": "def price():\n    return 1\n"})
    test = "import shop\n\n\ndef test_price():\n    assert shop.price() == 2\n"
    commit(tmp_path / "my repo", {"src/shop/__init__.py": "def price():\n    return 2\n", "tests/test_shop.py": test})
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/AGENTS.md").write_text("s/1/2/")
    agent = "sh -c 'git status && sed -i -f AGENTS.md src/shop/__init__.py && python -c \"import shop, pytest\"'"

    def run(*arguments):
        argv = [checkout / "docker.sh", "./benchmark.py", *arguments]
        return subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True)

    run("--from-git", "my repo", "--exercises-dir", "shop-tasks")
    run("fixed", "--agent", agent, "--agent-files", "notes", "--exercises-dir", "shop-tasks")
    assert_all_passed(cli, benchmark_dir, "fixed", 1)
    assert run("--version") == cli("--version").stdout


IN_THE_IMAGE = """
set -e
apt-get update -qq && apt-get install -qq -y --no-install-recommends less lua-busted procps >/dev/null
uv pip install -q --python /usr/local/venv -c .ci/constraints.txt -e . --group dev
unset AIDER_DOCKER AIDER_BENCHMARK_DIR
python -m pytest -q --numprocesses=auto --dist=worksteal "$@"
"""


def test_the_test_suite_passes_in_the_image(checkout, benchmark_dir):
    """POLYGLOT_IMAGE_TESTS holds further arguments for pytest, to run a part of the suite."""
    argv = ["bash", "-c", IN_THE_IMAGE, "bash", *shlex.split(os.environ.get("POLYGLOT_IMAGE_TESTS", ""))]
    subprocess.run([checkout / "docker.sh", *argv], stdin=subprocess.DEVNULL, check=True)


def test_keys_and_a_server_on_the_hosts_loopback_are_reached(enter, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with decoys() as decoy:
        script = f'echo "$OPENAI_API_KEY $AIDER_DOCKER"; : </dev/tcp/127.0.0.1/{decoy.port} && exit 7'
        assert enter("bash", "-c", script, status=7) == "dummy 1\n"
        assert decoy.was_called()
