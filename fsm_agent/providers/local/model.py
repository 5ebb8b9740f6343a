"""The local provider, which loads a model and generates its replies on threads."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from fsm_agent.conversation.messages import Usage
from fsm_agent.errors import ConfigError
from fsm_agent.providers.local import background, loading
from fsm_agent.providers.local.tokens import Decoder
from fsm_agent.providers.model import Chunk, ModelError, Progress, Reply, Request
from fsm_agent.providers.options import ModelOptions
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import describe, preview
from fsm_agent.support.threads import in_thread

if TYPE_CHECKING:
    from fsm_agent.providers.local.engine import Engine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

PROGRESS_SECONDS = 2.0


class _Loaded:
    """One loaded copy of a model, and the lock for loading or using it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.engine: Engine | None = None


# Never emptied: freeing the weights on a daemon thread, as the process exits, aborts it.
_loaded: dict[str, _Loaded] = {}


class LocalModel:
    """A Hugging Face model (`OWNER/MODEL`) or a folder, run in this process by transformers.

    Objects of one name take turns on one copy of the weights, which lasts as long as the process.
    """

    def __init__(self, name: str, options: ModelOptions | None = None) -> None:
        if not name.strip():
            raise ConfigError(f"local/ needs a model or a folder, as in local/{DEFAULT_MODEL}.")
        self.name = f"local/{name}"
        self._source = name
        self._options = options or ModelOptions()
        key = os.path.abspath(name) if os.path.isdir(name) else name
        self._loaded = _loaded.setdefault(key, _Loaded())

    def __repr__(self) -> str:
        return f"LocalModel({self._source!r})"

    async def prepare(self) -> None:
        """Download and load the model, once. If this caller is cancelled, the next carries on."""
        if self._loaded.engine is None:
            stop = CancelSignal()
            try:
                await in_thread(self._load, stop)
            finally:
                stop.cancel()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        loop, stop = asyncio.get_running_loop(), CancelSignal()
        chunks: asyncio.Queue[Chunk | Exception] = asyncio.Queue()

        def send(chunk: Chunk | Exception) -> None:
            try:
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            except RuntimeError:  # the loop has closed
                stop.cancel()

        worker = asyncio.create_task(in_thread(self._answer, request, send, stop))
        try:
            while True:
                try:
                    async with asyncio.timeout(PROGRESS_SECONDS):
                        chunk = await chunks.get()
                except TimeoutError:
                    chunk = Progress()
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk
                if isinstance(chunk, Reply):
                    return
        finally:
            stop.cancel()
            worker.cancel()

    def _load(self, stop: CancelSignal) -> "Engine":
        with background.holding(self._loaded.lock, stop):
            if self._loaded.engine is None:
                self._loaded.engine = loading.load(self._source, stop)
            return self._loaded.engine

    def _answer(
        self, request: Request, send: Callable[[Chunk | Exception], None], stop: CancelSignal
    ) -> None:
        with contextlib.suppress(background.Abandoned):
            try:
                engine = self._load(stop)
                with background.holding(self._loaded.lock, stop):
                    reply = background.run_in_torch(
                        stop, lambda: self._generate(engine, request, send, stop)
                    )
                send(reply)
            except (ModelError, ConfigError) as error:
                send(error)
            except Exception as error:
                send(ModelError(f"{self.name} failed: {preview(describe(error), 400)}"))

    def _generate(
        self, engine: "Engine", request: Request, send: Callable[[Chunk], None], stop: CancelSignal
    ) -> Reply:
        prompt = engine.prompts.write(request.messages, request.tools, request.must_call)
        tokens = engine.vocabulary.encode(prompt.text)
        room = engine.window - len(tokens)
        if room < 1:
            raise ModelError(
                f"The request has {len(tokens):,} tokens, and {self.name} can hold "
                f"{engine.window:,}, its reply included.",
                "context_overflow",
            )
        limit = min(room, self._options.max_output_tokens or room)
        parser, decoder = prompt.parser(), Decoder(engine.vocabulary)
        cached, written = engine.rewind(tokens), 0
        for token in engine.generate(tokens, self._options.temperature or 0, stop):
            written += 1
            for delta in parser.feed(decoder.feed(token)):
                send(delta)
            if written == limit:
                break
        cut = written == limit
        deltas = parser.feed(decoder.rest())
        last, message = parser.finish(cut=cut)
        for delta in deltas + last:
            send(delta)
        usage = Usage(len(tokens), written if cut else written + 1, cached)  # 1: the end of turn
        return Reply(message, "length" if cut else "stop", usage)
