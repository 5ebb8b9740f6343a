"""Starting a run on Temporal, and the handle on one."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Generic

import msgspec
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from fsm_agent.conversation import history as histories
from fsm_agent.conversation.chat_format import to_chat
from fsm_agent.conversation.history import Input, Prompt
from fsm_agent.core.budgets import Limits
from fsm_agent.core.settings import Settings
from fsm_agent.errors import FsmAgentError, InputError
from fsm_agent.integrations.temporal import wire
from fsm_agent.integrations.temporal.history import Reader, run_ids
from fsm_agent.integrations.temporal.payloads import Converter
from fsm_agent.result import Output, ParsedCall, Result
from fsm_agent.runtime import models
from fsm_agent.runtime.handlers import person_message
from fsm_agent.runtime.journal.file import Journal
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import redact
from fsm_agent.tools.answers import AnswerType

POLL_SECONDS = 0.2


async def start(
    client: Client,
    prompt: Prompt | None = None,
    *,
    task_queue: str = wire.TASK_QUEUE,
    id: str | None = None,
    history: Iterable[Input] = (),
    limits: Limits | None = None,
    output: type[Output] | None = None,
) -> "RemoteRun[Output]":
    """Start a run of the agent that serves `task_queue`. `output` is that agent's output type."""
    run = attach(client, id or f"fsm-agent-{os.urandom(8).hex()}", output=output)
    messages, task = histories.opening("", history, prompt)
    if limits is not None:
        Settings(limits=limits)
    chat = _without_keys([to_chat(each) for each in messages])
    # With no prompt, the worker finds the task in the history as it was found here.
    split = len(chat) if prompt is None else task
    request = wire.plain(wire.Request(chat[split:] or None, chat[:split], limits))
    await Converter(client, run.id).check_size(request, "The prompt, with its history,")
    try:
        await client.start_workflow(wire.WORKFLOW, request, id=run.id, task_queue=task_queue)
    except WorkflowAlreadyStartedError:
        raise InputError(f"The workflow {run.id!r} is running already. Attach to it.") from None
    return run


def attach(client: Client, id: str, *, output: type[Output] | None = None) -> "RemoteRun[Output]":
    """The handle on the latest run with this id, from any process."""
    return RemoteRun(client, id, None if output in (None, str) else AnswerType[Any](output))


class RemoteRun(Generic[Output]):
    """A run on Temporal. A method that sends a signal gives False if it is over or unknown."""

    def __init__(self, client: Client, id: str, answer: AnswerType[Any] | None) -> None:
        self.id, self._client, self._answer = id, client, answer
        self._handle = client.get_workflow_handle(id)

    async def result(self) -> Result[Output]:
        """Wait for the ending, through any pause. Cancelling the wait cancels no run."""
        with self._own_errors():
            await self._handle.result()
        return (await self._read()).result(self._answer)

    async def status(self) -> wire.Status:
        """The run's state and counters. It needs a running worker."""
        with self._own_errors():
            return msgspec.convert(await self._handle.query(wire.STATE), wire.Status)

    async def pending(self) -> list[ParsedCall]:
        """Wait until calls await approval, and give them; or until the ending, and give none."""
        while not (status := await self.status()).pending:
            if status.stop_reason or (await self._handle.describe()).close_time:
                break
            await asyncio.sleep(POLL_SECONDS)
        return status.pending

    async def export_journal(self, path: StrPath) -> Path:
        """Write the run so far to a new file, as the journal that a run in one process keeps."""
        lines: list[bytes] = []
        run = (await self._read(lines)).run
        journal = Journal.create(path, run.opening, ())
        try:
            journal._write(b"".join(lines[1:]))
        except BaseException:
            journal.discard()
            raise
        journal.close()
        return journal.path

    async def steer(self, message: Input) -> bool:
        """Queue a message for the next model call."""
        return await self._signal("steer", _without_keys(to_chat(person_message(message))))

    async def follow_up(self, message: Input) -> bool:
        """Queue a message for when the model would finish."""
        return await self._signal("follow_up", _without_keys(to_chat(person_message(message))))

    async def clear(self, *, steering: bool = True, follow_ups: bool = True) -> bool:
        """Drop the messages that wait in either queue, or in both."""
        queues = {"steering": bool(steering), "follow_ups": bool(follow_ups)}
        return await self._signal("clear", queues)

    async def approve(self, *calls: ParsedCall | str) -> bool:
        """Let waiting calls run. Unlike an id, a `ParsedCall` covers only its own arguments."""
        return await self._signal("approve", list(map(_named, calls)))

    async def deny(self, *calls: ParsedCall | str, reason: str = "") -> bool:
        """Refuse waiting calls. The model is told the reason."""
        return await self._signal("deny", list(map(_named, calls)), _without_keys(str(reason)))

    async def cancel(self, *, after_turn: bool = False) -> bool:
        """End the run now, or once the current reply and its calls are done."""
        return await self._signal("cancel_after_turn" if after_turn else "cancel")

    async def cancel_retry(self) -> bool:
        """Give up a countdown to a retry, if one is running. The run ends with that failure."""
        return await self._signal("cancel_retry")

    async def set_retry(self, enabled: bool) -> bool:
        """Switch retry on or off for later failures."""
        return await self._signal("set_retry", bool(enabled))

    async def _signal(self, name: str, *arguments: object) -> bool:
        await Converter(self._client, self.id).check_size(arguments, "The message")
        try:
            await self._handle.signal(name, args=arguments)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return False
        return True

    async def _read(self, lines: list[bytes] | None = None) -> Reader:
        reader = Reader(self._client, self.id, lines)
        with self._own_errors():
            latest = (await self._handle.describe()).run_id
            reader.extend(await run_ids(self._client, self.id, latest))
            await reader.read()
        return reader

    @contextlib.contextmanager
    def _own_errors(self) -> Iterator[None]:
        """Turn Temporal's errors into this package's."""
        try:
            yield
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise InputError(f"Temporal has no workflow {self.id!r}.") from None
        except WorkflowFailureError as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            if not isinstance(cause, ApplicationError):
                raise FsmAgentError(f"The workflow {self.id!r} has no result: {cause}") from None
            kind = InputError if cause.type == wire.BAD_INPUT else FsmAgentError
            raise kind(cause.message) from None


def _named(call: ParsedCall | str) -> object:
    if isinstance(call, ParsedCall):
        return {"id": call.id, "arguments": call.arguments}
    if not isinstance(call, str):
        raise InputError(f"Name each call by its id or as a ParsedCall, not as {call!r:.60}.")
    return call


def _without_keys(data: Any) -> Any:
    """A copy of JSON data, with the providers' keys in this process's environment blanked."""
    text = redact(msgspec.json.encode(data).decode(), models.secrets_of(models.NO_MODEL))
    return msgspec.json.decode(text)
