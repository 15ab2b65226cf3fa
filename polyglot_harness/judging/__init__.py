"""The verdict on a set of files."""
