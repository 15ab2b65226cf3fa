"""A program that drives aider's Python interface. It runs in aider's environment, so it imports nothing of ours.

`driver.py describe` reads a job as JSON, and prints what aider would choose for its model.
`driver.py JOB MESSAGES EVENTS` makes a try for each line added to MESSAGES, and adds what happens to EVENTS.
"""

import contextlib
import io
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib import import_module, resources
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.02
_NEVER_SUMMARISE = 10**9  # tokens of history
Emit = Callable[..., None]


def make_model(job: dict[str, Any]) -> Any:
    models = import_module("aider.models")
    models.register_litellm_models([resources.files("aider.resources") / "model-metadata.json"])
    models.register_models(job["settings_files"])
    return models.Model(job["model"], editor_model=job["editor_model"], editor_edit_format=job["editor_edit_format"])


def describe(job: dict[str, Any]) -> dict[str, str]:
    model = make_model(job)
    return {
        "edit_format": model.edit_format,
        "editor_model_name": model.editor_model.name,
        "editor_edit_format": model.editor_edit_format,
    }


def make_coder(job: dict[str, Any]) -> Any:
    import_module("aider.models").request_timeout = job["request_timeout"]  # type: ignore[attr-defined]
    model = make_model(job)
    for each in (model, model.editor_model):
        if extra := job["extra_params"].get(each.name):
            each.extra_params = {**(each.extra_params or {}), **extra}
        if not job["leaderboard"]:
            each.max_chat_history_tokens = _NEVER_SUMMARISE
    model.set_reasoning_effort(job["reasoning_effort"])
    model.set_thinking_tokens(job["thinking_tokens"])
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


def watch_calls(emit: Emit) -> None:
    """aider's own totals leave out cut replies, summaries and the editor's tokens."""
    model_class = import_module("aider.models").Model
    send = model_class.send_completion

    def send_completion(model: Any, *args: Any, **kwargs: Any) -> Any:
        is_summary = threading.current_thread() is not threading.main_thread()
        started = time.monotonic()
        try:
            digest, response = send(model, *args, **kwargs)
        except Exception as error:
            emit("error", text=f"{type(error).__name__}: {error}", is_summary=is_summary)
            raise
        seconds = time.monotonic() - started
        emit("reply", model=model.name, is_summary=is_summary, seconds=seconds, **_read(model, response))
        return digest, response

    model_class.send_completion = send_completion


def _read(model: Any, response: Any) -> dict[str, Any]:
    usage = getattr(response, "usage", None)
    prompt, completion = getattr(usage, "prompt_tokens", 0) or 0, getattr(usage, "completion_tokens", 0) or 0
    # aider has prices for some models that litellm lacks.
    prices = [model.info.get(key) or 0 for key in ("input_cost_per_token", "output_cost_per_token")]
    cost = prompt * prices[0] + completion * prices[1]
    with contextlib.suppress(Exception):
        cost = import_module("litellm").completion_cost(completion_response=response) or cost
    text = "".join(choice.message.content or "" for choice in response.choices[:1])
    return {"text": text, "prompt_tokens": prompt, "completion_tokens": completion, "cost": cost}


def watch_failures(emit: Emit) -> None:
    """Through the class, so that an architect's editor is watched too."""
    coder_class = import_module("aider.coders").Coder
    apply, show_exhausted = coder_class.apply_updates, coder_class.show_exhausted_error

    def apply_updates(coder: Any) -> Any:
        before = coder.num_malformed_responses
        edited = apply(coder)
        if coder.num_malformed_responses > before:
            emit("malformed")
        return edited

    def show_exhausted_error(coder: Any) -> None:
        emit("exhausted")
        show_exhausted(coder)

    coder_class.apply_updates, coder_class.show_exhausted_error = apply_updates, show_exhausted_error


def follow(path: Path) -> Iterator[str]:
    """Each message as it is added. The harness ends this process."""
    with path.open(encoding="ascii") as file:
        line = ""
        while True:
            line += file.readline()
            if line.endswith("\n"):
                yield json.loads(line)
                line = ""
            else:
                time.sleep(_POLL_SECONDS)


def work(job_file: Path, messages: Path, events: Path) -> None:
    def emit(kind: str, **facts: Any) -> None:
        with events.open("ab", buffering=0) as file:  # in one write, since a summary has a thread of its own
            file.write(json.dumps({"kind": kind, **facts}, ensure_ascii=False).encode(errors="replace") + b"\n")

    watch_calls(emit)
    watch_failures(emit)
    coder = make_coder(json.loads(job_file.read_bytes()))
    emit("started", text=import_module("aider").__version__.partition("+")[0])
    for message in follow(messages):
        asks = coder.io.num_user_asks
        with contextlib.redirect_stdout(io.StringIO()) as output:
            coder.run(with_message=message, preproc=False)
            if coder.summarizer_thread:
                coder.summarizer_thread.join()  # it is paid for, so it must be counted
        emit("finished", text=output.getvalue(), user_asks=coder.io.num_user_asks - asks)


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        print("\n" + json.dumps(describe(json.load(sys.stdin))))
    else:
        work(*map(Path, sys.argv[1:]))
