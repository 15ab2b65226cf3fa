"""Make a task from two commits, as --from-git does."""

import subprocess

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files

IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")


def git(directory, *arguments):
    return subprocess.check_output(["git", *IDENTITY, *arguments], cwd=directory, text=True).strip()


def commit(source, files):
    write_files(source, files)
    if not (source / ".git").exists():
        git(source, "init", "-q")
    git(source, "add", "-Af")
    git(source, "commit", "-qm", "Change")
    return git(source, "rev-parse", "HEAD")


def repository_task(root, parent, fix, description, language="python"):
    """The set is root/set. Its repository is packed, so the parent's files are stored as deltas of the fix."""
    ids = commit(root / "source", parent), commit(root / "source", fix)
    git(root, "clone", "-q", "--bare", "source", "set/repository.git")
    git(root / "set/repository.git", "repack", "-adq")
    head = f'language = "{language}"\nrepository = "../repository.git"\nparent = "{ids[0]}"\ncommit = "{ids[1]}"\n'
    write_files(root / "set/fix", {"task.toml": head + description, "instructions.md": "Round prices up."})
    return Exercise.read(language, root / "set/fix")
