"""One model's conversation: what each request holds, and what is kept of each reply."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.records import Files, Message, Model, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.formats import is_too_long
from polyglot_harness.solving.reasoning import split_reasoning
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs


@dataclass(frozen=True)
class Briefing:
    """The names of the templates that tell a model its part."""

    system: tuple[str, ...]
    reminder: str
    example: str | None = None


class Conversation:
    def __init__(self, job: Job, model: Model, settings: ModelSettings, briefing: Briefing) -> None:
        self._job = job
        self._model = model
        self._settings = settings
        self._briefing = briefing
        self._turns: list[Message] = []
        self._logged_files: Files | None = None

    def forget(self) -> None:
        self._turns = []

    def ask(self, message: str, files: Files) -> str | None:
        """The answer without its reasoning; None if the context overflowed or the reply was cut off."""
        words = Wording(self._job.settings.prompts, self._job.exercise, files)
        request = self._request(message, files, words)
        self._log_request(request, message, files, words)
        reply = self._model(request)
        text = reply.text.encode(errors="replace").decode()  # half of a surrogate pair could not be sent back
        inline_reasoning, answer = split_reasoning(text, self._settings.reasoning_tag)

        log = self._job.log
        sent = json.dumps([{"role": each.role, "content": each.content} for each in request])
        log.count(Usage(chat_hashes=((_sha1(sent), _sha1(text)),)))
        if reasoning := paragraphs(reply.reasoning, inline_reasoning):
            log.add(Kind.REASONING, reasoning)
        log.add(Kind.REPLY, answer)
        if reply.exhausted:
            log.count(Usage(num_exhausted_context_windows=1, num_error_outputs=1))
            log.add(
                Kind.NOTE, "The context overflowed, or the reply was cut at the token limit. None of it is applied."
            )

        if reply.exhausted or is_too_long(answer):
            remembered = words("cut_reply")
        else:
            remembered = answer if answer.strip() else words("empty_reply")  # providers refuse an empty turn
        self._turns += [Message("user", message), Message("assistant", remembered)]
        return None if reply.exhausted else answer

    def _request(self, message: str, files: Files, words: Wording) -> list[Message]:
        """Files go only with the newest message, so that the model never sees a stale copy of them."""
        reminder = paragraphs(words(self._briefing.reminder), *map(words, self._habits()))
        if self._settings.reminder == "sys" and self._settings.use_system_prompt:
            newest = [Message("user", paragraphs(words.show(files), message)), Message("system", reminder)]
        else:
            newest = [Message("user", paragraphs(words.show(files), message, reminder))]
        return _alternating([*self._opening(words), *self._turns, *newest])

    def _opening(self, words: Wording) -> list[Message]:
        settings, briefing = self._settings, self._briefing
        extras = filter(None, [language_named(self._job.exercise.language).new_file_template])
        system = paragraphs(settings.system_prompt_prefix, *map(words, [*briefing.system, *extras, *self._habits()]))
        example = []
        if briefing.example and (reply := words(briefing.example)):
            request = words("example_request")
            if settings.examples_as_sys_msg:
                system = paragraphs(system, words("example_in_system", request=request, reply=reply))
            else:
                example = [Message("user", request), Message("assistant", reply), Message("user", words("example_end"))]
        return [Message("system" if settings.use_system_prompt else "user", system), *example]

    def _habits(self) -> list[str]:
        return [name for name, on in (("lazy", self._settings.lazy), ("overeager", self._settings.overeager)) if on]

    def _log_request(self, request: list[Message], message: str, files: Files, words: Wording) -> None:
        """The first request in full; of later ones, the message and the files that have changed."""
        if self._logged_files is None:
            newest = max(index for index, each in enumerate(request) if each.role == "user")
            if newest:
                self._job.log.add(Kind.SYSTEM, _transcript(request[:newest]))
            self._job.log.add(Kind.MESSAGE, _transcript(request[newest:]))
        else:
            changed = {name: text for name, text in files.items() if self._logged_files.get(name) != text}
            self._job.log.add(Kind.MESSAGE, paragraphs(words.show(changed) if changed else None, message))
        self._logged_files = files


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse an empty turn, or two in a row from one side."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role:
            merged[-1] = Message(message.role, paragraphs(merged[-1].content, message.content))
        elif message.content:
            merged.append(message)
    return merged


def _transcript(messages: Sequence[Message]) -> str:
    return paragraphs(messages[0].content, *(f"[{each.role}]\n{each.content}" for each in messages[1:]))


def _sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
