"""A worker's copies of the runs that it works on. A lost one is simply read again."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from fsm_agent.integrations.temporal.history import Reader, lineage
from fsm_agent.runtime.equipment import equip
from fsm_agent.runtime.kit import Kit
from fsm_agent.runtime.session import DISCONNECT_SECONDS
from fsm_agent.runtime.state import RunState

IDLE_SECONDS = 60  # a copy that is unused for this long is dropped, and its tool sources closed
SWEEP_SECONDS = 1

_OVER = set(WorkflowExecutionStatus) - {
    WorkflowExecutionStatus.RUNNING,
    WorkflowExecutionStatus.CONTINUED_AS_NEW,
}

_log = logging.getLogger(__name__)


class Replica:
    """One run's conversation and its connections to tool sources, shared by its activities."""

    def __init__(self, client: Client, workflow_id: str, kit: Kit) -> None:
        self.workflow_id, self.kit = workflow_id, kit
        self.reader = Reader(client, workflow_id)
        self.cache: dict[Any, Any] = {}  # of encoded messages
        self.users = 0
        self.last_used = 0.0
        self._reading = asyncio.Lock()
        self._ready, self._release = asyncio.Event(), asyncio.Event()
        self._equipment: asyncio.Task[None] | None = None

    async def catch_up(self, job: int) -> RunState:
        async def read() -> None:
            async with self._reading:
                await self.reader.read(job)

        # Shielded, so that a cancelled activity cannot leave an event half read for the others.
        task = asyncio.create_task(read())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await asyncio.shield(task)
        return self.reader.run

    async def equip(self, run: RunState) -> None:
        if self._equipment is None:
            job = equip(
                run, self.kit, loaded=lambda: None, ready=self._ready.set, release=self._release
            )
            self._equipment = asyncio.create_task(job, context=contextvars.Context())
            self._equipment.add_done_callback(lambda _: self._ready.set())
        await self._ready.wait()
        if self._equipment.done():
            self._equipment.result()

    async def close(self) -> None:
        self._release.set()
        if (task := self._equipment) is None:
            return
        if not self._ready.is_set():
            task.cancel()
        await asyncio.wait((task,), timeout=DISCONNECT_SECONDS)
        if not task.cancel() and not task.cancelled() and (error := task.exception()):
            _log.debug("A run's equipment ended with %s.", type(error).__name__)


class Replicas:
    def __init__(self, client: Client, make_kit: Callable[[], Kit]) -> None:
        self._client, self._make_kit = client, make_kit
        self._current: dict[str, Replica] = {}  # by the newest of Temporal's runs that each knows
        self._all: set[Replica] = set()

    @contextlib.asynccontextmanager
    async def use(self, workflow_id: str, run_id: str) -> AsyncIterator[Replica]:
        replica = self._current.get(run_id) or await self._find(workflow_id, run_id)
        replica.users += 1
        try:
            yield replica
        except Exception:
            self._retire(replica)  # it may be half read, or not connected
            raise
        finally:
            replica.users -= 1
            replica.last_used = asyncio.get_running_loop().time()

    async def sweep(self) -> None:
        """Close the copies that are no longer needed, for as long as the worker runs."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await asyncio.gather(*map(self._drop_if_spent, list(self._all)))

    async def close(self) -> None:
        await asyncio.gather(*(replica.close() for replica in self._all))

    async def _find(self, workflow_id: str, run_id: str) -> Replica:
        """The copy of a run that has since been handed on, or else a new one."""
        chain = [each async for each in lineage(self._client, workflow_id, run_id)]
        known = next((at for at, each in enumerate(chain) if each in self._current), None)
        if known is None:
            replica = Replica(self._client, workflow_id, self._make_kit())
            self._all.add(replica)
        else:
            replica = self._current.pop(chain[known])
        replica.reader.extend(reversed(chain[:known]))
        self._current[run_id] = replica
        return replica

    async def _drop_if_spent(self, replica: Replica) -> None:
        idle = asyncio.get_running_loop().time() - replica.last_used
        if replica.users or idle < SWEEP_SECONDS:
            return
        if (idle > IDLE_SECONDS or await self._has_ended(replica)) and not replica.users:
            self._retire(replica)
            await replica.close()
            self._all.discard(replica)

    async def _has_ended(self, replica: Replica) -> bool:
        """Asking the server is worth it only where there are tool sources to close."""
        if not replica.kit.tool_sources:
            return False
        try:
            described = await self._client.get_workflow_handle(replica.workflow_id).describe()
        except RPCError:
            return False
        return described.status in _OVER

    def _retire(self, replica: Replica) -> None:
        self._current = {key: each for key, each in self._current.items() if each is not replica}
