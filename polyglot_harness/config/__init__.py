"""The flags, and their one conversion into Settings."""
