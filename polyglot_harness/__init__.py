"""Supporting code for benchmark.py."""

import sys

from polyglot_harness.aliases import MovedModules

__version__ = "0.2.0"

sys.meta_path.insert(0, MovedModules())
