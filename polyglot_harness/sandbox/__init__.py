"""Run one command: isolation, deadline, output cap, clean-up."""

from polyglot_harness.sandbox.command import Caps, Command, Completed
from polyglot_harness.sandbox.installation import installation
from polyglot_harness.sandbox.isolation import Sandbox, detect
from polyglot_harness.sandbox.limits import available_cpus

__all__ = ["Caps", "Command", "Completed", "Sandbox", "available_cpus", "detect", "installation"]
