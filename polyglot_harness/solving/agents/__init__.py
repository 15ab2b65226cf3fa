"""Programs as solvers."""
