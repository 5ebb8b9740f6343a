"""One attempt at a model call, from the request to `received`, `failed` or `overspent`."""

import asyncio
import math
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import estimates, runaway
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.conversation.thoughts import Thoughts, without_thoughts
from fsm_agent.conversation.view import View, instructed
from fsm_agent.core import events
from fsm_agent.core.effects import CallModel, Summarize
from fsm_agent.hooks import ChunkContext, ModelCallContext
from fsm_agent.providers.http import rate_limit
from fsm_agent.providers.model import (
    Chunk,
    ModelError,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
    deltas,
)
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.handlers.reply import checked, received
from fsm_agent.runtime.hooks import FAILURES, is_cancelled
from fsm_agent.runtime.phases import in_phase
from fsm_agent.runtime.resources import Work
from fsm_agent.runtime.timing import IdleTimeout
from fsm_agent.support.text import clip, encodable, redact

CHUNKS_BETWEEN_YIELDS = 256  # a stream that never waits must not starve a cancel or other runs

_DELTAS = (TextDelta, ReasoningDelta)


def _size_with_instructions(view: View, messages: Sequence[Message]) -> int:
    """The size of `messages`, which are the view's with the first one changed or added."""
    replaced = view.messages[:1] if len(messages) == len(view.messages) else []
    return view.size + sum(map(estimates.size, messages[:1])) - sum(map(estimates.size, replaced))


class ModelCall:
    """Sends one request, follows its stream, and reports how it ended."""

    def __init__(self, effect: CallModel | Summarize, work: Work) -> None:
        run, resources = self._run, self._resources = work.run, work.resources
        self._effect, self._hooks, self._reporter = effect, work.hooks, work.reporter
        self._chosen = chosen = resources.lineup.at(run.control)
        self._model, self._name, cache = chosen.model, chosen.name, resources.cache
        if chosen is not resources.lineup.own:
            cache = cache.setdefault(id(self._model), {})
        self._request, self._unhooked_size = self._draft(cache)
        self._offered = self._request.tools  # in some phase
        self._limit = rate_limit.shared_by(self._model, self._name)
        self._output = 0  # bytes so far
        self._owing = False  # the stream has begun, and its tokens are not yet counted
        work.charge = self.charge  # last, because the previous attempt keeps a shared limit alive

    def _draft(self, cache: dict[Any, Any]) -> tuple[Request, int]:
        """The request before the hooks see it, and the size of its messages."""
        view, toolbox = self._run.record.view, self._resources.toolbox
        messages = instructed(view.messages, toolbox.instructions)
        if phase := self._run.settings.phase(self._run.control.phase):
            messages = instructed(messages, phase.instructions)
        request = Request(tuple(messages), toolbox.schemas, cache)
        return request, _size_with_instructions(view, messages)

    def oversized(self, at_tokens: int) -> Entry | None:
        """The entry for a request that would pass this size, if it can be shortened."""
        view, cache = self._run.record.view, self._resources.cache
        if (schemas := cache.get(estimates.schemas_size)) is None:
            schemas = cache[estimates.schemas_size] = estimates.schemas_size(self._request.tools)
        room = view.room(at_tokens, self._unhooked_size - view.size + schemas)
        if room is None:
            return None
        event = events.Oversized(room=room, has_old_turns=bool(view.old_turns(room)))
        return Entry(self._effect.answer(event))

    async def perform(self, work: Work) -> None:
        """`work` refers to this call, which must not refer back, or both would outlive the run."""
        await self._resources.pace.take_turn(self._run.settings.limits.seconds)
        await self._reporter.settle()  # the run may have been stopped meanwhile
        if self._hooks.has("before_model_call"):
            await self._consult_hooks()
        if self._resources.confirm is not None:
            await self._resources.confirm()
            await self._reporter.settle()
        settings, control = self._run.settings, self._run.control
        self._request = self._finished(self._request)
        left = (settings.limits.seconds or math.inf) - control.elapsed
        call = rate_limit.Call(self._run, control.retries, settings.retry.base_seconds, left)
        outcome = None
        try:
            await self._limit.enter(call)
            if call.has_waited:
                await self._reporter.settle()
            if self._resources.is_orphaned():
                return
            outcome = await self._traced()
        finally:
            self._limit.leave(call, outcome)
        entry = self._entry(outcome)
        if self._resources.check_output is None:
            return self._reporter.post(entry)
        work.charge = lambda: entry.usage  # the run may end during the check
        entries = await checked(entry, work)
        work.charge = self.charge
        for each in entries:
            self._reporter.post(each)

    def _finished(self, request: Request) -> Request:
        book = self._run.settings.phased
        return in_phase(request, book, self._run.control.phase) if book else request

    async def _traced(self) -> Reply | ModelError | None:
        outcome: Reply | ModelError | None
        with self._resources.tracer.model_call(self._name, self._request) as trace:
            try:
                outcome = await self._read()
            except FAILURES as error:
                if is_cancelled():
                    raise asyncio.CancelledError from None
                outcome, self._hooks.cause = self._as_model_error(error), error
            if outcome is not None:
                trace(outcome)
        return outcome

    def charge(self, reported: Usage | None = None) -> Usage | None:
        """The tokens to charge: as reported, or else estimated. None if no reply had begun."""
        owing, self._owing = self._owing, False
        if reported is not None and min(reported.input_tokens, reported.output_tokens) > 0:
            return self._chosen.priced(reported)
        if not owing:
            return None
        size = self._unhooked_size
        if self._hooks.has("before_model_call"):
            sizer = self._request.cache.setdefault(estimates.Sizer, estimates.Sizer())
            size = sizer.total(self._request.messages)
        guess = estimates.usage(size + estimates.schemas_size(self._request.tools), self._output)
        return self._chosen.priced(estimates.completed(reported, guess))

    async def _consult_hooks(self) -> None:
        context = ModelCallContext(list(self._request.messages), list(self._request.tools))
        if halt := await self._hooks.call("before_model_call", context):
            self._reporter.post(halt)
        await self._reporter.settle()
        self._request = Request(tuple(context.messages), tuple(context.tools), self._request.cache)
        self._offered = tuple(context.tools)

    async def _read(self) -> Reply | None:
        async with IdleTimeout(self._run.settings.retry.idle_seconds) as idle:
            stream = self._model.stream(self._request)
            try:
                return await self._follow(stream, idle)
            finally:
                if close := getattr(stream, "aclose", None):
                    await close()

    async def _follow(self, stream: AsyncIterator[Chunk], idle: IdleTimeout) -> Reply | None:
        """The reply, or None if the stream passed a budget."""
        reporter, room, now = self._reporter, self._room(), asyncio.get_running_loop().time
        hooked, count = self._hooks.has("on_stream_chunk"), 0
        thoughts, is_plain = Thoughts(), False  # plain text needs no splitting, and has no hook
        said: list[str] = []
        reasoned: list[str] = []
        look_at = min(room, runaway.MIN_CHARACTERS)
        async for chunk in stream:
            if count == 0:
                self._owing = True
                reporter.post(Entry(events.FirstChunk(operation=self._effect.operation)))
                if hooked or reporter.is_watched():  # the wait costs two turns of the event loop
                    await reporter.settle()
            count += 1
            if is_plain and type(chunk) is TextDelta:
                self._output += estimates.text_size(chunk.text)
                said.append(chunk.text)
                reporter.publish(chunk)
            elif isinstance(chunk, _DELTAS):
                self._output += estimates.text_size(chunk.text)
                is_split = isinstance(chunk, TextDelta) and not thoughts.over
                for delta in deltas(*thoughts.feed(chunk.text)) if is_split else (chunk,):
                    (said if isinstance(delta, TextDelta) else reasoned).append(delta.text)
                    if hooked:
                        await self._show_hooks(delta)
                    reporter.publish(delta)
                is_plain = thoughts.over and not hooked
            elif isinstance(chunk, Reply):
                for delta in () if thoughts.over else deltas(*thoughts.rest()):
                    if hooked:
                        await self._show_hooks(delta)
                    reporter.publish(delta)
                return self._without_thoughts(chunk, reasoned)
            else:
                self._output += chunk.characters
            if self._output > look_at:
                if self._output > room:
                    return None
                self._cut_if_repeating(said, reasoned)
                look_at = min(room, runaway.next_look(self._output))
            if count % CHUNKS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            idle.since = now()
        raise ModelError("The stream ended before the reply was complete.", "retry")

    def _room(self) -> float:
        """The bytes of output that the budgets have left."""
        tokens = math.inf if self._effect.allowance is None else self._effect.allowance
        return min(tokens, self._chosen.output_for(self._effect.dollars)) * estimates.BYTES_A_TOKEN

    async def _show_hooks(self, delta: TextDelta | ReasoningDelta) -> None:
        await self._hooks.halt(await self._hooks.call("on_stream_chunk", ChunkContext(delta)))

    def _cut_if_repeating(self, *streams: list[str]) -> None:
        for pieces in streams if self._run.opening.machine.spec.asks("stream_repeats") else ():
            pieces[:] = ["".join(pieces)]
            if runaway.is_runaway(pieces[0]):
                raise ModelError("The reply kept repeating itself, and was cut off.", "repetition")

    def _without_thoughts(self, reply: Reply, reasoned: list[str]) -> Reply:
        message = reply.message
        text, late = without_thoughts(message.content)
        # Signed blocks go back to their provider only beside the text that they came with.
        is_signed = message.tool_calls and message.native and isinstance(message.native.data, list)
        if len(text) == len(message.content) or is_signed:
            return reply
        self._output = max(self._output, estimates.size(message))
        if late:
            for event in (news.ReplyDropped(), *deltas("".join(reasoned) + late, text)):
                self._reporter.publish(event)
        return evolve(reply, message=evolve(message, content=text))

    def _as_model_error(self, error: BaseException) -> ModelError:
        if isinstance(error, ModelError):
            return error
        return ModelError(f"The model call failed: {self._hooks.quote(error)}")

    def _entry(self, outcome: Reply | ModelError | None) -> Entry:
        if isinstance(outcome, Reply):
            self._output = max(self._output, estimates.size(outcome.message))
        usage = self.charge(outcome.usage if outcome else None)
        operation = self._effect.operation
        if outcome is None:
            return Entry(events.Overspent(operation=operation, **charged(usage)), usage=usage)
        if isinstance(outcome, Reply):
            self._hooks.cause = None
            return self._answered(outcome, usage or Usage())
        wait = outcome.retry_after
        failed = events.Failed(
            operation=operation,
            **charged(usage),
            kind=outcome.kind,
            retry_after=wait if wait is not None and 0 <= wait < math.inf else None,
            compactable=outcome.kind == "context_overflow" and self._run.record.view.can_compact(),
        )
        text = clip(redact(encodable(str(outcome)), self._resources.secrets), 4_000)
        return Entry(failed, usage=usage, text=text)

    def _answered(self, reply: Reply, usage: Usage) -> Entry:
        offered = {schema.name for schema in self._offered}
        return received(reply, usage, self._run, self._resources, offered)


def call_model(effect: CallModel, work: Work) -> Coroutine[Any, Any, None] | None:
    call = ModelCall(effect, work)
    if effect.at_tokens is not None and (entry := call.oversized(effect.at_tokens)):
        work.reporter.post(entry)
        return None
    return call.perform(work)


HANDLERS = {CallModel: call_model}
