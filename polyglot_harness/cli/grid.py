"""The combinations of the options that may be repeated."""

import math
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from polyglot_harness.cli.options import Options, flag
from polyglot_harness.errors import BadInput

MAX_RUNS = 1000
_LONGEST_LABEL = 100
_PRICES = ("input_price", "output_price")
# How each option's value reads in the name of a run.
_AXES: dict[str, Any] = {
    "agent": lambda command: command.split()[0].rpartition("/")[2],
    "agent_files": lambda path: Path(path).name,
    "agent_home": lambda path: Path(path).name,
    "model": lambda name: name.rpartition("/")[2],
    "edit_format": str,
    "prompts": lambda path: path.stem,
    "api_base": lambda url: re.split("[/?]", url.partition("//")[2])[0].rpartition("@")[2],
    "temperature": "t{:g}".format,
    "reasoning_effort": str,
    "thinking_tokens": "think{}".format,
    "max_tokens": "max{}".format,
}


def cells(options: Options) -> dict[str, Options]:
    """Each combination, under a label made of the values that set it apart."""
    axes = {name: values for name in _AXES if len(values := options.values(name)) > 1}
    if math.prod(map(len, axes.values())) * (options.repeat or 1) > MAX_RUNS:
        raise BadInput(f"The grid has more than {MAX_RUNS} runs.")
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    labels = ["-".join(_AXES[name](value) for name, value in choice.items()) for choice in choices]
    labels = [re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-")[-_LONGEST_LABEL:] for label in labels]
    if len({label.lower() for label in labels}) < len(labels):
        labels = [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    narrowed: list[dict[str, Any]] = [{name: [value] for name, value in choice.items()} for choice in choices]
    for name in _PRICES:
        for choice, price in zip(narrowed, _prices(options, name, choices), strict=True):
            choice[name] = price
    return {label: replace(options, **choice) for label, choice in zip(labels, narrowed, strict=True)}


def _prices(options: Options, name: str, choices: list[dict[str, Any]]) -> list[float | None]:
    """Each cell's price: the one for all, or the one that was given for its model."""
    prices, models = getattr(options, name), [model.strip() for model in options.model or ()]
    if len(options.values(name)) < 2:
        return [options.value(name)] * len(choices)
    if not len(prices) == len(models) == len(set(models)):
        raise BadInput(f"Give {flag(name)} once, or once for each --model, in the models' order.")
    return [prices[models.index(choice["model"])] for choice in choices]
