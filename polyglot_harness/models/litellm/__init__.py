"""All that knows litellm. It takes seconds to import, so only `load_litellm` does that."""
