"""An agent: a model, tools and rules. It holds no run, so one can serve many at once."""

import asyncio
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack

from attrs import evolve

from fsm_agent.conversation import history as histories
from fsm_agent.conversation.history import Input, Prompt
from fsm_agent.conversation.repeats import Traits
from fsm_agent.core import checks
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import Policy
from fsm_agent.core.settings import Limits, LoopDetection, Retry, Settings
from fsm_agent.errors import FsmAgentError
from fsm_agent.events import Event
from fsm_agent.providers import Model, ModelOptions
from fsm_agent.result import Output, Result
from fsm_agent.runtime import hook_chain, models, resumption, subagents
from fsm_agent.runtime.blocking import block_on
from fsm_agent.runtime.crowd import STARTS, Cap, Pace
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.equipment import check_tools
from fsm_agent.runtime.journal import Journal
from fsm_agent.runtime.kit import Approver, Kit, Source
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.lineage import LINEAGE
from fsm_agent.runtime.listeners import Listeners
from fsm_agent.runtime.run import Run
from fsm_agent.runtime.session import Session
from fsm_agent.runtime.state import RunState
from fsm_agent.runtime.tracing import Tracer
from fsm_agent.support.files import StrPath
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import suggestion
from fsm_agent.tools import Tool, Toolbox, ToolSource
from fsm_agent.tools.answers import AnswerType

if TYPE_CHECKING:
    import httpx


class ResumeOptions(TypedDict, total=False):
    """What can be set for one run, new or resumed. docs/runs.md describes each."""

    signal: CancelSignal | None
    state: Any
    on_event: Callable[[Event], Any] | None
    steering_source: Source | None
    follow_up_source: Source | None
    model: str | Model | None
    resolver: models.Resolver | None


class RunOptions(ResumeOptions, total=False):
    history: Iterable[Input] | None
    journal: StrPath | None
    limits: Limits | None
    approve: Approver | None


class Agent(Generic[Output]):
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
        api_key: str | None = None,
        options: ModelOptions | None = None,
        http_client: "httpx.AsyncClient | None" = None,
        resolver: models.Resolver | None = None,
    ) -> None:
        checks.arguments(checks.count, max_concurrent_tools=max_concurrent_tools)
        checks.arguments(checks.seconds, hook_timeout=hook_timeout)
        checks.arguments(checks.listed, tools=tools, hooks=hooks)
        checks.arguments(checks.text, system=system, base_url=base_url, api_key=api_key)
        self._models = models.Models(
            own=model or models.default_name(),
            base_url=base_url,
            api_key=api_key,
            options=options,
            http_client=http_client,
            resolver=resolver,
        )
        self._machine = load_machine(spec)
        self._settings = Settings(
            limits=Limits() if limits is None else limits,
            loop_detection=LoopDetection() if loop_detection is None else loop_detection,
            retry=Retry() if retry is None else retry,
            parallel_tool_calls=parallel_tool_calls,
            policies=policies,
        )
        given = list(tools)
        self._tool_sources = tuple(each for each in given if isinstance(each, ToolSource))
        self._toolbox = Toolbox(each for each in given if not isinstance(each, ToolSource))
        self._tool_cap = Cap(max_concurrent_tools) if max_concurrent_tools else None
        self._system = system or ""
        self._answer = None if output in (None, str) else AnswerType[Any](output)
        self._hooks, self._hook_timeout = hook_chain.collect(hooks), hook_timeout
        self._approve = approve
        self._tracer = Tracer()
        coded = {"tools": given, "hooks": self._hooks, "output": self._answer}
        self._launch = Launch(base_url=base_url, in_code=tuple(key for key in coded if coded[key]))

    @classmethod
    def from_config(cls, path: StrPath, **overrides: Any) -> "Agent[Any]":
        """The agent of a configuration file. Keyword arguments, those of `Agent`, override it."""
        from fsm_agent.config import read_config

        config = read_config(path)
        for warning in config.warnings:
            warnings.warn(warning, stacklevel=2)
        agent = cls(**config.agent_arguments(overrides))
        in_code = tuple(key for key in ("tools", "hooks", "output") if key in overrides)
        agent._launch = evolve(config.launch(overrides.get("base_url")), in_code=in_code)
        return agent

    def start(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Run[Output]:
        """Start a run at once, in the running event loop."""
        return self._start(prompt, options, backlog=True)

    async def run(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]:
        """Run to the end or to a pause. A spent budget or a failed model is a result too."""
        await Pace(STARTS).take_turn()
        return await self._start(prompt, options, backlog=False).result()

    def run_sync(
        self, prompt: Prompt | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]:
        """`run`, for code that is not async. It also works inside a notebook's running loop."""
        return block_on(lambda: self.run(prompt, **options))

    def start_resume(
        self,
        source: StrPath | Result[Any],
        *,
        approve: Iterable[str] = (),
        deny: resumption.Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Run[Output]:
        """Continue a journal or a paused result at once, under its own spec and settings."""
        _check_call(options, ResumeOptions)
        journal, run = resumption.pick_up(source)
        try:
            decisions = resumption.decisions_on(run, approve, deny)
            resumption.check_folder(run, self._launch)
            if run.opening.launch.model_chosen and not options.get("model"):
                options["model"] = run.opening.model
            kit = self._kit(options, self._approve, needs_model=not run.ended)
            if journal is not None:
                journal.keep_out(run.opening, kit.secrets)
        except BaseException:
            if journal is not None:
                journal.close()
            raise
        return _set_going(run, kit, journal, decisions, options, backlog=True)

    async def resume(
        self,
        source: StrPath | Result[Any],
        *,
        approve: Iterable[str] = (),
        deny: resumption.Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """Continue a paused or crashed run. `deny` may map each call's id to a reason."""
        return await self.start_resume(source, approve=approve, deny=deny, **options).result()

    def resume_sync(
        self,
        source: StrPath | Result[Any],
        *,
        approve: Iterable[str] = (),
        deny: resumption.Denials = (),
        **options: Unpack[ResumeOptions],
    ) -> Result[Output]:
        """`resume`, for code that is not async."""
        return block_on(lambda: self.resume(source, approve=approve, deny=deny, **options))

    def as_tool(
        self, name: str = "delegate", description: str | None = None, *, approval: bool = False
    ) -> Tool:
        """This agent as a tool of another, whose token budget, deadline and cancel it shares."""
        made = subagents.as_tool(self._start, self._settings.limits, name, description, approval)
        return evolve(made, secrets=(*self._models.given_keys(), *self._toolbox.secrets))

    def _start(
        self,
        prompt: Prompt | None,
        options: RunOptions,
        *,
        backlog: bool,
        is_orphaned: Callable[[], bool] = lambda: False,
    ) -> Run[Output]:
        _check_call(options, RunOptions)
        run = RunState(self._opening(prompt, options))
        if not self._tool_sources:
            check_tools(run, self._toolbox)
        kit = self._kit(options, options.get("approve") or self._approve)
        kit.is_orphaned = is_orphaned
        path = options.get("journal")
        journal = None if path is None else Journal.create(path, run.opening, kit.secrets)
        return _set_going(run, kit, journal, None, options, backlog=backlog)

    def _opening(self, prompt: Prompt | None, options: RunOptions) -> Opening:
        messages, task = histories.opening(self._system, options.get("history") or (), prompt)
        limits = options.get("limits")
        return Opening(
            machine=self._machine,
            settings=self._settings if limits is None else evolve(self._settings, limits=limits),
            messages=tuple(messages),
            task=task,
            instruction=self._answer.instruction if self._answer else "",
            traits={
                name: Traits(each.waits, each.exempt, each.cosmetic)
                for name, each in self._toolbox.tools.items()
                if each.waits or each.exempt or each.cosmetic
            },
            id=os.urandom(8).hex(),
            model=models.name_of(options.get("model") or self._models.own),
            launch=self._models.described(
                self._launch, options.get("model"), options.get("resolver")
            ),
        )

    def _kit(
        self, options: ResumeOptions, approve: Approver | None, needs_model: bool = True
    ) -> Kit:
        wanted = options.get("model") or self._models.own
        model = (
            self._models.get(wanted, options.get("resolver")) if needs_model else models.NO_MODEL
        )
        secrets = models.secrets_of(model, (*LINEAGE.get().secrets, *self._toolbox.secrets))
        return Kit(
            model=model,
            toolbox=self._toolbox,
            tool_sources=self._tool_sources,
            tool_places=self._tool_cap.places() if self._tool_cap else None,
            hooks=self._hooks,
            hook_timeout=self._hook_timeout,
            answer=self._answer,
            approve=approve,
            steering_source=options.get("steering_source"),
            follow_up_source=options.get("follow_up_source"),
            state=options.get("state"),
            tracer=self._tracer.keeping_out(secrets),
            secrets=secrets,
        )


def _check_call(options: Mapping[str, object], kind: type) -> None:
    for key in options.keys() - kind.__annotations__.keys():
        raise TypeError(f"There is no option {key!r}.{suggestion(key, kind.__annotations__)}")
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise FsmAgentError(
            "Starting a run needs a running event loop. Elsewhere, use run_sync or resume_sync."
        ) from None


def _set_going(
    run: RunState,
    kit: Kit,
    journal: Journal | None,
    decisions: Mapping[int, bool | str] | None,
    options: ResumeOptions,
    *,
    backlog: bool,
) -> Run[Any]:
    listeners = Listeners(backlog=backlog)
    session = Session(run, kit, listeners, journal, decisions, options.get("on_event"))
    return Run(run, session, listeners, options.get("signal"))
