"""A writable copy of `Control`, on which the guards and actions of one step work."""

from operator import attrgetter

from attrs import define, field, fields

from fsm_agent.core.control import Control, Counters
from fsm_agent.core.effects import Effect
from fsm_agent.core.events import Event
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import Row

_counters = attrgetter(*(each.name for each in fields(Counters)))


@define
class Cursor(Counters):
    """The counters, with the event being taken and the rows and effects of this step so far."""

    settings: Settings = field(kw_only=True)
    event: Event = field(kw_only=True)
    rows: list[Row] = field(factory=list, kw_only=True)
    effects: list[Effect] = field(factory=list, kw_only=True)


def thaw(control: Control, settings: Settings, event: Event) -> Cursor:
    return Cursor(*_counters(control), settings=settings, event=event)


def freeze(cursor: Cursor) -> Control:
    return Control(*_counters(cursor))
