"""The hooks and their contexts. A hook object has any of the methods of `Hooks`, sync or async.

An async hook runs on the event loop. A sync one runs on a thread, so that it cannot hold up the
duration budget or a cancel.
"""

from collections.abc import Callable
from typing import Any

from attrs import define, evolve, field

from fsm_agent.conversation.history import as_message
from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers.model import ReasoningDelta, TextDelta
from fsm_agent.result import ParsedCall, Result, Snapshot
from fsm_agent.support.text import encodable
from fsm_agent.tools.results import ToolResult, whole_result

__all__ = [
    "ChunkContext",
    "CompleteContext",
    "Context",
    "ErrorContext",
    "Hooks",
    "ModelCallContext",
    "ResponseContext",
    "ToolCallContext",
    "ToolResultContext",
]


@define
class Context:
    """What every hook gets. `state` is the object that the embedder gave the run."""

    state: Any = field(default=None, init=False)
    _snapshot: Callable[[], Snapshot] = field(init=False, repr=False)
    _stop: Callable[[str], None] = field(init=False, repr=False)

    @property
    def run(self) -> Snapshot:
        """The run as it stands."""
        return self._snapshot()

    def stop(self, reason: str = "") -> None:
        """End the run as `stopped`, once this round of hooks is over."""
        self._stop(encodable(str(reason)))

    def _tidy(self) -> None:
        """Check and normalise what a hook has changed."""


@define
class ModelCallContext(Context):
    """Change either list, for this call only. A tool that is left out cannot run."""

    messages: list[Message]
    tools: list[ToolSchema]

    def _tidy(self) -> None:
        self.messages = [as_message(each) for each in self.messages]
        self.tools = list(self.tools)
        if not all(isinstance(each, ToolSchema) for each in self.tools):
            raise TypeError("context.tools must hold only ToolSchema records")


@define
class ChunkContext(Context):
    chunk: TextDelta | ReasoningDelta


@define
class ResponseContext(Context):
    message: Message


@define
class ToolCallContext(Context):
    """Change `arguments`, `deny` the call or `respond` in its place. A denial is final."""

    call: ParsedCall
    _denial: str | None = field(default=None, init=False)
    _response: ToolResult | None = field(default=None, init=False)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.arguments

    @arguments.setter
    def arguments(self, arguments: dict[str, Any]) -> None:
        self.call = evolve(self.call, arguments=dict(arguments))

    def deny(self, reason: str = "") -> None:
        """Do not run the call. The model is told the reason."""
        self._denial = encodable(str(reason))

    def respond(self, value: object) -> None:
        """Answer the call with this, as if the tool had returned it."""
        self._response = whole_result(value)


@define
class ToolResultContext(Context):
    call: ParsedCall
    result: ToolResult

    def replace(self, value: object) -> None:
        """Put this in place of the result. An error stays one, unless `value` is a `ToolResult`."""
        new = whole_result(value)
        self.result = (
            new if isinstance(value, ToolResult) else evolve(new, is_error=self.result.is_error)
        )

    def _tidy(self) -> None:
        self.result = whole_result(self.result)


@define
class CompleteContext(Context):
    result: Result[Any]


@define
class ErrorContext(Context):
    error: BaseException


class Hooks:
    """The signatures and their contracts. Inheriting from this class is optional.

    Unless its contract says otherwise, a hook that raises or outlasts `hook_timeout` ends the run
    as `error`, and the hooks after it miss that round.
    """

    def before_loop_begin(self, context: Context) -> Any:
        """Once, before the first model call. A resumed run that had begun does not repeat it."""

    def before_model_call(self, context: ModelCallContext) -> Any:
        """Before each request, retries included. A stop here means that none is sent."""

    def on_stream_chunk(self, context: ChunkContext) -> Any:
        """For each piece of text or reasoning, before listeners get it. The stream waits."""

    def after_model_response(self, context: ResponseContext) -> Any:
        """Once a reply is on record. A stop here means that none of its calls runs."""

    def before_tool_execution(self, context: ToolCallContext) -> Any:
        """Just before a valid, allowed and approved call runs.

        Changed arguments are validated, held to the policies and, where the tool needs it, put up
        for approval again. If it raises or times out, the call is denied and the run goes on.
        """

    def after_tool_execution(self, context: ToolResultContext) -> Any:
        """Before the model, a listener or the journal sees a result. If it raises, none does.

        The result is whole. It is cut to the size limit afterwards.
        """

    def after_loop_iteration(self, context: Context) -> Any:
        """When a turn is over: its calls are all answered, or its reply had none."""

    def after_loop_complete(self, context: CompleteContext) -> Any:
        """Exactly once at every ending; a pause is none. The result is final by now.

        If it raises, `on_error` is told and the other hooks are still called.
        """

    def on_error(self, context: ErrorContext) -> Any:
        """When a run ends as `error`, before `after_loop_complete`. A failure is only logged."""
