"""The real aider as the solver. It calls the provider itself, since a gateway would change what it sends."""

from polyglot_harness.solving.agents.aider.agent import AiderAgent
from polyglot_harness.solving.agents.aider.installation import (
    AIDER,
    aider_inputs,
    find_aider,
    for_leaderboard,
    with_aiders_defaults,
)

__all__ = ["AIDER", "AiderAgent", "aider_inputs", "find_aider", "for_leaderboard", "with_aiders_defaults"]
