"""A program that drives aider's Python interface. It runs in aider's environment, so it imports nothing of ours.

`driver.py describe` reads a job as JSON, and prints what aider would choose for its model.
`driver.py PROMPT_FILE` makes one try. Its job is beside it, and there it keeps the conversation for the next try.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import threading
from collections import Counter
from importlib import import_module, resources
from pathlib import Path
from typing import Any

_NEVER_SUMMARISE = 10**9  # tokens of history
_FATAL = re.compile(r"Authentication|PermissionDenied|NotFoundError|Provider\s+NOT|quota|credit", re.IGNORECASE)
_KEPT = ("done_messages", "cur_messages")


def make_model(job: dict[str, Any]) -> Any:
    models = import_module("aider.models")
    models.register_litellm_models([resources.files("aider.resources") / "model-metadata.json"])
    if facts := job.get("facts"):  # which aider would download
        models.model_info_manager.local_model_metadata.update(facts)
        import_module("litellm").model_cost.update(facts)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(job["settings"].encode())
        models.register_models([file.name])
    return models.Model(job["model"]["name"], None, job["editor_model"], job.get("editor_edit_format"))


def describe(job: dict[str, Any]) -> dict[str, Any]:
    model = make_model(job)
    defaults = {"edit_format": model.edit_format, "editor_edit_format": model.editor_edit_format}
    return {
        "defaults": defaults | {"editor_model_name": model.editor_model.name},
        "weak_model": model.weak_model.name,
        "facts": {each.name: each.info for each in (model, model.editor_model, model.weak_model) if each.info},
    }


def make_coder(job: dict[str, Any]) -> Any:
    import_module("aider.models").request_timeout = job["model"]["request_timeout"]  # type: ignore[attr-defined]
    model = make_model(job)
    for each in (model, model.editor_model, model.weak_model):
        each.extra_params = {**(each.extra_params or {}), **job["extra_params"].get(each.name, {})}
        if not job["leaderboard"]:
            each.max_chat_history_tokens = _NEVER_SUMMARISE
    model.set_reasoning_effort(job["model"]["reasoning_effort"])
    model.set_thinking_tokens(job["model"]["thinking_tokens"])
    return import_module("aider.coders").Coder.create(
        model,
        job["edit_format"],
        import_module("aider.io").InputOutput(pretty=False, yes=True, fancy_input=False),
        fnames=job["files"],
        use_git=False,
        stream=False,
        suggest_shell_commands=False,
        auto_lint=job["lint"],
        cache_prompts=job["leaderboard"],
    )


class Watcher:
    """It patches classes, so that an architect's editor and the summaries are watched too."""

    def __init__(self, coder: Any) -> None:
        self.spent: Counter[str] = Counter()  # aider's own totals leave out cut replies, summaries and the editor
        self.counts: Counter[str] = Counter()
        self.replies: list[str] = []
        self.failure: str | None = None
        self.error = ""  # of the last call; aider goes on as if the model had made no edit
        coder_class, model_class = import_module("aider.coders").Coder, type(coder.main_model)
        send, apply, show = model_class.send_completion, coder_class.apply_updates, coder_class.show_exhausted_error
        model_class.send_completion = lambda *args, **kwargs: self._send(send, *args, **kwargs)
        coder_class.apply_updates = lambda coder: self._apply(apply, coder)
        coder_class.show_exhausted_error = lambda coder: self._fail("context_exhausted", show(coder))

    def _send(self, send: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        is_summary = threading.current_thread() is not threading.main_thread()
        try:
            digest, response = send(model, *args, **kwargs)
        except Exception as error:
            self.error = self.error if is_summary else f"{type(error).__name__}: {error}"
            raise
        self.failure, self.error = (self.failure, self.error) if is_summary else (None, "")
        self.spent.update({name: getattr(response.usage, name) for name in ("prompt_tokens", "completion_tokens")})
        with contextlib.suppress(Exception):  # no price is known
            self.spent["cost"] += import_module("litellm").completion_cost(completion_response=response)
        return digest, response

    def _apply(self, apply: Any, coder: Any) -> Any:
        before = coder.num_malformed_responses
        self.replies.append(coder.partial_response_content or "")
        edited = apply(coder)
        if coder.num_malformed_responses > before:
            self.counts["num_malformed_responses"] += 1
            self._fail("malformed")
        return edited

    def _fail(self, failure: str, *_: object) -> None:
        self.counts["num_error_outputs"] += 1
        self.failure, self.error = failure, ""


def make_try(prompt_file: Path) -> None:
    job, kept = Path(__file__).with_name("job.json"), Path(__file__).with_name("conversation.json")
    coder = make_coder(json.loads(job.read_bytes()))
    vars(coder).update(json.loads(kept.read_bytes()) if kept.exists() else {})
    watcher = Watcher(coder)
    try:
        coder.run(with_message=prompt_file.read_bytes().decode(errors="replace"), preproc=False)
        coder.summarize_end()
    finally:
        counts = {**watcher.counts, "num_user_asks": coder.io.num_user_asks}
        report = {**+watcher.spent, "usage": counts, "replies": watcher.replies, "failure": watcher.failure}
        Path(os.environ["POLYGLOT_USAGE_FILE"]).write_text(json.dumps(report))
    kept.write_text(json.dumps({name: getattr(coder, name) for name in _KEPT}))
    if watcher.error:
        print(" ".join(watcher.error.split()))
        sys.exit(126 if _FATAL.search(watcher.error) else 1)  # the first stops the run


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        print("\n" + json.dumps(describe(json.load(sys.stdin))))
    else:
        make_try(Path(sys.argv[1]))
