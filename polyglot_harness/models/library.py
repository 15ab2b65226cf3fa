"""Import litellm, which takes seconds."""

import functools
import importlib
import os
import warnings
from typing import Any


@functools.cache
def load_litellm() -> Any:
    # Without these it loads any .env that it finds, and downloads tables that could change a run's costs midway.
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_LOG", "ERROR")
    warnings.filterwarnings("ignore", module="pydantic")  # about litellm's own types, in the midst of the progress
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = True  # it prints advice on stdout at every error
    litellm.drop_params = False
    # The first calls would import this on many threads at once.
    importlib.import_module("openai.resources.chat")
    return litellm
