import pytest
from histories import TOOLCHAIN, History

from support import need


@pytest.fixture
def history(tmp_path, cli):
    """A repository of shell scripts, whose tests take no time and need no download."""
    need("git")
    (tmp_path / "shell.toml").write_text(TOOLCHAIN)
    made = History(tmp_path, cli, "--toolchain", tmp_path / "shell.toml")
    made.commit("Start", {"README.md": "Sums\n", "sums.sh": "one() { echo 1; }\n"})
    return made
