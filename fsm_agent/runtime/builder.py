"""Starts and resumes runs from an agent's settings, model, tools and hooks."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import define, evolve, field

from fsm_agent.conversation import history as histories
from fsm_agent.conversation.history import Prompt
from fsm_agent.conversation.messages import Message
from fsm_agent.conversation.repeats import Traits
from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.core.machine import RULE_GUARDS, Machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import FsmAgentError
from fsm_agent.providers.prices import Price
from fsm_agent.result import Result
from fsm_agent.rules.history import carried, thinned
from fsm_agent.runtime import models
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.hooks import Methods
from fsm_agent.runtime.journal import resume
from fsm_agent.runtime.journal.file import Journal
from fsm_agent.runtime.journal.resume import Approvals, Denials, Resumption
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.lineup import Candidate, Lineup, limits_dollars
from fsm_agent.runtime.listeners import Listeners, Tracer
from fsm_agent.runtime.loop import Log
from fsm_agent.runtime.mailbox import Mailbox
from fsm_agent.runtime.models import Models
from fsm_agent.runtime.options import ResumeOptions, RunOptions
from fsm_agent.runtime.phases import with_choices
from fsm_agent.runtime.resources import (
    NO_PARENT,
    PARENT_RUN,
    Approver,
    ParentRun,
    Resources,
    Secrets,
    check_tools,
)
from fsm_agent.runtime.run import Run
from fsm_agent.runtime.session import Session
from fsm_agent.runtime.state import RunState
from fsm_agent.runtime.timing import Cap
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import suggestion
from fsm_agent.tools import Toolbox, ToolSource
from fsm_agent.tools.answers import AnswerType

_NO_MODELS = Lineup(Candidate(models.NO_MODEL, ""))


@define(kw_only=True, eq=False, repr=False)
class RunBuilder:
    """The checked arguments of an `Agent`."""

    models: Models
    machine: Machine
    settings: Settings
    toolbox: Toolbox
    tool_sources: tuple[ToolSource, ...]
    tool_cap: Cap | None
    system: str
    answer: AnswerType[Any] | None
    check_output: Callable[[Any], object] | None = None
    hooks: Methods
    hook_timeout: float
    approve: Approver | None
    launch: Launch
    tracer: Tracer = field(factory=Tracer)

    def start(self, prompt: Prompt | None, options: RunOptions, *, backlog: bool) -> Run[Any]:
        check_options(options, RunOptions)
        run, resources = self.prepare(self.opening(prompt, options), options)
        path = options.get("journal")
        journal = None if path is None else Journal.create(path, run.opening, resources.secrets)
        return start_run(run, resources, journal, None, options, backlog=backlog)

    def prepare(
        self, opening: Opening, options: RunOptions, parent: ParentRun = NO_PARENT
    ) -> tuple[RunState, Resources]:
        """A new run and what it uses, checked. Nothing is started or written."""
        run = RunState(opening)
        if not self.tool_sources:
            check_tools(run.settings, run, self.tools_for(run.settings))
        approver = options.get("approve") or self.approve
        return run, self.resources(options, approver, True, run.settings, parent)

    def resume(
        self,
        source: StrPath | Result[Any],
        approve: Approvals | Approver,
        deny: Denials,
        given: ResumeOptions,
    ) -> Run[Any]:
        check_options(given, ResumeOptions)
        journal, run, options = resume.pick_up(source)
        try:
            options.update({k: v for k, v in given.items() if v is not None})  # type: ignore[typeddict-item]
            resources, resumed = self.prepare_resume(run, approve, deny, options)
            if journal is not None:
                journal.blank(run.opening, resources.secrets)
        except BaseException:
            if journal is not None:
                journal.close()
            raise
        return start_run(run, resources, journal, resumed, options, backlog=True)

    def prepare_resume(
        self,
        run: RunState,
        approve: Approvals | Approver,
        deny: Denials,
        options: RunOptions,
        parent: ParentRun = NO_PARENT,
        within: Limits | None = None,  # further limits
    ) -> tuple[Resources, Resumption]:
        """What a run that was picked up goes on with, checked. It completes `options`."""
        if callable(approve):
            options["approve"], approve = approve, ()
        decisions = resume.decisions_on(run, approve, deny)
        guards = Settings() if run.ended else resume.guards_of(self.settings, self.machine, run)
        guards = guards if within is None else guards.tightened(Settings(limits=within))
        resume.check_folder(run, self.launch)
        launch = run.opening.launch
        if launch.model_chosen and not options.get("model"):
            options["model"] = run.opening.model
        # An approver that the run had put aside must not take over.
        approver = options.get("approve") or (None if launch.approver_chosen else self.approve)
        settings = evolve(run.settings, limits=run.settings.tightened(guards).limits)
        resources = self.resources(options, approver, not run.ended, settings, parent)
        return resources, Resumption(decisions, guards)

    def opening(
        self, prompt: Prompt | None, options: RunOptions, seen: Sequence[Message] | None = None
    ) -> Opening:
        """The rules count from `seen` in place of the history, which may have been compacted."""
        system, history = options.get("system"), options.get("history") or ()
        checks.arguments(checks.text, system=system)
        system = self.system if system is None else system
        messages, task = histories.opening(system, history, prompt)
        ledger = None
        for book in self.settings.rulebooks:
            counted = messages
            if seen is not None:
                counted = [*seen, *messages[bool(system) + len(list(history)) :]]
            ledger = carried(
                book, counted, partial(resume.arguments_of, self.toolbox), len(counted)
            )
            messages = thinned(book, messages)
        limits, approver = options.get("limits"), options.get("approve")
        checks.arguments(checks.function, approve=approver)
        launch = evolve(
            self.launch,
            limits=self.launch.limits or self.settings.limits,
            approver_chosen=None not in (approver, self.approve) and approver != self.approve,
        )
        return Opening(
            machine=self.machine,
            settings=evolve(
                self.settings,
                limits=self.settings.limits if limits is None else limits,
                need_approval=self.toolbox.need_approval,
            ),
            messages=tuple(messages),
            task=task,
            ledger=ledger,
            instruction=self.answer.instruction if self.answer else "",
            traits={
                name: Traits(each.waits, each.exempt, each.cosmetic)
                for name, each in self.toolbox.tools.items()
                if each.waits or each.exempt or each.cosmetic
            },
            id=os.urandom(8).hex(),
            model=models.name_of(options.get("model") or self.models.own),
            launch=self.models.described(launch, options.get("model"), options.get("resolver")),
        )

    def tools_for(self, settings: Settings) -> Toolbox:
        """The agent's tools, with those that the phases add."""
        return with_choices(self.toolbox, settings.phased)

    def resources(
        self,
        options: ResumeOptions,
        approve: Approver | None,
        needs_model: bool = True,
        settings: Settings | None = None,  # of the run
        parent: ParentRun = NO_PARENT,
    ) -> Resources:
        settings = settings or self.settings
        for needed in RULE_GUARDS if parent.ruled_by else ():
            self.machine.require(needed, "the rules of the agent above")
        prices, lineup = {**parent.prices, **self.models.prices}, _NO_MODELS
        if needs_model:
            chosen, resolver = options.get("model"), options.get("resolver")
            lineup = self.models.lineup(settings, prices, chosen, resolver)
            if parent.needs_prices or limits_dollars(settings):
                self.check_prices(lineup, settings, prices)
        of_sources = (key for each in self.tool_sources for key in getattr(each, "secrets", ()))
        fixed = models.secrets_of(lineup.own.model, (*self.toolbox.secrets, *of_sources))
        secrets = Secrets([each.model for each in lineup], fixed, PARENT_RUN.get().secrets)
        return Resources(
            lineup=lineup,
            prices=prices,
            parent=parent,
            is_orphaned=parent.has_ended,
            confirm=parent.confirm,
            toolbox=self.tools_for(settings),
            tool_sources=self.tool_sources,
            tool_places=self.tool_cap.places() if self.tool_cap else None,
            hooks=self.hooks,
            hook_timeout=self.hook_timeout,
            answer=self.answer,
            check_output=self.check_output,
            approve=approve,
            steering_source=options.get("steering_source"),
            follow_up_source=options.get("follow_up_source"),
            state=options.get("state"),
            tracer=self.tracer.keeping_out(secrets),
            secrets=secrets,
        )

    def check_prices(self, lineup: Lineup, settings: Settings, prices: Mapping[str, Price]) -> None:
        """Raise `ConfigError` if a model of this run, or of any sub-agent, has no price."""
        lineup.check_prices(settings)
        for each in self.toolbox.tools.values():
            if isinstance(agent := each.agent, RunBuilder):
                known = {**prices, **agent.models.prices}
                agent.check_prices(
                    agent.models.lineup(agent.settings, known), agent.settings, known
                )


def check_options(options: Mapping[str, object], kind: type) -> None:
    for key in options.keys() - kind.__annotations__.keys():
        raise TypeError(f"There is no option {key!r}.{suggestion(key, kind.__annotations__)}")
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise FsmAgentError(
            "Starting a run needs a running event loop. Elsewhere, use run_sync or resume_sync."
        ) from None


def start_run(
    run: RunState,
    resources: Resources,
    journal: Log | None,
    resumed: Resumption | None,
    options: RunOptions,
    *,
    backlog: bool,
) -> Run[Any]:
    listeners, mailbox = Listeners(backlog=backlog), Mailbox()
    session = Session(run, resources, listeners, journal, resumed, options, mailbox)
    return Run(run, session, mailbox, listeners, options.get("signal"))
