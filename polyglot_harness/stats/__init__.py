"""Records, comparisons and stopping rules. Nothing here prints."""
