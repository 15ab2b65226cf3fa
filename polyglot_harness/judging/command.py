"""A user's shell command in place of a toolchain, and what any command of a user's or a set's may read."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.programs import UnmetDependency
from polyglot_harness.judging.reports import Report, read_tap
from polyglot_harness.judging.toolchain import Access, Needs, Toolchain, Trial
from polyglot_harness.sandbox import Command, Completed, Sandbox, installation
from polyglot_harness.userfiles import user_path

DURATIONS = (r"\b\d+(?:\.\d+ ?s(?:ec(?:onds)?)?| ?ms)\b|(?<= in )(?:\d+m )?\d+s\b|(?<=duration_ms)[: \d.]+", "<time>")
WORD = re.compile(r"[\w./+~-]+")
NOT_FOUND = re.compile(r"(?m)^\S*(?:sh|env): (?:(?:line )?\d+: )?(?:exec: )?\W??([\w./+~-]+)\W?: .*(?:t found|No such)")
# Prints the first of its arguments that is out of reach: the command's program, or a file that the command names.
_REACHES = """
command -v "$1" >/dev/null || { echo "$1"; exit 1; }
shift
for file; do head -c 1 "$file" >/dev/null 2>&1 || { echo "$file"; exit 1; }; done
"""


@cache
def toolchain(language: str, command: str, built_in: Toolchain[Any] | None, sandbox: Sandbox) -> Toolchain[Any]:
    """The command gets the libraries and caches of the language's built-in toolchain."""
    version = cache(partial(_version, language, command, sandbox))

    def prepare(needs: Needs) -> Any:
        version()
        try:
            return built_in.prepare(needs) if built_in and built_in.equips_commands else None
        except UnmetDependency:
            raise
        except BadInput:
            return None  # the command may be there to run just what our own toolchain cannot

    def equip(trial: Trial, kit: Any) -> Access:
        return built_in.equip(trial, kit) if built_in and kit else Access()

    return Toolchain(
        version=version,
        prepare=prepare,
        test=lambda trial, kit: _test(command, trial, equip(trial, kit)),
        noise=(*(built_in.noise if built_in else ()), DURATIONS),
        equip=equip,
        dependencies=lambda kit: built_in.dependencies(kit) if built_in and kit else {},
    )


def _version(language: str, command: str, sandbox: Sandbox) -> str:
    refusal, words = f"The test command for {language} cannot run:", WORD.findall(command)
    if (done := run_alone(["sh", "-n", "-c", command], Access(), sandbox)).status:
        raise BadInput(f"{refusal} {done.output.strip()}.")
    program = re.match(r"\s*([/~][\w./+~-]+|[\w.+-]+)(?:\s|$)", command)  # a relative path is the exercise's own
    files = [word for word in words if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
    done = run_alone(["sh", "-c", _REACHES, "sh", program[1] if program else "true", *files], access_to(words), sandbox)
    if done.status:
        raise BadInput(f"{refusal} {why_missing(done.output.strip(), sandbox)}")
    return f"command: {command}"


def _test(command: str, trial: Trial, lent: Access) -> Report:
    exercise, own = trial.needs.exercise, access_to(WORD.findall(command))
    language = language_named(exercise.language)
    if rule := language.enable_tests:
        tests = [name for name in exercise.tests if name.endswith(language.suffixes)]
        write_files(trial.work, {name: re.sub(*rule, exercise.text(name)) for name in tests})
    path = os.pathsep.join(filter(None, [lent.env.get("PATH"), own.env["PATH"]]))
    done = run_script(trial, command, Access({**lent.env, "PATH": path}, [*lent.readable, *own.readable]), flags="-c")
    report = read_tap(done.output)  # if it prints none, its exit status is all that there is
    return replace(report, output=done.output) if report.whole else Report(done.output, whole=True)


def run_script(trial: Trial, script: str, access: Access, flags: str = "-ec") -> Completed:
    """A missing program is no failure of the solution, unless that should have built it, or is what calls it."""
    done = trial.run(["sh", flags, script, "sh", *trial.needs.exercise.tests], access)
    if done.status == 127 and (missing := NOT_FOUND.search(done.output)):
        solution = WORD.findall("\n".join(trial.read(trial.work / name) for name in trial.needs.exercise.editable))
        is_built = "/" in (program := missing[1]) and not program.startswith(("/", "~"))
        if not (is_built or (program in solution and program not in WORD.findall(script))):
            raise ExerciseError(f"The test command could not run: {why_missing(program, trial.needs.sandbox)}")
    return done


def run_alone(argv: list[str], access: Access, sandbox: Sandbox) -> Completed:
    with sandbox.scratch() as scratch:
        return sandbox.run(Command(argv=argv, scratch=scratch, cwd=scratch, timeout=300, **vars(access)), Control())


def access_to(words: list[str]) -> Access:
    """The installations of the programs on the user's PATH or among the words, and whatever POLYGLOT_READABLE adds."""
    folders = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs = [shutil.which(word) for word in words]
    programs += [str(folder / "python") for folder in folders if (folder.parent / "pyvenv.cfg").exists()]
    # A program is often a link into its real installation.
    folders += [Path(program).resolve().parent for program in programs if program and Path(program).is_absolute()]
    paths = [path for folder in folders for path in installation(folder)]
    # Go keeps its sources and tools beside its programs, and rustup keeps its compilers under the user's own HOME.
    paths += [root.parent for root in folders if (root.parent / "src/runtime/proc.go").exists()]
    paths.append(rustup := user_path(os.environ.get("RUSTUP_HOME") or "~/.rustup"))
    paths += [user_path(each).resolve() for each in os.environ.get("POLYGLOT_READABLE", "").split(os.pathsep) if each]
    env = {"PATH": os.environ["PATH"], "RUSTUP_HOME": str(rustup)}
    return Access(env, sorted({path for path in paths if os.access(path, os.R_OK)}))


def why_missing(word: str, sandbox: Sandbox) -> str:
    """Why a command in the sandbox did not find this program or file, and what to do about it."""
    path = Path(shutil.which(word) or user_path(word))
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib's raises for a name that is too long
        return f"{word} was not found. Install it, or put its folder on PATH."
    if word.startswith("~") or not path.is_absolute():
        return f"{word} was not found: tests run in a copy of the task, with another HOME. Write {path.resolve()}."
    needed = path.resolve()
    if os.access(path, os.R_OK | os.X_OK):
        with path.open("rb") as stream:  # a script may lack its interpreter, unless that is one of the system's
            named = re.match(rb"#! *(/(?!usr/|bin/)\S+)", stream.readline(512))
        needed = interpreter if named and (interpreter := Path(os.fsdecode(named[1]))).exists() else needed
    folder = needed.parents[1] if needed.parent.name == "bin" else needed.parent
    # A folder that holds the answers or the user's keys must stay hidden, so name the file alone.
    shown = needed if any(private.is_relative_to(folder) for private in (*sandbox.hidden, Path.home())) else folder
    return f"{needed} exists, but the sandbox hides it. Show it by setting POLYGLOT_READABLE={shlex.quote(str(shown))}."
