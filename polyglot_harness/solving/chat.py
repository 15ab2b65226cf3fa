"""The chat solver: each request, the follow-ups on what is wrong with a reply, and the architect that may plan."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from posixpath import basename

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.models.replies import split_reasoning
from polyglot_harness.records import Failure, Files, Message, Model, Reply, ToolCall, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.feedback import Complaint, about_complaints, about_problems, lint
from polyglot_harness.solving.formats import FORMATS, PLAN, EditFormat, is_too_long, tools
from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, named_files, paragraphs

MAX_FOLLOW_UPS = 3
MAX_SINGLE_CALLS = 20
_NOT_APPLIED = (
    "The context overflowed, or the reply was cut at the token limit or for repeating itself. None of it is applied."
)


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
            draft, is_cut = self._get_edits(message, files, original)
            edited, files = draft.files != files, draft.files
            if is_cut:
                return files, Failure.CONTEXT_EXHAUSTED
            if draft.problems:
                message = about_problems(draft.problems, files, edited, self._words(files))
                continue
            complaints = self._lint(original, files) if edited and follow_ups_left and self._lints else []
            if not complaints:
                return files, None
            self._job.log.count(Usage(num_user_asks=1))
            message = about_complaints(complaints, files, self._words(files))
        self._job.log.add(Kind.NOTE, f"No follow-up is left, so the model is not told this:\n\n{message}")
        return files, Failure.MALFORMED

    def _get_edits(self, message: str, files: Files, original: Files) -> tuple[Draft, bool]:
        """The edits that answer one message, and whether the last reply was cut off.

        That is one reply, except from a model that makes one tool call at a time and waits for its result.
        """
        exercise = self._job.exercise
        named = named_files(exercise)
        for step in range(MAX_SINGLE_CALLS):
            draft = Draft(files, self._may_write, (*exercise.read_only, *named), exercise.deletable)
            reply = self.conversation.ask(message, files)
            calls = reply.tool_calls
            if reply.exhausted or (step and not (calls or reply.malformed or tools.has_call_in_text(reply.text))):
                break  # its closing words may well quote the code
            self._apply(reply, draft)
            rewrote_all = all(draft.files.get(name) != original.get(name) for name in named)
            is_last = len(calls) != 1 or (calls[0].name == tools.WRITE_FILE and rewrote_all)
            if is_last or draft.problems or draft.files == files:
                break
            files, message = draft.files, self._words(draft.files)("more_calls")
        return draft, reply.exhausted

    def _apply(self, reply: Reply, draft: Draft) -> None:
        log = self._job.log
        calls_applied = self._format.apply(reply.text, draft, reply.tool_calls)
        if reply.malformed and draft.files == draft.before and not draft.problems:
            draft.refuse(Mistake.BAD_ARGUMENTS, "a tool", ["the server could not parse them."])
        self.conversation.give_results(calls_applied, self._words(draft.before))
        written = "\n".join(draft.files.values()) if self._format.uses_tools else reply.text
        log.count(Usage(lazy_comments=len(lazy_comments(written, draft.before.values()))))
        if mistakes := Counter({problem.mistake.value: 1 for problem in draft.problems}):
            log.count(Usage(num_malformed_responses=1, num_error_outputs=1))
            log.details["malformed"] = dict(mistakes + Counter(log.details.get("malformed")))

    def _lint(self, original: Files, files: Files) -> list[Complaint]:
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
