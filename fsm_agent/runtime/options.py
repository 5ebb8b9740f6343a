"""What can be set for one run. docs/runs.md describes each option."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fsm_agent.conversation.history import Input
    from fsm_agent.core.budgets import Limits
    from fsm_agent.events import Event
    from fsm_agent.providers import Model
    from fsm_agent.runtime.models import Resolver
    from fsm_agent.runtime.resources import Approver, Source
    from fsm_agent.stores import Conversation
    from fsm_agent.support.files import StrPath
    from fsm_agent.support.signal import CancelSignal


class ResumeOptions(TypedDict, total=False):
    signal: CancelSignal | None
    state: Any
    on_event: Callable[[Event], Any] | None
    steering_source: Source | None
    follow_up_source: Source | None
    model: str | Model | None
    resolver: Resolver | None


class RunOptions(ResumeOptions, total=False):
    history: Iterable[Input] | None
    journal: StrPath | None
    conversation: Conversation | None
    limits: Limits | None
    system: str | None
    approve: Approver | None
