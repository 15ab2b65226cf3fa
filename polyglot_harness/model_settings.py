"""How one model is asked."""

from dataclasses import dataclass, field
from typing import Any, Literal

REFERENCE = "reference"


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Holds no credential. A field with compare=False cannot change a score, so --cont may change it."""

    name: str
    temperature: float | None = 0.0  # None sends none
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    thinking_tokens: int | None = None
    num_ctx: int | None = None
    extra_params: dict[str, Any] = field(default_factory=dict)
    reasoning_tag: str | None = None
    use_system_prompt: bool = True
    system_prompt_prefix: str | None = None
    examples_as_sys_msg: bool = False
    reminder: Literal["user", "sys"] = "user"
    lazy: bool = False
    overeager: bool = False
    cache_control: bool = False
    # What the settings file suggests; Settings holds what is in force.
    edit_format: str | None = field(default=None, compare=False)
    editor_model_name: str | None = field(default=None, compare=False)
    editor_edit_format: str | None = field(default=None, compare=False)
    settings_file: str | None = field(default=None, compare=False)
    api_base: str | None = field(default=None, compare=False)
    request_timeout: float = field(default=600.0, compare=False)
    input_price: float | None = field(default=None, compare=False)  # dollars per million tokens
    output_price: float | None = field(default=None, compare=False)
