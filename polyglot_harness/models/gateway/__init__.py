"""A server on loopback through which an agent's calls reach the run's model."""
