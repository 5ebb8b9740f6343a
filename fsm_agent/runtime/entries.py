"""The inputs of a run: an `Opening`, then entries. The same inputs always give the same run."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
from attrs import field, frozen

from fsm_agent.conversation import repeats
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.conversation.repeats import Finding, Traits
from fsm_agent.core.events import Event
from fsm_agent.core.machine import Machine
from fsm_agent.core.rules import Breach
from fsm_agent.core.settings import Settings
from fsm_agent.result import ParsedCall
from fsm_agent.rules.engine import Outcome
from fsm_agent.rules.ledger import Saved
from fsm_agent.runtime.launch import Launch


@frozen(kw_only=True)
class Opening:
    """What a run starts with. It is the first line of a journal."""

    machine: Machine
    settings: Settings
    messages: tuple[Message, ...]
    task: int = 0  # where in `messages` this run's prompt begins
    instruction: str = ""  # added to the system prompt as the model sees it
    traits: Mapping[str, Traits] = field(factory=dict)
    id: str = ""
    model: str = ""
    launch: Launch = field(factory=Launch)
    ledger: Saved | None = None  # what the rules have seen in earlier runs, and the phase
    detector: int = repeats.VERSION


class Ruling(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the engine worked out for a call. A resume or a replay applies it as it stands."""

    call: str = ""  # its slot. A sub-agent's call has the slots of the calls above it: "2/0"
    breaches: tuple[Breach, ...] = ()
    if_lost: Outcome | None = None  # applied if it starts, and its result never comes
    outcome: Outcome | None = None
    faults: tuple[str, ...] = ()  # the conditions that failed on their data, with the causes
    ledger: Saved | None = None  # of the rules that a resume adds


class Child(msgspec.Struct, frozen=True):
    """A sub-agent that has paused: its journal's lines since its last pause, and its open calls."""

    lines: tuple[str, ...]
    pending: tuple[ParsedCall, ...]


@frozen
class Entry:
    """An event for the machine, with the text and other data that only the record needs."""

    event: Event
    message: Message | None = None  # a reply, a result, or queued input
    usage: Usage | None = None  # the event's `tokens` and `dollars`, itemised
    text: str = ""  # an error, a reason, or amended arguments
    notes: Mapping[int, str] | None = None  # by slot: why a call is invalid, or was denied
    finding: Finding | None = None
    # By slot, for each valid call: the arguments that validation added or changed.
    changes: Mapping[int, dict[str, Any]] | None = None
    guards: Settings | None = None  # which hold from this step on, beside those of the run
    ruling: Ruling | None = None
    child: Child | None = None
    below: Mapping[str, bool | str] | None = None  # decisions on sub-agents' calls, by pending id


def charged(usage: Usage | None) -> dict[str, Any]:
    """The facts with which an event counts this usage.

    Dollars are rounded up to a binary fraction, so that sums are exact and 8 x 0.1 reaches 0.8.
    """
    if usage is None:
        return {}
    dollars = math.ceil(usage.dollars * 2**40) / 2**40 if usage.dollars else 0
    return {"tokens": usage.total_tokens, "dollars": dollars}
