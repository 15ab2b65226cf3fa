"""The steps of benchmark.py that cost no money: getting ready, and the checks that call no model."""
