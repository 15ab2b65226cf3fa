"""A server on loopback through which an agent's calls reach the run's model. Importing this imports aiohttp."""

from polyglot_harness.models.gateway.relay import Relay
from polyglot_harness.models.gateway.server import Gateway

__all__ = ["Gateway", "Relay"]
