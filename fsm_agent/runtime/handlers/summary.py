"""The model call that sums up old turns. Nothing of it is shown, and it may call no tool."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from attrs import evolve

from fsm_agent.conversation import estimates, wording
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.conversation.thoughts import without_thoughts
from fsm_agent.core import events
from fsm_agent.core.effects import Summarize
from fsm_agent.providers.model import Chunk, ModelError, Progress, Reply, Request
from fsm_agent.runtime.entries import Entry, charged
from fsm_agent.runtime.handlers.model import CHUNKS_BETWEEN_YIELDS, ModelCall
from fsm_agent.runtime.timing import IdleTimeout
from fsm_agent.support.text import clip, encodable

SHORTEST, LONGEST = 200, 16_000  # the characters that a summary may have, whatever the room
MAX_OUTPUT = 1 << 20  # bytes, with reasoning
_CHARACTERS_A_WORD = 8


class SummaryCall(ModelCall):
    @property
    def _length(self) -> int:
        return min(max(self._run.record.room // 2, SHORTEST), LONGEST)

    def _draft(self, cache: dict[Any, Any]) -> tuple[Request, int]:
        """The turns go as one text, which every provider takes without their tools."""
        record, compaction = self._run.record, self._run.settings.compaction
        text = "\n".join(map(wording.as_text, record.view.old_turns(record.room).values()))
        if compaction is not None:  # a history that was never compacted may be far longer
            limit = compaction.at_tokens * estimates.BYTES_A_TOKEN
            text = clip(text, max(len(text) * limit // max(estimates.text_size(text), 1), SHORTEST))
        task = wording.summary_task(self._length // _CHARACTERS_A_WORD)
        messages = (Message("system", task), Message("user", text))
        return Request(messages), sum(map(estimates.size, messages))

    def _finished(self, request: Request) -> Request:
        return evolve(request, tools=())

    async def _follow(self, stream: AsyncIterator[Chunk], idle: IdleTimeout) -> Reply | None:
        room, count = self._room(), 0
        async for chunk in stream:
            self._owing, count = True, count + 1
            if isinstance(chunk, Reply):
                return chunk
            self._output += (
                chunk.characters if isinstance(chunk, Progress) else estimates.text_size(chunk.text)
            )
            if self._output > room:
                return None
            if self._output > MAX_OUTPUT:
                raise ModelError("The summary did not come to an end.")
            if count % CHUNKS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            idle.since = asyncio.get_running_loop().time()
        raise ModelError("The stream ended before the summary was complete.", "retry")

    def _answered(self, reply: Reply, usage: Usage) -> Entry:
        text = encodable(without_thoughts(reply.message.content)[0]).strip()
        if not text or reply.message.tool_calls or reply.finish != "stop":
            failed = self._effect.answer(events.Failed(), **charged(usage))
            return Entry(failed, usage=usage, text="The model gave no whole summary.")
        event = self._effect.answer(**charged(usage))
        return Entry(event, usage=usage, text=clip(text, self._length))


HANDLERS = {Summarize: lambda effect, work: SummaryCall(effect, work).perform(work)}
