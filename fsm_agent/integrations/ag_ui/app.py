"""The ASGI application: who may do what, and which run a request starts or joins."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from attrs import field, frozen
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fsm_agent.agent import Agent
from fsm_agent.core import checks
from fsm_agent.errors import BusyError, ConfigError, FsmAgentError, InputError
from fsm_agent.integrations.ag_ui import feeds
from fsm_agent.integrations.ag_ui.orders import CANCEL, Order, order_of, read_input
from fsm_agent.runtime.options import RunOptions
from fsm_agent.stores import Conversation, Store
from fsm_agent.support import threads

MAX_REQUEST_BYTES = 16 << 20

_STREAM_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


@frozen
class Access:
    """What a request may do. `state` and `system` are as for `Agent.run`."""

    conversation: str
    may_approve: bool = field(default=False, kw_only=True, validator=checks.flag)
    state: Any = field(default=None, kw_only=True, repr=False)
    system: str | None = field(default=None, kw_only=True)


Authorize = Callable[[Request, str], Awaitable[Access | None] | Access | None]


class App:
    """An ASGI application that takes AG-UI's POST at any path.

    `authorize` gets the request and the client's thread id, and gives an `Access`, or None.
    """

    def __init__(
        self,
        agent: Agent[Any],
        store: Store,
        *,
        authorize: Authorize,
        max_request_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        if not callable(authorize):
            raise checks.refuse("authorize", "a function of the request and a thread id", authorize)
        if not isinstance(store, Store):
            raise ConfigError("store must be what open_store(...) gives.")
        checks.arguments(checks.count, max_request_bytes=max_request_bytes)
        self._agent, self._store, self._authorize = agent, store, authorize
        self._limit = max_request_bytes
        self._live: dict[str, feeds.Live] = {}  # by conversation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except BusyError:
            response = JSONResponse({"error": "The conversation is busy."}, 409)
        except FsmAgentError as error:
            if type(error) is InputError:  # its subclasses are about the server's own files
                response = JSONResponse({"error": str(error)}, 400)
            else:
                response = JSONResponse({"error": feeds.failure(error).message}, 503)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if request.method != "POST":
            raise HTTPException(405, "Send a POST.", {"allow": "POST"})
        given = await read_input(request, self._limit)
        access = await self._access(request, given.thread_id)
        chat = self._store.conversation(access.conversation)
        order = await order_of(given, chat)
        if True in order.decisions.values() and not access.may_approve:
            raise HTTPException(403, "You may not approve calls.")
        if (live := self._run_for(chat, order, access)) is not None:
            try:
                await live.started()
            except FsmAgentError as error:
                if order == Order():  # it was another request that failed
                    live = None
                elif isinstance(error, InputError):
                    raise type(error)(str(error).removeprefix(f"{chat._place}: ")) from None
                else:
                    raise
        feed = feeds.stored(chat) if live is None else live.feed()
        return StreamingResponse(_encoded(given, feed), 200, _STREAM_HEADERS, "text/event-stream")

    async def _access(self, request: Request, thread: str) -> Access:
        access = await threads.call(self._authorize, request, thread)
        if access is None or access is False:
            raise HTTPException(403, "You may not use this conversation.")
        if not isinstance(access, Access):
            raise ConfigError(
                f"authorize must give an Access or None, not {type(access).__name__}."
            )
        return access

    def _run_for(self, chat: Conversation, order: Order, access: Access) -> feeds.Live | None:
        """The run that answers an order. The same order again joins the one that is under way."""
        live = self._live.get(chat.id)
        if live is None and order != Order():
            options = RunOptions(state=access.state, system=access.system)
            live = feeds.Live(self._agent, chat, order, options, lambda: self._live.pop(chat.id))
            self._live[chat.id] = live
        elif live is not None and order.action == CANCEL:
            live.signal.cancel()
        elif live is not None and order not in (Order(), live.order):
            raise chat._busy()
        return live


async def _encoded(given: ui.RunAgentInput, feed: feeds.Feed) -> AsyncIterator[str]:
    encode, ids = EventEncoder().encode, {"thread_id": given.thread_id, "run_id": given.run_id}
    yield encode(ui.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))
    try:
        async for event in feed:
            if isinstance(event, ui.RunFinishedEvent):
                event = event.model_copy(update=ids)
            yield ": waiting\n\n" if event is None else encode(event)
    except FsmAgentError as error:
        yield encode(feeds.failure(error))
