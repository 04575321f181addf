"""Rules for `Agent(policies=[...])`. Any number combine, and the strictest wins."""

from omni_nb.gate.policies import allow_tools, capabilities, retries, timeouts, token_budget, unsafe

__all__ = ["allow_tools", "capabilities", "retries", "timeouts", "token_budget", "unsafe"]
