"""Toolchains that a set or a user declares as data."""
