"""Calls the user's hooks with a time limit, and turns their stops and failures into entries."""

import asyncio
import inspect
import logging
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from fsm_agent.core import events
from fsm_agent.errors import ConfigError, FsmAgentError
from fsm_agent.hooks import CompleteContext, Context, ErrorContext, Hooks
from fsm_agent.result import Result
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.loop import Reporter
from fsm_agent.runtime.state import RunState
from fsm_agent.support import threads
from fsm_agent.support.text import clip, describe, redact, suggestion

NAMES = tuple(name for name in vars(Hooks) if not name.startswith("_"))
FAILURES = (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup)  # of a user's code

Methods = dict[str, list[Callable[[Any], Any]]]

_log = logging.getLogger(__name__)


def collect(hooks: Iterable[object]) -> Methods:
    """The methods of these hook objects, by name and in order."""
    methods: Methods = {}
    for hook in hooks:
        if isinstance(hook, type):
            raise ConfigError(f"hooks takes objects, not classes: pass {hook.__name__}().")
        owner = type(hook).__name__
        own = [name for name in NAMES if getattr(hook, name, None) is not None]
        if not own:
            raise ConfigError(f"The hook {owner} has none of the methods {', '.join(NAMES)}.")
        for name in dir(hook):
            near = name.startswith(("before_", "after_")) and name not in NAMES
            if near and callable(getattr(type(hook), name, None)):
                warnings.warn(f"{owner}.{name} is no hook.{suggestion(name, NAMES)}", stacklevel=3)
        for name in own:
            method = getattr(hook, name)
            yields = inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)
            if yields or not callable(method):
                raise ConfigError(f"{owner}.{name} must be a function that does not yield.")
            if getattr(method, "__func__", None) is not getattr(Hooks, name):
                methods.setdefault(name, []).append(method)
    return methods


async def attempt(
    function: Callable[..., Any], *args: Any, seconds: float
) -> tuple[Any, BaseException | None]:
    """Call a user's function. Gives its value or its exception; only a cancellation is raised."""
    limit = asyncio.timeout(seconds or None)
    try:
        async with limit:
            return await threads.call(function, *args), None
    except FAILURES as error:
        if is_cancelled():
            raise asyncio.CancelledError from None
        return None, TimeoutError(f"no answer in {seconds:g} s") if limit.expired() else error


def is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class HookChain:
    """The hooks of one run."""

    def __init__(
        self,
        methods: Methods,
        run: RunState,
        reporter: Reporter,
        state: Any,
        timeout: float,
        secrets: Iterable[str],
    ) -> None:
        self._methods, self._run, self._reporter, self._state = methods, run, reporter, state
        self._timeout, self._secrets = timeout, secrets
        self._rounds: dict[asyncio.Event, list[str]] = {}  # under way, with their reasons to stop
        self.cause: BaseException | None = None  # of the last failure, for `on_error`

    def has(self, name: str) -> bool:
        return name in self._methods

    async def call(self, name: str, context: Context) -> Entry | None:
        """Call every hook of this name. Gives a `stop` or `hook_failed` entry to post, if any."""
        stop, error = await self.round(name, context)
        return stop if error is None else self.failure(f"The hook {name}", error)

    async def round(self, name: str, context: Context) -> tuple[Entry | None, BaseException | None]:
        """Call the hooks of this name until one fails. Gives any `stop` entry and exception."""
        reasons: list[str] = []
        self._prepare(context, reasons.append)
        error, over = None, asyncio.Event()
        self._rounds[over] = reasons
        try:
            for method in self._methods.get(name, ()):
                _, error = await attempt(method, context, seconds=self._timeout)
                if error := error or _tidy(context):
                    break
        finally:
            del self._rounds[over]
            over.set()
        # A context that is kept can still stop the run.
        context._stop = lambda reason: self._reporter.post_from_thread(_stop(reason))
        return _stop(reasons[0]) if reasons else None, error

    async def settle(self) -> None:
        """Like `Reporter.settle`, but also waits for a stop that running hooks have yet to post."""
        await self._reporter.settle()
        while stopping := [over for over, reasons in self._rounds.items() if reasons]:
            await stopping[0].wait()
            await self._reporter.settle()

    async def halt(self, entry: Entry | None) -> None:
        """Post a stop or a failure, if there is one. If that ends the run, never return."""
        if entry is not None:
            self._reporter.post(entry)
            await self._reporter.settle()

    def failure(self, subject: str, error: BaseException) -> Entry:
        self.cause = error
        return Entry(events.HookFailed(), text=f"{subject} failed: {self.quote(error)}")

    def quote(self, error: BaseException) -> str:
        return clip(redact(describe(error), self._secrets), 4_000)

    async def close(self, result: Result[Any], seconds: float) -> None:
        """Call `on_error` and `after_loop_complete`. Each hook gets `seconds`; none is skipped."""
        if result.error is not None:
            await self._report(self.cause or FsmAgentError(result.error), seconds)
        for error in await self._tell("after_loop_complete", CompleteContext(result), seconds):
            await self._report(error, seconds)

    async def _report(self, error: BaseException, seconds: float) -> None:
        await self._tell("on_error", ErrorContext(error), seconds)

    async def _tell(self, name: str, context: Context, seconds: float) -> list[BaseException]:
        self._prepare(context, lambda reason: None)
        errors = []
        for method in self._methods.get(name, ()):
            if error := (await attempt(method, context, seconds=seconds))[1]:
                _log.warning("The hook %s failed: %s", name, self.quote(error))
                errors.append(error)
        return errors

    def _prepare(self, context: Context, stop: Callable[[str], None]) -> None:
        context.state, context._snapshot, context._stop = self._state, self._run.snapshot, stop


def _stop(reason: str) -> Entry:
    return Entry(events.Stop(), text=reason)


def _tidy(context: Context) -> Exception | None:
    try:
        context._tidy()
    except (TypeError, ValueError) as error:
        return error
    return None
