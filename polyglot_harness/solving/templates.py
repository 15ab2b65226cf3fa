"""Load the prompts, check them, and fill them in."""

import string
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import LANGUAGES, language_named
from polyglot_harness.records import Files
from polyglot_harness.runs.logbook import fence_for
from polyglot_harness.solving.formats import FORMATS, PLAN
from polyglot_harness.solving.formats.draft import Mistake
from polyglot_harness.solving.formats.lines import to_lines, to_text
from polyglot_harness.solving.formats.tools import DESCRIPTIONS
from polyglot_harness.userfiles import read_text

_EVERYWHERE = ("file_list", "language", "fence")
_FORMATS = (*FORMATS.values(), PLAN)
_FORMAT_TEMPLATES = (name for each in _FORMATS for name in (each.role, each.rules, each.reminder, each.example))
_LINT = ("path", "line", "detail", "excerpt")
# Every template, with the placeholders that it may use besides those above.
PLACEHOLDERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("instructions_addendum", "test_failures", "tests_incomplete", "tests_output_cut"), ()),
    **dict.fromkeys(("read_only_files", "declarations", "current_files"), ("files",)),
    "dependencies_addendum": ("dependencies",),
    "new_files": ("patterns",),
    **dict.fromkeys(("repository_addendum", "repository_failures", "repository_files"), ()),
    **dict.fromkeys(("deletable_files", "tools_deletable_files"), ("paths",)),
    "tests_timed_out": ("seconds",),
    "tests_over_limit": ("limit",),
    "tests_exit_status": ("status",),
    **dict.fromkeys(("agent_can_build", "agent_sees_tests", "agent_in_repository"), ()),
    "agent_retry": ("task", "failures"),
    "agent_not_allowed": ("paths",),
    **dict.fromkeys(filter(None, _FORMAT_TEMPLATES), ()),
    **{row.new_file_template: () for row in LANGUAGES.values() if row.new_file_template},
    **dict.fromkeys(("lazy", "overeager", "example_request", "example_end", "empty_reply", "cut_reply"), ()),
    "example_in_system": ("request", "reply"),
    "editor_message": ("plan",),
    "file_listing": ("path", "content"),
    **dict.fromkeys((*DESCRIPTIONS, "call_applied", "call_refused", "calls_made", "more_calls"), ()),
    "lint_errors": ("complaints",),
    "lint_unparsed": ("path", "line", "excerpt"),
    **dict.fromkeys(("lint_missing_token", "lint_syntax_error", "lint_undefined_name"), _LINT),
    **dict.fromkeys(("edits_failed", "edits_partly_failed"), ("problems",)),
    **dict.fromkeys((mistake.value for mistake in Mistake), ("path", "edit")),
    "nearest_lines": ("path", "lines"),
}


class Wording:
    """The prompts, for one exercise whose files stand as given."""

    def __init__(self, prompts: Mapping[str, str], exercise: Exercise, files: Files) -> None:
        self._prompts = prompts
        self._everywhere = {
            "file_list": ", ".join(named_files(exercise)),
            "language": language_named(exercise.language).title,
            "fence": fence_for(files.values()),
        }

    def __call__(self, name: str, **values: str) -> str:
        return self._prompts[name].strip("\n").format_map(self._everywhere | values)

    def show(self, files: Files, template: str = "current_files") -> str:
        listings = (self("file_listing", path=path, content=to_text(to_lines(text))) for path, text in files.items())
        return self(template, files=paragraphs(*listings))


def named_files(exercise: Exercise) -> tuple[str, ...]:
    """Only a task from a repository names its new files. Any other gives patterns for them."""
    return exercise.editable + (exercise.creatable if exercise.repository else ())


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text for text in texts if text)


def first_message(prompts: Mapping[str, str], exercise: Exercise) -> str:
    """The task. What the solver cannot change is shown here, once, since it never goes stale."""
    words = Wording(prompts, exercise, exercise.stub())
    fixed = {"read_only_files": exercise.context(), "declarations": dict(exercise.declarations)}
    dependencies, patterns = ", ".join(exercise.dependencies), ", ".join(exercise.creatable)
    addendum = "dependencies_addendum" if exercise.dependencies else "instructions_addendum"
    return paragraphs(
        exercise.instructions(),
        *(Wording(prompts, exercise, files).show(files, template) for template, files in fixed.items() if files),
        words("repository_addendum" if exercise.repository else addendum, dependencies=dependencies),
        words("new_files", patterns=patterns) if patterns and not exercise.repository else None,
    )


def retry_message(prompts: Mapping[str, str], exercise: Exercise, test_output: str) -> str:
    template = "repository_failures" if exercise.repository else "test_failures"
    return paragraphs(test_output.rstrip(), Wording(prompts, exercise, exercise.stub())(template))


def load_prompts(defaults: Path, overrides: Path | None) -> dict[str, str]:
    prompts = read_prompts(defaults)
    if missing := [name for name in PLACEHOLDERS if name not in prompts]:
        raise BadInput(f"{defaults} lacks the template {missing[0]}. To change only some templates, use --prompts.")
    return prompts | read_prompts(overrides) if overrides else prompts


def read_prompts(path: Path) -> dict[str, str]:
    source = read_text(path)
    namespace: dict[str, object] = {"__file__": str(path), "__name__": "prompts"}
    try:
        exec(compile(source, str(path), "exec"), namespace)
    except SyntaxError as error:
        raise BadInput(f"{path}, line {error.lineno or 1}, is not valid Python: {error.msg}.") from None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise BadInput(f"{path}, line {lines[-1] if lines else 1}, fails with {error!r}.") from None
    prompts = {}
    for name, value in namespace.items():
        is_helper = name.startswith("_") or callable(value) or isinstance(value, ModuleType)
        if name in PLACEHOLDERS or not is_helper:
            prompts[name] = _checked(name, value, path)
    if not prompts:
        raise BadInput(f'{path} defines no template. Write one as: test_failures = "..."')
    return prompts


def _checked(name: str, template: object, path: Path) -> str:
    if name not in PLACEHOLDERS:
        hint = did_you_mean(name.lower(), PLACEHOLDERS) or " Start the name of a helper with an underscore."
        raise BadInput(f"{path} defines {name}, which is not a template.{hint}")
    if not isinstance(template, str):
        raise BadInput(f"{path}: {name} must be a string, not {type(template).__name__}.")
    allowed = [f"{{{placeholder}}}" for placeholder in (*_EVERYWHERE, *PLACEHOLDERS[name])]
    how_to_escape = " Write a literal brace as {{ or }}."
    try:
        fields = [parts[1:] for parts in string.Formatter().parse(template) if parts[1] is not None]
    except ValueError:
        raise BadInput(f"{path}: {name} has an unpaired brace.{how_to_escape}") from None
    for field, spec, conversion in fields:
        used = "".join(["{", field or "", f"!{conversion}" if conversion else "", f":{spec}" if spec else "", "}"])
        if used not in allowed:
            hint = did_you_mean(used.lower(), allowed) or how_to_escape
            shown = " ".join(used.split())[:60]
            raise BadInput(f"{path}: {name} uses {shown}, but its placeholders are {', '.join(allowed)}.{hint}")
    return template
