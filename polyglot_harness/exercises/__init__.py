"""Read, find and choose exercises."""
