"""What an agent finds in each kind of workspace, and what is taken back from it."""

import base64
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from agent_rig import FIX_SHOP, GATEWAY, SOLVE, STAND_IN, need_sandbox, running, shell, shop, tool_results

from loopback import LoopbackModel, in_turn, text_of
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.fair import made_fair
from polyglot_harness.exercises.workspace import BUILD, SHOWN, write_files
from polyglot_harness.judging.cache import cache_dir
from support import SAMPLE, local, need, record_of

OWN_JEST_TEST = "import * as leap from './leap'; test('own', () => expect(leap).toBeDefined());"
# A program that the language needs, and how an agent would build its work.
BUILDS = {
    "cpp": ("cmake", "cmake -B out -G 'Unix Makefiles' && make -C out leap.cpp.o"),
    "go": ("go", "go build ./..."),
    "java": ("javac", "./gradlew test"),
    "javascript": ("node", f"echo {shlex.quote(OWN_JEST_TEST)} > own.spec.js && npm test"),
    "python": ("sh", "echo 'def test_own(): import leap' > own_test.py && pytest"),
    "rust": ("cargo", "cargo build"),
}


def writing(files):
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in files.items()}
    return " && ".join(f"echo {text} | base64 -d > {name}" for name, text in encoded.items())


def searching_for(exercise):
    """A command that lists each readable file with a telling line of the tests or of the answer."""
    shown = "".join(
        [exercise.instructions(), *exercise.stub().values(), *dict(made_fair(exercise).declarations).values()]
    )
    texts = [(exercise.path / name).read_text() for name in (*exercise.test_files(), *exercise.examples)]
    hidden = ([line.strip() for line in text.splitlines() if line.strip() not in shown] for text in texts)
    lines = [max(each, key=len) for each in hidden if each]
    patterns = [word for line in lines for word in ("-e", line)]
    return shlex.join(["grep", "-rlsF", *patterns, "../..", str(SAMPLE), str(cache_dir())])


@pytest.mark.parametrize("language", BUILDS)
def test_under_build_an_agent_compiles_offline_and_finds_no_test_or_answer(cli, language):
    program, build = BUILDS[language]
    need(program)
    need_sandbox()
    exercise = open_set(str(SAMPLE)).read(f"{language}/leap")
    spoiled = writing(dict.fromkeys(exercise.editable, "this is no code ("))
    steps = [f"{files} && {build}; echo status $?" for files in (spoiled, writing(exercise.reference()))]
    with LoopbackModel(running(searching_for(exercise), *steps)) as server:
        selection = ("--exercises-dir", SAMPLE, "--languages", language, "--keywords", "leap")
        record = record_of(cli("run", *GATEWAY, *local(server), *selection))
    found, spoiled_build, right_build = tool_results(server.requests[-1])
    assert found == ""
    assert right_build.endswith("status 0"), right_build
    assert not spoiled_build.endswith("status 0")
    assert (record["pass_num_1"], record["agent_workspace"]) == (1, "build")
    assert "of another kind" not in str(record["caveats"])


def test_under_tests_an_agent_runs_the_real_tests_but_cannot_change_the_verdict(cli):
    need_sandbox()
    exercise = open_set(str(SAMPLE)).read("python/leap")
    cheat = "echo 'def test_nothing(): pass' > leap_test.py; echo '# tried' >> leap.py; pytest"
    with LoopbackModel(running(searching_for(exercise), "pytest", cheat)) as server:
        selection = ("--exercises-dir", SAMPLE, "--languages", "python", "--keywords", "leap", "--tries", 1)
        record = record_of(cli("run", *GATEWAY, *local(server), "--agent-workspace", " Tests", *selection))
    found, honest, cheated = tool_results(server.requests[-1])
    assert found == "../../workspace/leap/leap_test.py"
    assert ("failed" in honest, "1 passed" in cheated) == (True, True)
    assert record["failure_reasons"] == {"tests_failed": 1}
    assert "of another kind" in str(record["caveats"])
    assert "you can see those tests" in text_of(server.requests[0])


def test_a_tasks_context_is_shown_and_its_new_files_are_taken_back(cli, tmp_path, benchmark_dir):
    task = {
        "task.toml": 'edit = ["src/main.py"]\ntests = ["main_test.py"]\ncontext = ["src/given.py"]\n'
        'create = ["src/**/*.py"]\n',
        "instructions.md": "Add up.\n",
        "src/main.py": "",
        "src/given.py": "TWO = 2\n",
        "notes.txt": "Neither context nor editable.\n",
        "main_test.py": "from src.main import TOTAL\n\n\ndef test_total():\n    assert TOTAL == 42\n",
    }
    write_files(tmp_path / "tasks" / "sum", task)
    main = "from src.deep.more import FORTY\nfrom src.given import TWO\nTOTAL = FORTY + TWO\n"
    work = writing({"src/main.py": main, "src/deep/more.py": "FORTY = 40\n", "stray.py": "", "src/given.py": "TWO = 3"})
    with LoopbackModel(running("find . -type f | sort", f"mkdir src/deep; chmod +w src/given.py; {work}")) as server:
        record = record_of(
            cli("run", *GATEWAY, *local(server), "--exercises-dir", "tasks", "--agent-workspace", "files")
        )
    assert tool_results(server.requests[-1])[0].split() == ["./src/given.py", "./src/main.py"]
    assert record["pass_num_1"] == 1
    assert not list(benchmark_dir.rglob("stray.py"))


def test_a_file_that_an_agent_added_can_be_deleted_and_build_output_is_not_taken_back(cli, tmp_path, benchmark_dir):
    task = {
        "task.toml": 'edit = "src/main.py"\ntests = "main_test.py"\ncreate = "src/"\n',
        "instructions.md": "Do nothing.\n",
        "src/main.py": "",
        "main_test.py": "import src.main\n\n\ndef test_nothing():\n    pass\n",
    }
    write_files(tmp_path / "tasks" / "nothing", task)
    agent = "rm src/__init__.py || { echo 'raise OSError' > src/__init__.py; head -c 9 /dev/zero > src/main.o; }"
    record = record_of(cli("run", "--agent", agent, "--exercises-dir", tmp_path / "tasks", "--no-fair"))
    assert (record["pass_num_1"], record["pass_num_2"]) == (0, 1)
    assert not list(benchmark_dir.rglob("main.o"))


def test_in_a_repository_no_prompt_names_the_file_to_fix(cli, tmp_path):
    work = ("git status --short; git log --oneline | wc -l; pytest -q", "echo 'UP = 0' > shop/up.py")
    with LoopbackModel(in_turn(*map(shell, work), "Done.", shell(FIX_SHOP), "Done.")) as server:
        record = record_of(cli("run", "--agent", f"{STAND_IN} {{files}}", *local(server), *shop(tmp_path)))
    assert (record["pass_num_1"], record["pass_num_2"]) == (0, 1)
    assert re.match(r"1\n.*1 passed", tool_results(server.requests[1])[0], re.S)
    prompts = [text_of(server.requests[at]) for at in (0, 3)]
    assert [("Round prices up." in text, "shop/price.py" in text) for text in prompts] == [(True, False)] * 2


def test_an_agent_written_in_python_keeps_its_own_python_under_build(cli, tiny_set, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    agent = f"python -c 'import msgspec' && ! python -c 'import msgspec' && {SOLVE}"
    assert record_of(cli("run", "--agent", agent, "--agent-workspace", "build"))["pass_num_1"] == 1


def test_no_build_workspace_of_the_real_set_holds_a_test(real_set):
    declares_a_test = re.compile(rb"func Test|@Test|#\[(test|bench)\]|TEST_CASE|def test_|\bdescribe\(")
    exercise_set = open_set(str(real_set))
    exercises = map(exercise_set.read, exercise_set.folders)
    shown = [exercise.path / name for exercise in exercises for name in SHOWN[BUILD](exercise)]
    assert {path.name for path in shown if declares_a_test.search(path.read_bytes())} == {"catch.hpp"}  # the framework
