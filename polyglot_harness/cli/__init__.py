"""The flags, their one conversion into Settings, and the commands that cost nothing."""
