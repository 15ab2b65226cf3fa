"""A run on disk: its plan, manifest, history and results."""
