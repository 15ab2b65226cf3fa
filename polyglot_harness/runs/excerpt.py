"""Find the lines of a test run's output that say what went wrong."""

import re

_LONGEST_LINE = 300
# Runners open with banners and close with counts, so the most telling kind of line is looked for first.
_KINDS = (
    r"^E {2,}\S",  # pytest marks the cause itself
    r"\berror( TS\d+|\[E\d+\])?: (?!(test|could not compile|aborting))|undefined reference|^\S+:\d+:\d+: [^wn]",
    r"^\s*(?:[\w.$]+\.)?\w*(Error|Exception)\b(: |$)|panicked at|^panic: |Cannot find module|not found\b",
    r"^\s*(not ok\b|--- FAIL|FAILED\b|● )|\bFAILED\b",
)


def failing_lines(output: str, most: int = 3) -> str:
    """The first telling line and those after it, as one line. Where none stands out, the last lines."""
    lines = [line[:_LONGEST_LINE] for line in output.splitlines() if re.search(r"\w", line)]
    found = (number for kind in _KINDS for number, line in enumerate(lines) if re.search(kind, line))
    start = next(found, max(len(lines) - most, 0))
    chosen = lines[start : start + most]
    if chosen and re.match(_KINDS[0], chosen[0]):
        chosen = [line[1:] for line in chosen if line.startswith("E ")]
    return " | ".join(" ".join(line.split()) for line in chosen)
