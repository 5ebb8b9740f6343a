"""The seam for tracers. A scope is entered in the task that does the work, so spans nest."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from fsm_agent import events as news
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.providers.model import ModelError, Reply, Request
from fsm_agent.runtime.entries import Opening
from fsm_agent.tools import ToolResult

_NO_SCOPE = nullcontext(lambda _: None)


class Tracer:
    """This one traces nothing. Each scope gives a function that is told what came of the work."""

    active = False

    def keeping_out(self, secrets: Iterable[str]) -> "Tracer":
        """The tracer for a run that has these keys."""
        return self

    def run(self, opening: Opening) -> AbstractContextManager[Callable[[news.Event], None]]:
        return _NO_SCOPE

    def model_call(
        self, model: str, request: Request
    ) -> AbstractContextManager[Callable[[Reply | ModelError], None]]:
        return _NO_SCOPE

    def tool_call(self, call: ToolCall) -> AbstractContextManager[Callable[[ToolResult], None]]:
        return _NO_SCOPE
