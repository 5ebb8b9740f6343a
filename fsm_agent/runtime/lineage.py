"""What a sub-agent inherits from the call that started it."""

from collections.abc import Callable
from contextvars import ContextVar

from attrs import field, frozen

from fsm_agent.conversation.messages import Usage

MAX_DEPTH = 4


@frozen
class Lineage:
    depth: int = 0  # how many agents are above
    allowance: int | None = None  # its share of the parent's tokens, if the parent has a budget
    spend: Callable[[Usage], None] = lambda usage: None
    has_ended: Callable[[], bool] = lambda: False  # the parent, or an agent above that
    secrets: tuple[str, ...] = field(default=(), repr=False)


LINEAGE = ContextVar("fsm_agent_lineage", default=Lineage())  # noqa: B039 (it is frozen)
