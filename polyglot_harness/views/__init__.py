"""The terminal, Markdown, charts and the page. Every score and verdict comes from stats/."""
