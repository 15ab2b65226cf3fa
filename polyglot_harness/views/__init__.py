"""The terminal, Markdown, charts and the page. Nothing here computes a figure."""
