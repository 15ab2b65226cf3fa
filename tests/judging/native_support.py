"""Judge variations on the sample exercises with the real toolchains."""

import shutil

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.judge import Judge
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings
from support import SAMPLE, need

PROGRAMS = {"python": (), "cpp": ("g++", "cmake", "make"), "go": ("go",), "rust": ("cargo", "rustc", "cc")}
ENDED_EARLY = "not every expected test ran"


def sample(language, name="leap"):
    need(*PROGRAMS[language])
    return Exercise.read(language, SAMPLE / language / "exercises" / "practice" / name)


def variant(language, tmp_path, files):
    """The leap sample, with more text at the end of these files."""
    path = shutil.copytree(sample(language).path, tmp_path / "leap")
    old = {name: (path / name).read_text() if (path / name).exists() else "" for name in files}
    write_files(path, {name: old[name] + text for name, text in files.items()})
    return Exercise.read(language, path)


def make_judge(reference=False, fair=False, **settings):
    return Judge(JudgeSettings(**settings), detect(), Control(), reference, fair=fair)


def judge(exercise, files=None, **settings):
    """The verdict on the reference solution, with `files` written over it."""
    judge = make_judge(**settings)
    judge.prepare(exercise)
    return judge.judge(exercise, {**exercise.reference(), **(files or {})})


def task(folder, language, files, description):
    """A task that is a plain folder."""
    need(*PROGRAMS[language])
    write_files(folder, {"task.toml": description, "instructions.md": "Make the tests pass.", **files})
    return Exercise.read(language, folder)
