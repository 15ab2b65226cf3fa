"""The real aider as a preset. A small program drives it as its own harness does."""
