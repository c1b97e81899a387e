"""The threshold rules: pure and synchronous, with no Faust, clock or I/O. `Simulator` runs them in memory."""

from processor.rules.policy import Policy
from processor.rules.simulator import Simulator

__all__ = ["Policy", "Simulator"]
