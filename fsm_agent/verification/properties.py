"""The named properties. A violation is of exactly one of them."""

from typing import Literal

Property = Literal[
    "termination",
    "stop_reason",
    "budgets",
    "tool_results",
    "forbidden_calls",
    "ladder",
    "finality",
    "queued_input",
    "policy",
    "phase",
    "deadlock",
    "unreachable",
    "undeclared_event",
    "illegal_event",
    "host_protocol",
]


class Broken(Exception):
    """A property does not hold at this step."""

    def __init__(self, property: Property, message: str) -> None:
        super().__init__(f"{property}: {message}")
        self.property: Property = property
        self.message = message
