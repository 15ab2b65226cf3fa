"""Import litellm, which takes seconds."""

import functools
import gc
import importlib
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def _without_collections() -> Iterator[None]:
    """The import leaves many objects and little garbage, and searching them would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@functools.cache
@_without_collections()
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
    litellm.sync_transport = importlib.import_module("polyglot_harness.models.wire").Transport()
    litellm.client_session = importlib.import_module("httpx").Client(
        transport=litellm.sync_transport, follow_redirects=True
    )
    # The first calls would import this on many threads at once.
    importlib.import_module("openai.resources.chat")
    return litellm
