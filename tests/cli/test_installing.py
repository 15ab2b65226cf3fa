"""The package, as installed outside the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest

from support import ROOT, SAMPLE, need


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def wheel(tmp_path):
    run(
        sys.executable,
        "-c",
        f"import os, hatchling.build as b; os.chdir({str(ROOT)!r}); b.build_wheel({str(tmp_path)!r})",
    )
    (path,) = tmp_path.glob("*.whl")
    return path


def test_the_wheel_holds_all_that_a_run_needs(wheel, benchmark_dir, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        archive.extractall(tmp_path / "site")
    assert {"benchmark.py", "prompts.py", "npm-test.sh"} <= names
    assert {path.relative_to(ROOT).as_posix() for path in SAMPLE.rglob(".meta/config.json")} <= names
    assert "pass_num_1: 1" in run(sys.executable, tmp_path / "site" / "benchmark.py", "--demo", "-k", "leap")
    assert str(tmp_path / "site") in next(benchmark_dir.glob("*/manifest.json")).read_text()


@pytest.mark.skipif(not os.environ.get("POLYGLOT_INSTALL"), reason="set POLYGLOT_INSTALL=1 to download dependencies")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_the_demo(source, wheel, benchmark_dir):
    need("uv")
    run("uv", "venv", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--python", "env", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert "pass_num_1: 5" in run("env/bin/polyglot-harness", "--demo")
