"""A worker's cache of the runs that it works on. A missing one is read from its history."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.temporal.history import Reader, run_ids
from fsm_agent.runtime.resources import Resources, connect
from fsm_agent.runtime.session import DISCONNECT_SECONDS
from fsm_agent.runtime.state import RunState

IDLE_SECONDS = 60  # a copy that is unused for this long is dropped, and its tool sources closed
SWEEP_SECONDS = 1

_ENDED = set(WorkflowExecutionStatus) - {
    WorkflowExecutionStatus.RUNNING,
    WorkflowExecutionStatus.CONTINUED_AS_NEW,
}

MakeResources = Callable[[RunState | None], Resources]  # for that run, or else for the agent

_log = logging.getLogger(__name__)


class CachedRun:
    """One run's conversation and its connections to tool sources, shared by its activities."""

    def __init__(self, client: Client, workflow_id: str, make_resources: MakeResources) -> None:
        self.workflow_id, self.resources = workflow_id, make_resources(None)
        self._make_resources = make_resources
        self._phases: list[tuple[str, str | None]] = []  # those of `resources`, with their models
        self.reader = Reader(client, workflow_id)
        self.users = 0
        self.last_used = 0.0
        self._reading = asyncio.Lock()
        self._ready, self._release = asyncio.Event(), asyncio.Event()
        self._connection: asyncio.Task[None] | None = None

    async def catch_up(self, job: int) -> RunState:
        """Read the history up to where this job was scheduled."""

        async def read() -> None:
            async with self._reading:
                await self.reader.read(job)

        # Shielded, so that a cancelled activity cannot leave an event half read for the others.
        task = asyncio.create_task(read())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await asyncio.shield(task)
        return self.reader.run

    async def connect(self, run: RunState) -> None:
        """Load the model and connect the tool sources, once for all activities."""
        book = run.settings.phased
        phases = [(name, each.model) for name, each in book.phases.items()] if book else []
        if self._connection is None:
            self.resources, self._phases = self._make_resources(run), phases
            job = connect(
                run,
                self.resources,
                loaded=lambda: None,
                ready=self._ready.set,
                release=self._release,
            )
            self._connection = asyncio.create_task(job, context=contextvars.Context())
            self._connection.add_done_callback(lambda _: self._ready.set())
        elif phases != self._phases:  # this worker was lost while it opened the run
            raise ConfigError("Another worker has opened this run, with other phases.")
        await self._ready.wait()
        if self._connection.done():
            self._connection.result()

    async def close(self) -> None:
        self._release.set()
        if (task := self._connection) is None:
            return
        if not self._ready.is_set():
            task.cancel()
        await asyncio.wait((task,), timeout=DISCONNECT_SECONDS)
        if not task.cancel() and not task.cancelled() and (error := task.exception()):
            _log.debug("A run's tool sources closed with %s.", type(error).__name__)


class RunCache:
    def __init__(self, client: Client, make_resources: MakeResources) -> None:
        self._client, self._make_resources = client, make_resources
        self._current: dict[str, CachedRun] = {}  # by the newest of Temporal's runs that each knows
        self._all: set[CachedRun] = set()

    @contextlib.asynccontextmanager
    async def use(self, workflow_id: str, run_id: str) -> AsyncIterator[CachedRun]:
        cached = self._current.get(run_id) or await self._find(workflow_id, run_id)
        cached.users += 1
        try:
            yield cached
        except Exception:
            self._forget(cached)  # it may be half read, or not connected
            raise
        finally:
            cached.users -= 1
            cached.last_used = asyncio.get_running_loop().time()

    async def sweep(self) -> None:
        """Close the copies that are no longer needed, for as long as the worker runs."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await asyncio.gather(*map(self._drop_if_unused, list(self._all)))

    async def close(self) -> None:
        await asyncio.gather(*(cached.close() for cached in self._all))

    async def _find(self, workflow_id: str, run_id: str) -> CachedRun:
        """The copy of a run that has since continued as new, or else a new one."""
        chain = await run_ids(self._client, workflow_id, run_id)
        known = max((at for at, each in enumerate(chain) if each in self._current), default=-1)
        if known < 0:
            cached = CachedRun(self._client, workflow_id, self._make_resources)
            self._all.add(cached)
        else:
            cached = self._current.pop(chain[known])
        cached.reader.extend(chain[known + 1 :])
        self._current[run_id] = cached
        return cached

    async def _drop_if_unused(self, cached: CachedRun) -> None:
        idle = asyncio.get_running_loop().time() - cached.last_used
        if cached.users or idle < SWEEP_SECONDS:
            return
        if (idle > IDLE_SECONDS or await self._has_ended(cached)) and not cached.users:
            self._forget(cached)
            await cached.close()
            self._all.discard(cached)

    async def _has_ended(self, cached: CachedRun) -> bool:
        """Asking the server is worth it only where there are tool sources to close."""
        if not cached.resources.tool_sources:
            return False
        try:
            described = await self._client.get_workflow_handle(cached.workflow_id).describe()
        except RPCError:
            return False
        return described.status in _ENDED

    def _forget(self, cached: CachedRun) -> None:
        self._current = {key: each for key, each in self._current.items() if each is not cached}
