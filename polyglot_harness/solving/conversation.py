"""One model's conversation: what each request holds, and what is kept of each reply."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.models.replies import split_reasoning
from polyglot_harness.records import Files, Message, Model, Reply, ToolCall, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.formats import EditFormat, is_too_long, tools
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs

_NOT_APPLIED = (
    "The context overflowed, or the reply was cut at the token limit or for repeating itself. None of it is applied."
)


class Conversation:
    def __init__(self, job: Job, model: Model, settings: ModelSettings, edit_format: EditFormat) -> None:
        self._job, self._model, self._settings, self._format = job, model, settings, edit_format
        self._habits = [name for name, on in (("lazy", settings.lazy), ("overeager", settings.overeager)) if on]
        self._turns: list[Message] = []
        self._logged_files: Files | None = None

    def words(self, files: Files) -> Wording:
        return Wording(self._job.settings.prompts, self._job.exercise, files)

    def forget(self) -> None:
        self._turns = []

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
        self._turns += [Message("user", message), remembered]
        return Reply(answer, exhausted=reply.exhausted, tool_calls=calls, malformed=reply.malformed)

    def give_results(self, calls_applied: Sequence[bool], words: Wording) -> None:
        """Answer the tool calls of the last reply, if it is remembered with any."""
        if not (calls := self._turns[-1].tool_calls):
            return
        for call, applied in zip(calls, calls_applied, strict=True):
            result = words("call_applied" if applied else "call_refused")
            self._turns.append(Message("tool", result, tool_call_id=call.id))
            self._job.log.add(Kind.TOOL_RESULT, result)
        self._turns.append(Message("assistant", words("calls_made")))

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
        return _alternating([*self._opening(words), *self._turns, *newest])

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
