"""The chat solver: each request, the follow-ups on what is wrong with a reply, and the architect that may plan."""

import ast
import difflib
import hashlib
import json
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from posixpath import basename

from polyglot_harness.errors import ExerciseError
from polyglot_harness.exercises.languages import Grammar, language_named, language_of
from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.exercises.python_syntax import despite_other_threads
from polyglot_harness.models.replies import split_reasoning
from polyglot_harness.records import Failure, Files, Message, Model, Reply, ToolCall, Turn, Usage
from polyglot_harness.runs.logbook import Kind, fence_for
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.formats import FORMATS, PLAN, Applied, EditFormat, is_too_long, tools
from polyglot_harness.solving.formats.draft import Mistake, Problem
from polyglot_harness.solving.formats.lines import to_lines
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, named_files, paragraphs

MAX_FOLLOW_UPS = 3
MAX_SINGLE_CALLS = 20
_UNPARSED = Problem(Mistake.BAD_ARGUMENTS, "a tool", ["the server could not parse them."])
_NOT_APPLIED = (
    "The context overflowed, or the reply was cut at the token limit or for repeating itself. None of it is applied."
)
_MAX_ITEMS = 10
_MAX_QUOTED_LINES = 60
_MAX_LINE_LENGTH = 300
_MARGIN = 2
_SOURCE_NAME = "model-written-code"


class ChatSolver:
    def __init__(self, job: Job, model: Model, *, as_editor: bool = False) -> None:
        settings = job.settings
        model_settings = (as_editor and settings.editor) or settings.model
        assert model_settings and settings.editing, "a chat needs a model"
        self._job, self._lints = job, settings.editing.lint
        self._format = FORMATS[(as_editor and settings.editing.editor_edit_format) or settings.editing.edit_format]
        self.conversation = Conversation(job, model, model_settings, self._format)
        self._words = self.conversation.words

    def solve(self, message: str, files: Files) -> Turn:
        edited, failure = self._edit(message, files)
        return Turn({**dict.fromkeys(files), **edited}, failure)  # None for each that is gone

    def _edit(self, message: str, files: Files) -> tuple[Files, Failure | None]:
        original = files
        for follow_ups_left in range(MAX_FOLLOW_UPS, -1, -1):
            outcome, is_cut = self._get_edits(message, files, original)
            edited, files = outcome.files != files, outcome.files
            if is_cut:
                return files, Failure.CONTEXT_EXHAUSTED
            if outcome.problems:
                message = about_problems(outcome.problems, files, edited, self._words(files))
                continue
            complaints = self._lint(original, files) if edited and follow_ups_left and self._lints else []
            if not complaints:
                return files, None
            self._job.log.count(Usage(num_user_asks=1))
            message = about_complaints(complaints, files, self._words(files))
        self._job.log.add(Kind.NOTE, f"No follow-up is left, so the model is not told this:\n\n{message}")
        return files, Failure.MALFORMED

    def _get_edits(self, message: str, files: Files, original: Files) -> tuple[Applied, bool]:
        """The edits that answer one message, and whether the last reply was cut off.

        That is one reply, except from a model that makes one tool call at a time and waits for its result.
        """
        for step in range(MAX_SINGLE_CALLS):
            reply = self.conversation.ask(message, files)
            calls = reply.tool_calls
            if reply.exhausted or (step and not (calls or reply.malformed or tools.has_call_in_text(reply.text))):
                return Applied(files), reply.exhausted  # its closing words may well quote the code
            outcome = self._apply(reply, files)
            rewrote_all = all(outcome.files.get(name) != original.get(name) for name in named_files(self._job.exercise))
            is_last = len(calls) != 1 or (calls[0].name == tools.WRITE_FILE and rewrote_all)
            if is_last or outcome.problems or outcome.files == files:
                break
            files, message = outcome.files, self._words(outcome.files)("more_calls")
        return outcome, False

    def _apply(self, reply: Reply, files: Files) -> Applied:
        log, exercise = self._job.log, self._job.exercise
        known = (*exercise.read_only, *named_files(exercise))
        outcome = self._format.apply(reply.text, files, self._may_write, known, reply.tool_calls, exercise.deletable)
        if reply.malformed and outcome.files == files and not outcome.problems:
            outcome = replace(outcome, problems=(_UNPARSED,))
        self.conversation.give_results(outcome.calls_applied, self._words(files))
        written = "\n".join(outcome.files.values()) if self._format.uses_tools else reply.text
        log.count(Usage(lazy_comments=len(lazy_comments(written, files.values()))))
        if mistakes := Counter({problem.mistake.value: 1 for problem in outcome.problems}):
            log.count(Usage(num_malformed_responses=1, num_error_outputs=1))
            log.details["malformed"] = dict(mistakes + Counter(log.details.get("malformed")))
        return outcome

    def _lint(self, original: Files, files: Files) -> "list[Complaint]":
        # Only the exercise's own language, since a suffix such as .h belongs to several.
        own = language_named(self._job.exercise.language).suffixes
        changed = {name: text for name, text in files.items() if original.get(name) != text and name.endswith(own)}
        # A repository's code may be beyond the checker, where an exercise's stub may be broken on purpose.
        return lint(changed, self._job.exercise.stub() if self._job.exercise.repository else None)

    def _may_write(self, name: str) -> bool:
        exercise = self._job.exercise
        if exercise.repository:  # an agent may write any source, but a chat would overwrite one that it has not seen
            return name in named_files(exercise)
        # A test file whose directory the model left out would pass for a new class. A task's patterns bar tests.
        is_a_test = name not in exercise.editable and basename(name) in map(basename, exercise.tests)
        return exercise.may_write(name) and not (is_a_test and not exercise.creatable)


class ArchitectSolver:
    """One model says what to change, and a second makes the edits."""

    def __init__(self, job: Job, architect: Model, editor: Model) -> None:
        assert job.settings.model, "an architect needs a model"
        self._log, self._editor = job.log, ChatSolver(job, editor, as_editor=True)
        self._architect = Conversation(job, architect, job.settings.model, PLAN)

    def solve(self, message: str, files: Files) -> Turn:
        plan = self._architect.ask(message, files)
        if plan.exhausted or not plan.text.strip():
            return Turn(files, Failure.CONTEXT_EXHAUSTED if plan.exhausted else None)
        self._log.add(Kind.NOTE, "The editor takes over, in a fresh conversation.")
        self._editor.conversation.turns.clear()
        return self._editor.solve(self._architect.words(files)("editor_message", plan=plan.text.strip()), files)


class Conversation:
    def __init__(self, job: Job, model: Model, settings: ModelSettings, edit_format: EditFormat) -> None:
        self._job, self._model, self._settings, self._format = job, model, settings, edit_format
        self._habits = [name for name, on in (("lazy", settings.lazy), ("overeager", settings.overeager)) if on]
        self.turns: list[Message] = []
        self._logged_files: Files | None = None

    def words(self, files: Files) -> Wording:
        return Wording(self._job.settings.prompts, self._job.exercise, files)

    def ask(self, message: str, files: Files) -> Reply:
        """The reply without its reasoning. Its calls must get their results before the next ask."""
        words = self.words(files)
        request = self._request(message, files, words)
        offered = {"tools": tools.definitions(words)} if self._format.uses_tools else {}
        self._log_request(request, offered, message, files)
        reply = self._model(request, **offered)
        answer = self._log_reply(request, reply)
        calls = reply.tool_calls if offered else ()
        if reply.exhausted or is_too_long(answer, calls, files):
            remembered = Message("assistant", words("cut_reply"))
        elif answer.strip() or calls:
            remembered = Message("assistant", answer if answer.strip() else "", calls)
        else:
            remembered = Message("assistant", words("empty_reply"))  # providers refuse an empty turn
        self.turns += [Message("user", message), remembered]
        return Reply(answer, exhausted=reply.exhausted, tool_calls=calls, malformed=reply.malformed)

    def give_results(self, calls_applied: Sequence[bool], words: Wording) -> None:
        """Answer the tool calls of the last reply, if it is remembered with any."""
        if not (calls := self.turns[-1].tool_calls):
            return
        for call, applied in zip(calls, calls_applied, strict=True):
            result = words("call_applied" if applied else "call_refused")
            self.turns.append(Message("tool", result, tool_call_id=call.id))
            self._job.log.add(Kind.TOOL_RESULT, result)
        self.turns.append(Message("assistant", words("calls_made")))

    def _log_reply(self, request: list[Message], reply: Reply) -> str:
        """Return its answer."""
        log = self._job.log
        text = reply.text.encode(errors="replace").decode()  # half of a surrogate pair could not be sent back
        inline_reasoning, answer = split_reasoning(text, self._settings.reasoning_tag)
        sent = [{"role": each.role, "content": each.content + _arguments(each.tool_calls)} for each in request]
        log.count(Usage(chat_hashes=((_sha1(json.dumps(sent)), _sha1(text + _arguments(reply.tool_calls))),)))
        if reasoning := paragraphs(reply.reasoning, inline_reasoning):
            log.add(Kind.REASONING, reasoning)
        if answer.strip() or not reply.tool_calls:
            log.add(Kind.REPLY, answer)
        for call in reply.tool_calls:
            log.add(Kind.TOOL_CALL, tools.describe(call))
        if reply.exhausted:
            log.count(Usage(num_exhausted_context_windows=1, num_error_outputs=1))
            log.add(Kind.NOTE, _NOT_APPLIED)
        return answer

    def _request(self, message: str, files: Files, words: Wording) -> list[Message]:
        """Files go only with the newest message, so that the model never sees a stale copy of them."""
        reminder = paragraphs(words(self._format.reminder), *map(words, self._habits))
        if self._settings.reminder == "sys" and self._settings.use_system_prompt:
            newest = [Message("user", paragraphs(words.show(files), message)), Message("system", reminder)]
        else:
            newest = [Message("user", paragraphs(words.show(files), message, reminder))]
        return _alternating([*self._opening(words), *self.turns, *newest])

    def _opening(self, words: Wording) -> list[Message]:
        settings, chosen, exercise = self._settings, self._format, self._job.exercise
        scope = "repository_files" if exercise.repository else language_named(exercise.language).new_file_template
        deleting = "tools_deletable_files" if chosen.uses_tools else "deletable_files"
        paths = ", ".join(exercise.deletable)
        names = filter(None, [chosen.role, chosen.rules, scope, paths and deleting, *self._habits])
        system = paragraphs(settings.system_prompt_prefix, *(words(name, paths=paths) for name in names))
        example = []
        if chosen.example and (reply := words(chosen.example)):
            request = words("example_request")
            if settings.examples_as_sys_msg:
                system = paragraphs(system, words("example_in_system", request=request, reply=reply))
            else:
                example = [Message("user", request), Message("assistant", reply), Message("user", words("example_end"))]
        return [Message("system" if settings.use_system_prompt else "user", system), *example]

    def _log_request(self, request: list[Message], offered: Mapping[str, object], message: str, files: Files) -> None:
        """The first request in full; of later ones, the message and the files that have changed."""
        if self._logged_files is None:
            newest = max(index for index, each in enumerate(request) if each.role == "user")
            if opening := paragraphs(_transcript(request[:newest]), json.dumps(offered, indent=2) if offered else None):
                self._job.log.add(Kind.SYSTEM, opening)
            self._job.log.add(Kind.MESSAGE, _transcript(request[newest:]))
        else:
            changed = {name: text for name, text in files.items() if self._logged_files.get(name) != text}
            self._job.log.add(Kind.MESSAGE, paragraphs(self.words(files).show(changed) if changed else None, message))
        self._logged_files = files


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse an empty turn, or two in a row from one side."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool":
            merged[-1] = Message(message.role, paragraphs(merged[-1].content, message.content))
        elif message.content or message.tool_calls or message.tool_call_id:
            merged.append(message)
    return merged


def _transcript(messages: Sequence[Message]) -> str:
    return paragraphs(*(f"[{each.role}]\n" * bool(index) + each.content for index, each in enumerate(messages)))


def _arguments(calls: Sequence[ToolCall]) -> str:
    """Without the ids, which a server makes up anew each time."""
    return "".join(call.name + call.arguments for call in calls)


def _sha1(text: str) -> str:
    return hashlib.sha1(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Complaint:
    template: str  # the name of the one that words it
    path: str
    first: int  # this line and the last are counted from 1
    last: int
    detail: str = ""


def about_problems(problems: Sequence[Problem], files: Files, some_applied: bool, words: Wording) -> str:
    distinct = {(each.mistake, each.path, tuple(each.edit)): each for each in problems}
    texts = [_about(problem, files, words) for problem in list(distinct.values())[:_MAX_ITEMS]]
    return words("edits_partly_failed" if some_applied else "edits_failed", problems=paragraphs(*texts))


def about_complaints(complaints: Sequence[Complaint], files: Files, words: Wording) -> str:
    texts = [
        words(each.template, path=each.path, line=str(each.first), detail=each.detail, excerpt=_excerpt(each, files))
        for each in complaints[:_MAX_ITEMS]
    ]
    return words("lint_errors", complaints=paragraphs(*texts))


def _about(problem: Problem, files: Files, words: Wording) -> str:
    edit, path = _quote(problem.edit), problem.path[:_MAX_LINE_LENGTH]
    fence = {"fence": fence_for([edit])} if edit else {}
    text = words(problem.mistake, path=path, edit=edit, **fence)
    nearest = _nearest(problem.sought, to_lines(files.get(path, ""))) if problem.mistake is Mistake.NO_MATCH else []
    return paragraphs(text, words("nearest_lines", path=path, lines=_quote(nearest)) if nearest else None)


def _nearest(sought: Sequence[str], lines: list[str]) -> list[str]:
    """The part of the file that most of the sought lines agree on."""
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        if key := line.strip()[:_MAX_LINE_LENGTH]:
            places.setdefault(key, []).append(index)
    keys = [line.strip()[:_MAX_LINE_LENGTH] for line in sought[:_MAX_QUOTED_LINES]]
    if longest := max(keys, key=len, default=""):
        # difflib is slow, so it is asked about one line, and only about a file of a sane size.
        keys[keys.index(longest)] = next(iter(difflib.get_close_matches(longest, list(places)[:2000], n=1)), longest)
    votes: Counter[int] = Counter()
    for offset, key in enumerate(keys):
        votes.update({index - offset: len(key) for index in places.get(key, [])[:_MAX_ITEMS]})
    if not votes:
        return []
    start = votes.most_common(1)[0][0]
    return lines[max(start - _MARGIN, 0) : start + len(keys) + _MARGIN]


def _excerpt(complaint: Complaint, files: Files) -> str:
    first, marked = max(complaint.first - _MARGIN, 1), range(complaint.first, complaint.last + 1)
    numbered = enumerate(to_lines(files[complaint.path])[first - 1 : complaint.last + _MARGIN], start=first)
    return _quote([f"{'>' if number in marked else ' '}{number:4} | {line}" for number, line in numbered])


def _quote(lines: Sequence[str]) -> str:
    if len(lines) > _MAX_QUOTED_LINES:
        half = _MAX_QUOTED_LINES // 2
        lines = [*lines[:half], "[...]", *lines[-half:]]
    return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines)


def lint(files: Files, stub: Files | None = None) -> list[Complaint]:
    """Only what the stub did not already have. Where the checker rejects its syntax, it cannot judge that file."""
    complaints: list[Complaint] = []
    for path, text in files.items():
        found = _lint(path, text)
        old = _lint(path, stub[path]) if found and stub and path in stub else []
        if all(each.template == "lint_undefined_name" for each in old):
            complaints += [each for each in found if each.detail not in {name.detail for name in old}]
    return complaints


def _lint(path: str, text: str) -> list[Complaint]:
    checker = language.lint if (language := language_of(path)) else None
    if isinstance(checker, Grammar):
        return _lint_with_grammar(path, text, checker)
    return _lint_with_pyflakes(path, text) if checker == "pyflakes" else []


def _lint_with_pyflakes(path: str, text: str) -> list[Complaint]:
    from pyflakes import checker, messages

    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        # Only the compiler finds some errors, such as a `return` outside a function.
        compile(text.encode(), _SOURCE_NAME, "exec", dont_inherit=True)
        found = despite_other_threads(
            lambda: checker.Checker(ast.parse(text.encode(), _SOURCE_NAME), path, withDoctest=False).messages
        )
    except SyntaxError as error:
        return [Complaint("lint_syntax_error", path, error.lineno or 1, error.lineno or 1, error.msg)]
    except (ValueError, RecursionError, MemoryError):
        return []  # a null byte, or nesting too deep to check: the tests will tell
    by_name: dict[str, Complaint] = {}
    for message in sorted(found, key=lambda message: message.lineno):
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal):
            name = str(message.message_args[0])
            by_name.setdefault(name, Complaint("lint_undefined_name", path, message.lineno, message.lineno, name))
    return list(by_name.values())


def _lint_with_grammar(path: str, text: str, grammar: Grammar) -> list[Complaint]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("syntax_check.py")), json.dumps(asdict(grammar))]
    # In its own session, Ctrl-C does not make it look broken.
    done = subprocess.run(command, input=text.encode(), capture_output=True, start_new_session=True, check=False)
    if done.returncode < 0:
        return []  # killed at one of its limits: the compiler will tell
    if done.returncode:
        raise ExerciseError(f"The syntax check failed: {done.stderr.decode().strip().splitlines()[-1]}")
    return [
        Complaint("lint_missing_token" if token else "lint_unparsed", path, first, last, token)
        for first, last, token in json.loads(done.stdout)
    ]
