"""All that knows litellm. It takes seconds to import, so only `load_litellm` does that."""

import functools
import importlib
import math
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
    litellm.disable_streaming_logging = True
    litellm.disable_hf_tokenizer_download = True
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = math.inf  # it takes 100 equal tokens, as in a table, for a server's error
    # This finalizer only resets ids for logs, and setting a context variable during a collection can crash 3.11.
    litellm.CustomStreamWrapper.__del__ = lambda stream: None
    # OpenAI's library takes the client, and litellm's own routes take the transport.
    litellm.sync_transport = transport = importlib.import_module(f"{__package__}.wire").Transport()
    litellm.client_session = importlib.import_module("httpx").Client(transport=transport, follow_redirects=True)
    # The first calls would import this on many threads at once.
    importlib.import_module("openai.resources.chat")
    return litellm
