"""Read the rows of a leaderboard file."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from polyglot_harness.errors import BadInput
from polyglot_harness.stats import inference
from polyglot_harness.stats.outcomes import Warn
from polyglot_harness.stats.scores import Score, marks_of
from polyglot_harness.stats.words import printable
from polyglot_harness.userfiles import read_text

MAX_LEADERBOARD_CHARACTERS = 1_000_000  # over a thousand rows
_PASS_RATE = re.compile(r"pass_rate_([1-9][0-9]?)")


def read_leaderboard(path: Path, warn: Warn) -> list[Score]:
    text = read_text(path)
    if len(text) > MAX_LEADERBOARD_CHARACTERS:
        raise BadInput(f"{path} is longer than the limit of {MAX_LEADERBOARD_CHARACTERS:,} characters.")
    try:
        # Nodes, rather than values, keep line numbers and keep a model named 3.10 from becoming 3.1.
        rows = [_PublishedRow(path, node) for node in _rows(text)]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise BadInput(printable(f"{path} is not valid YAML: {cause}")) from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a leaderboard.") from None
    if not rows:
        raise BadInput(f"{path} has no leaderboard rows.")
    return [score for row in rows if (score := row.score(warn))]


def _rows(text: str) -> Iterator[yaml.Node]:
    for document in yaml.compose_all(text, Loader=yaml.SafeLoader):
        if isinstance(document, yaml.SequenceNode):
            yield from document.value
        elif document.value:
            yield document


class _PublishedRow:
    """One row of a leaderboard file, of which only plain values matter."""

    def __init__(self, path: Path, node: yaml.Node) -> None:
        self.place = f"{path}, row at line {node.start_mark.line + 1}"
        self.values: dict[str, str] = {}
        if not isinstance(node, yaml.MappingNode):
            raise self._error("a leaderboard is a list of records, such as --stats prints")
        for key, value in node.value:
            name = str(key.value).strip().lower() if isinstance(key, yaml.ScalarNode) else ""
            if name in self.values:
                raise self._error(f"{name} is given twice. Is the dash before the next row missing?")
            if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
                self.values[name] = value.value.strip()

    def score(self, warn: Warn) -> Score | None:
        cases = self._number("test_cases", math.inf)
        if cases == 0:
            warn(f"{self.place} has no exercises, and is left out.")
            return None
        rates = {
            int(match[1]): rate
            for key in self.values
            if (match := _PASS_RATE.fullmatch(key)) and (rate := self._number(key, 100)) is not None
        }
        model = printable(self.values.get("model", ""))
        if not (model and cases and rates):
            missing = "model" if not model else "test_cases" if not cases else "pass_rate_1 or pass_rate_2"
            raise self._error(f"{missing} is missing")
        # Published rows give a cost of 0 for a price that was not known.
        cost = self._number("total_cost", math.inf) if self.values.get("price_known", "").lower() != "false" else None
        # From the rate, since in some published rows pass_num and test_cases do not give it.
        low, high = inference.wilson(rates[max(rates)] / 100, math.ceil(cases))
        return Score(
            label=model,
            model=model,
            edit_format=printable(self.values.get("edit_format", "")),
            cases=math.ceil(cases),
            rates=dict(sorted(rates.items())),
            interval=(100 * low, 100 * high),
            cost=cost / cases if cost else None,
            seconds=self._number("seconds_per_case", math.inf),
            prompts_digest=self.values.get("prompts_digest"),
            marks=marks_of(self.values),
        )

    def _number(self, key: str, most: float) -> float | None:
        if not (written := self.values.get(key)):
            return None
        try:
            number = float(written.removeprefix("$").removesuffix("%"))
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and 0 <= number <= most):
            limits = f"from 0 to {most}" if math.isfinite(most) else "of 0 or more"
            raise self._error(f"{key} is {written[:40]!r}, but must be a plain number {limits}, such as 12.5")
        return number

    def _error(self, cause: str) -> BadInput:
        return BadInput(printable(f"{self.place}: {cause}{'' if cause.endswith('?') else '.'}"))
