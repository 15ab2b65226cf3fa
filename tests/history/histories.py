"""Small repositories, and the sets that --from-git makes of them."""

import tomllib

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.history.commits import Repository, last_commits
from polyglot_harness.judging.judge import Judge
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings
from repository_support import git

# Each test is a script that must end with status 0.
TOOLCHAIN = """
[shell]
test = '''
echo "1..$#"
for file; do if sh -e "$file" >/dev/null 2>&1; then echo "ok - $file"; else echo "not ok - $file"; fi; done
'''
"""


class History:
    def __init__(self, root, cli, *options):
        self.source, self.set, self.cli, self.options = root / "source", root / "tasks", cli, options
        self.source.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        return git(self.source, *arguments)

    def commit(self, message, files):
        write_files(self.source, files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-qm", message)
        return self.git("rev-parse", "HEAD")[:7]

    def fix(self, name, message=None, test=None):
        """Add a shell function, and its test."""
        source = f"{name}() {{ printf 'this is %s' {name}; }}\n"
        test = test or f'. ./{name}.sh; test "$({name})" = "this is {name}"\n'
        return self.commit(message or f"Add {name}", {f"{name}.sh": source, f"tests/{name}.sh": test})

    def make(self, *options):
        return self.cli("--from-git", self.source, "--exercises-dir", self.set, *self.options, *options)

    def kept(self):
        return {path.parent.name[:7] for path in self.set.glob("*/task.toml")}

    def folder(self, commit):
        (folder,) = self.set.glob(f"{commit}-*")
        return folder

    def keys(self, commit):
        return tomllib.loads((self.folder(commit) / "task.toml").read_text())

    def task(self, commit):
        return Exercise.read(self.keys(commit)["language"], self.folder(commit))

    def judged(self, commit, change):
        return Judge(JudgeSettings(), detect([self.set]), Control()).judge(self.task(commit), change)

    def last(self):
        """The newest change, with no set made."""
        return last_commits(Repository(self.source / ".git"), "HEAD", 1)[0]
