"""The inputs of a run: an `Opening`, then entries. The same inputs always give the same run."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.conversation.repeats import Finding, Traits
from fsm_agent.core.events import Event
from fsm_agent.core.machine import Machine
from fsm_agent.core.settings import Settings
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


@frozen
class Entry:
    """An event for the machine, with the text and other data that only the record needs."""

    event: Event
    message: Message | None = None  # a reply, a result, or queued input
    usage: Usage | None = None  # the event's `tokens`, itemised
    text: str = ""  # an error, a reason, or amended arguments
    notes: Mapping[int, str] | None = None  # by slot: why a call is invalid, or was denied
    finding: Finding | None = None
    # By slot, for each valid call: the arguments that validation added or changed.
    changes: Mapping[int, dict[str, Any]] | None = None
    guards: Settings | None = None  # which hold from this step on, beside those of the run
