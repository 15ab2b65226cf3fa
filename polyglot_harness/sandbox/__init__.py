"""Run one command: isolation, deadline, output cap, clean-up."""

from polyglot_harness.sandbox.command import Caps, Command, Completed
from polyglot_harness.sandbox.cpus import available_cpus
from polyglot_harness.sandbox.installation import installation
from polyglot_harness.sandbox.isolation import Sandbox, detect

__all__ = ["Caps", "Command", "Completed", "Sandbox", "available_cpus", "detect", "installation"]
