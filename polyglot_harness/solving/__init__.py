"""Whatever changes the files."""
