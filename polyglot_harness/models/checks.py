"""What can be known about a model before any money is spent."""

from collections.abc import Iterator
from pathlib import Path

from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.models.cost import is_priced
from polyglot_harness.models.route import LOW_DEFAULT_LIMIT, OLLAMA, Route, plan_route
from polyglot_harness.models.settings_file import read_settings
from polyglot_harness.settings import REFERENCE, ModelSettings

_GIVE_PRICES = (
    "Give --input-price and --output-price, in dollars per million tokens (0 if it is free). An architect's editor "
    "takes its prices from input_cost_per_token and output_cost_per_token, under extra_params in a settings file."
)


def check_model(model: ModelSettings, limits: Limits) -> list[str]:
    """Raise BadInput if the model cannot be used as asked, and return warnings. This imports litellm."""
    if model.name == REFERENCE:
        return []
    route = plan_route(model)
    if limits.max_cost is not None and not is_priced(model, route):
        raise BadInput(f"--max-cost needs the price of {model.name}, which is unknown. {_GIVE_PRICES}")
    return [*_file_warnings(model), *_route_warnings(model, route)]


def _file_warnings(model: ModelSettings) -> Iterator[str]:
    if not model.settings_file:
        return
    path = Path(model.settings_file)
    if not path.is_file():
        yield f"{path} is gone. The run keeps the settings that came from it, but not its credentials."
        return
    found = read_settings(path, model.name)
    if found.names and not found.has_entry:
        yield f"{path} has no entry for {model.name}.{did_you_mean(model.name, found.names)}"


def _route_warnings(model: ModelSettings, route: Route) -> Iterator[str]:
    if not is_priced(model, route):
        yield f"The price of {model.name} is unknown. {_GIVE_PRICES}"
    if model.temperature is not None and "temperature" not in route.arguments:
        yield f"{model.name} takes no temperature of 0 with these settings, so none is sent."
    if route.other_effort:
        yield f"{model.name} has no effort of {model.reasoning_effort}, so {route.other_effort} is sent."
    if route.provider in LOW_DEFAULT_LIMIT and not route.arguments.keys() & {"max_tokens", "max_completion_tokens"}:
        yield f"The token limit of {model.name} is unknown, and the provider's default is low. Give --max-tokens."
    if route.provider in OLLAMA and not model.num_ctx:
        yield "Ollama silently drops input beyond its context size, which is small by default. Give --num-ctx."
    if route.provider == "ollama":
        yield "The ollama/ route hides replies that were cut short. Use ollama_chat/ instead."
