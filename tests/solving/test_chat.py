"""Prompts, lint and the solvers, with scripted replies."""

from dataclasses import replace

import pytest
from chat_rig import FILES, GOOD, LEAP, PROMPTS, Script, draft_of, make_job

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Failure, Reply
from polyglot_harness.runs.logbook import Kind, read_events
from polyglot_harness.solving.chat import ArchitectSolver, ChatSolver
from polyglot_harness.solving.factory import reference_model
from polyglot_harness.solving.feedback import lint
from polyglot_harness.solving.formats import FORMATS
from polyglot_harness.solving.templates import load_prompts, retry_message
from support import ROOT, SAMPLE


def test_lint_and_malformed_replies_share_three_follow_ups(tmp_path):
    bad = "<<<<<<< SEARCH\ndef leap(years):\n=======\n// ... rest\n>>>>>>> REPLACE"
    job = make_job(tmp_path, "diff")
    model = Script("<think>secret</think><<<<<<< SEARCH\n    pass\n=======\n    return yr\n>>>>>>> REPLACE", *[bad] * 3)
    assert ChatSolver(job, model).solve("task", FILES).failure is Failure.MALFORMED
    usage = job.log.usage
    assert (usage.num_user_asks, usage.num_malformed_responses, usage.lazy_comments) == (1, 3, 3)
    assert job.log.details["malformed"] == {"edit_no_match": 3}
    assert len({request for request, _ in usage.chat_hashes}) == 4
    assert ">   2 |     return yr" in model.requests[1][-1].content
    assert "most similar lines in leap.py are:\n\n```\ndef leap(year):" in model.requests[2][-1].content
    assert "secret" not in str(model.requests)
    kinds = [event.kind for event in read_events(tmp_path)]
    assert kinds.count(Kind.SYSTEM) == kinds.count(Kind.REASONING) == 1


def test_an_exercises_broken_stub_does_not_turn_lint_off(tmp_path):
    (tmp_path / "leap.py").write_text("def leap(???):\n")
    exercise, model = replace(LEAP, path=tmp_path), Script("```python\ndef leap(year:\n```", GOOD)
    ChatSolver(make_job(tmp_path, "whole", exercise), model).solve("task", exercise.stub())
    assert "has a syntax error" in model.requests[1][-1].content


def test_a_cut_reply_is_not_applied(tmp_path):
    job = make_job(tmp_path)
    turn = ChatSolver(job, Script(Reply(GOOD, exhausted=True))).solve("task", FILES)
    assert (turn.files, turn.failure, job.log.usage.num_exhausted_context_windows) == (FILES, "context_exhausted", 1)


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        ({}, "system user assistant user"),
        ({"use_system_prompt": False, "reminder": "sys"}, "user assistant user"),
        ({"examples_as_sys_msg": True, "reminder": "sys"}, "system user system"),
    ],
)
def test_model_settings_shape_the_request(tmp_path, options, roles):
    model = Script("No edit.")
    ChatSolver(make_job(tmp_path, system_prompt_prefix="Hi.", lazy=True, **options), model).solve("task", FILES)
    [request] = model.requests
    assert [message.role for message in request] == roles.split()
    assert request[0].content.startswith("Hi.")
    assert PROMPTS["lazy"].strip() in request[-1].content


def test_the_editor_starts_afresh_and_is_counted(tmp_path):
    job, editor = make_job(tmp_path, "architect"), Script("x.py\n```\n1\n```", GOOD, GOOD)
    solver = ArchitectSolver(job, Script("plan one", "plan two"), editor)
    assert "return 1" in solver.solve("again", solver.solve("task", FILES).files).files["leap.py"]
    assert "plan two" in str(editor.requests[-1])
    assert "plan one" not in str(editor.requests[-1])
    assert (job.log.usage.num_malformed_responses, len(job.log.usage.chat_hashes)) == (1, 5)


def check_references(root, folder, names):
    paths = sorted(root.glob("*/exercises/practice/*"))
    assert paths
    for path in paths:
        exercise = Exercise.read(path.parents[2].name, path)
        for name in names:
            job = make_job(folder, name, exercise)
            solver = ChatSolver(job, reference_model(job, name))
            files = solver.solve("again", solver.solve("task", exercise.stub()).files).files
            expected = exercise.reference()
            assert {k: v.rstrip() for k, v in files.items()} == {k: v.rstrip() for k, v in expected.items()}, path
            # One call that leaves another file as it is may be the first of several, so the model is asked for more.
            changed = [text for file, text in expected.items() if exercise.stub().get(file) != text]
            asked_for_more = FORMATS[name].uses_tools and len(changed) == 1 < len(expected)
            assert len(job.log.usage.chat_hashes) == 2 + asked_for_more, f"{path} drew a follow-up in {name}"


def test_sample_references_need_no_follow_up(tmp_path):
    check_references(SAMPLE, tmp_path, FORMATS)


def test_real_references_need_no_follow_up(real_set, tmp_path):
    check_references(real_set, tmp_path, ["whole", "diff", "diff-fenced", "udiff", "patch", "tools"])


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].example])
def test_the_worked_example_applies(name):
    files = {"parcel.py": PROMPTS["example_request"].split("{fence}\n")[1]}
    draft = draft_of(files)
    FORMATS[name].apply(PROMPTS[FORMATS[name].example].format(fence="```"), draft)
    assert draft.files["parcel.py"] == PROMPTS["whole_example"].split("{fence}\n")[1]


@pytest.mark.parametrize(
    ("path", "valid", "broken"),
    [
        ("a.py", "import re\nre.compile('\\d')", "return 1"),
        ("a.cpp", "int f(S s = {}) { return it->operator*(); }", "int f(S s = {}) { return 1 }"),
        ("a.h", "#define POLICY par,\nint x = f(POLICY a);", "int x = ;"),
        ("a.go", "package a\ntype A struct{}", "package a\nfunc f() {"),
        ("A.java", "class A { boolean b = o instanceof B.C(var x); }", "class A { int x }"),
        ("a.js", "class A { #x = 1 }", "function f( {"),
        ("a.rs", "type A<'a> = Box<dyn 'a + Fn()>;", "fn f() { let = 1; }"),
    ],
)
def test_lint_tells_valid_code_from_broken(path, valid, broken):
    assert not lint({path: valid})
    assert lint({path: broken})


def test_prompts_override_some_templates_however_they_are_saved(tmp_path):
    path = tmp_path / "mine.py"
    path.write_bytes(b'\xef\xbb\xbftest_failures = """\r\nFix {file_list}.\r\n"""\r\n')
    assert retry_message(load_prompts(ROOT / "prompts.py", path), LEAP, "E {x}\n") == "E {x}\n\nFix leap.py."


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("test_failure = ''", "Did you mean test_failures"),
        ("test_failures = '{filelist}'", "Did you mean {file_list}"),
        ("test_failures = '{'", "unpaired brace"),
        ("test_failures = 1", "must be a string"),
        ("\ntest_failures = '", "line 2"),
        ("", "defines no template"),
    ],
)
def test_wrong_prompts_are_refused(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=message):
        load_prompts(ROOT / "prompts.py", tmp_path / "mine.py")
