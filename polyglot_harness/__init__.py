"""Supporting code for benchmark.py."""

__version__ = "0.3.1"
