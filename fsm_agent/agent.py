"""`Agent`, the entry point. It keeps no state of a run, so one can serve many at once.

The machine and the runtime are imported when the first agent is made, which keeps them out of
programs that only declare tools or name these types.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Generic, Unpack

from attrs import evolve

from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.core.declarations import Condition
from fsm_agent.core.phases import Phase
from fsm_agent.core.policies import Policy
from fsm_agent.core.rulebook import KEYS, Rulebook
from fsm_agent.core.rules import Memory, Rule
from fsm_agent.core.settings import Compaction, LoopDetection, Retry, Settings
from fsm_agent.providers import Model, ModelOptions
from fsm_agent.providers.options import ApiKey
from fsm_agent.providers.prices import Prices, read_prices
from fsm_agent.result import Output, Result
from fsm_agent.runtime import models
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.options import ResumeOptions, RunOptions
from fsm_agent.runtime.timing import STARTS, Cap, Pace, journal_cap
from fsm_agent.support.blocking import block_on
from fsm_agent.support.files import StrPath
from fsm_agent.tools import Tool, Toolbox, ToolSource
from fsm_agent.tools.answers import AnswerType

if TYPE_CHECKING:
    import httpx

    from fsm_agent.conversation.history import Prompt
    from fsm_agent.runtime.journal.resume import Approvals, Denials
    from fsm_agent.runtime.resources import Approver
    from fsm_agent.runtime.run import Run
    from fsm_agent.stores import Conversation


class Agent(Generic[Output]):
    """A model with its tools, limits and rules. docs/runs.md describes the arguments."""

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | ToolSource] = (),
        system: str | None = None,
        output: type[Output] | None = None,
        limits: Limits | None = None,
        loop_detection: LoopDetection | None = None,
        retry: Retry | None = None,
        policies: Iterable[Policy | Mapping[str, Any]] = (),
        parallel_tool_calls: bool = True,
        max_concurrent_tools: int = 256,
        spec: StrPath | None = None,
        hooks: Iterable[object] = (),
        hook_timeout: float = 60,
        approve: Approver | None = None,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        options: ModelOptions | None = None,
        http_client: httpx.AsyncClient | None = None,
        resolver: models.Resolver | None = None,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        remember: Mapping[str, Memory | Mapping[str, Any]] | None = None,
        failed_when: Condition | Mapping[str, Condition] | None = None,
        phases: Mapping[str, Phase | Mapping[str, Any]] | None = None,
        assertions: Iterable[Rule | Mapping[str, Any]] = (),
        check_output: Callable[[Output], object] | None = None,
        fallback: Iterable[str | Model] | str | Model = (),
        prices: Prices | None = None,
        compaction: Compaction | None = None,
    ) -> None:
        checks.arguments(checks.count, max_concurrent_tools=max_concurrent_tools)
        checks.arguments(checks.seconds, hook_timeout=hook_timeout)
        checks.arguments(checks.listed, tools=tools, hooks=hooks)
        checks.arguments(checks.text, system=system, base_url=base_url)
        checks.arguments(checks.text, api_key=None if callable(api_key) else api_key)
        checks.arguments(checks.function, approve=approve, check_output=check_output)
        from fsm_agent.core.machine import load_machine
        from fsm_agent.rules.conditions import programs
        from fsm_agent.runtime.builder import RunBuilder
        from fsm_agent.runtime.hooks import collect

        given, methods = list(tools), collect(hooks)
        answer = None if output in (None, str) else AnswerType[Any](output)
        coded: dict[str, object] = {
            "tools": given,
            "hooks": methods,
            "output": answer or check_output,
        }
        declared = (rules, remember, failed_when, phases, assertions)
        books = Rulebook.read(dict(zip(KEYS, declared, strict=True)))
        for book in books:
            programs(book)
            model = model or models.of_phases(book)
            coded["rules"] = book.code
        spares: tuple[str | Model, ...] = checks.several(fallback or ())  # type: ignore[arg-type]
        self._builder = RunBuilder(
            models=models.Models(
                own=model or models.default_name(),
                base_url=base_url,
                api_key=api_key,
                options=options,
                http_client=http_client,
                resolver=resolver,
                fallback=spares,
                prices=read_prices(prices),
            ),
            machine=load_machine(spec),
            settings=Settings(
                limits=Limits() if limits is None else limits,
                loop_detection=LoopDetection() if loop_detection is None else loop_detection,
                retry=Retry() if retry is None else retry,
                parallel_tool_calls=parallel_tool_calls,
                policies=policies,
                rulebooks=books,
                fallback=tuple(map(models.name_of, spares)),
                compaction=compaction,
            ),
            toolbox=Toolbox(each for each in given if not isinstance(each, ToolSource)),
            tool_sources=tuple(each for each in given if isinstance(each, ToolSource)),
            tool_cap=Cap(max_concurrent_tools) if max_concurrent_tools else None,
            system=system or "",
            answer=answer,
            check_output=check_output,
            hooks=methods,
            hook_timeout=hook_timeout,
            approve=approve,
            launch=Launch(base_url=base_url, in_code=tuple(key for key in coded if coded[key])),
        )

    @classmethod
    def from_config(cls, path: StrPath, **overrides: Any) -> Agent[Any]:
        """The agent of a configuration file. Keyword arguments, those of `Agent`, override it."""
        from fsm_agent.config import read_config

        config = read_config(path)
        for warning in config.warnings:
            warnings.warn(warning, stacklevel=2)
        agent = cls(**config.agent_arguments(overrides))
        in_code = tuple(key for key in ("tools", "hooks", "output") if key in overrides)
        agent._builder.launch = evolve(config.launch(overrides.get("base_url")), in_code=in_code)
        return agent

    def start(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Run[Output]:
        """Start a run at once, in the running event loop."""
        return self._start(prompt, options, backlog=True)

    def _start(self, prompt: Prompt | None, options: RunOptions, *, backlog: bool) -> Run[Output]:
        if options.get("conversation") is None:
            return self._builder.start(prompt, options, backlog=backlog)
        from fsm_agent.stores import runs

        return runs.start(self._builder, prompt, options, backlog=backlog)

    async def run(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]:
        """Run to the end or to a pause. A spent budget or a failed model is a result too."""
        async with journal_cap().places() if options.get("journal") else nullcontext():
            await Pace(STARTS).take_turn()
            return await self._start(prompt, options, backlog=False).result()

    def run_sync(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]:
        """`run`, for code that is not async. It also works inside a notebook's running loop."""
        return block_on(lambda: self.run(prompt, **options))

    def start_resume(
        self,
        source: Conversation | StrPath | Result[Any],
        *,
        approve: Approvals | Approver = (),
        deny: Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Run[Output]:
        """Start a `resume` at once. The run's guards hold, and so do this agent's."""
        from fsm_agent.stores import runs

        if (chat := runs.conversation_of(source)) is not None:
            return runs.resume(self._builder, chat, source, approve, deny, options)
        return self._builder.resume(source, approve, deny, options)  # type: ignore[arg-type]

    async def resume(
        self,
        source: Conversation | StrPath | Result[Any],
        *,
        approve: Approvals | Approver = (),
        deny: Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """Continue a paused or crashed run: of a conversation, a journal or a result.

        `approve` is ids, a mapping from id to True or False, or an approver for the rest of the
        run. `deny` is ids, or a mapping from id to reason.
        """
        is_file = isinstance(getattr(source, "journal", source), str | os.PathLike)
        async with journal_cap().places() if is_file else nullcontext():
            return await self.start_resume(source, approve=approve, deny=deny, **options).result()

    def resume_sync(
        self,
        source: Conversation | StrPath | Result[Any],
        *,
        approve: Approvals | Approver = (),
        deny: Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """`resume`, for code that is not async."""
        return block_on(lambda: self.resume(source, approve=approve, deny=deny, **options))

    def as_tool(
        self, name: str = "delegate", description: str | None = None, *, approval: bool = False
    ) -> Tool:
        """This agent as a tool of another, whose budgets, pauses and cancel it shares."""
        from fsm_agent.runtime import subagents

        return subagents.as_tool(self._builder, name, description, approval)
