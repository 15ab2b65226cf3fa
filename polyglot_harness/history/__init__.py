"""Make a set of tasks from a repository's history: --from-git."""
