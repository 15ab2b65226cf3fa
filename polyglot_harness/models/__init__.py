"""One call to a model: its settings, retries, cost and saved reply."""
