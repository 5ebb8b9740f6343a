"""The names, fields and fixed values that journals and Temporal histories store.

Unlike the other checks of saved files this one reads internal modules, so it follows their moves.
"""

import enum
from typing import Literal, get_args, get_origin

import attrs

from fsm_agent import AtMost, NeverAfter, Patterns, Requires, Usage
from fsm_agent.conversation.repeats import Finding, Traits
from fsm_agent.core.control import Control
from fsm_agent.core.effects import EFFECTS
from fsm_agent.core.events import EVENTS
from fsm_agent.core.settings import Settings
from fsm_agent.runtime.launch import Launch


def stored_names():
    """Maps each record, each of its fields and each fixed value to whether it is required."""
    records = {f"event {name}": kind for name, kind in EVENTS.items()}
    records |= {f"effect {name}": kind for name, kind in EFFECTS.items()}
    records |= {"settings": Settings, "control": Control, "usage": Usage}
    records |= {"traits": Traits, "finding": Finding, "launch": Launch}
    records |= {"policy requires": Requires, "policy never_after": NeverAfter}
    records |= {"policy at_most": AtMost, "policy argument": Patterns}
    found = dict.fromkeys(records, False)
    for name, kind in records.items():
        found |= _parts(name, kind)
    return dict(sorted(found.items()))


def _parts(path, kind):
    if get_origin(kind) is Literal:
        yield from ((f"{path}={value}", False) for value in get_args(kind))
    elif get_origin(kind):
        for each in get_args(kind):
            yield from _parts(path, each)
    elif isinstance(kind, enum.EnumType):
        yield from ((f"{path}={each.value}", False) for each in kind)
    elif isinstance(kind, type) and attrs.has(kind):
        for field in attrs.fields(attrs.resolve_types(kind)):
            yield f"{path}.{field.name}", field.default is attrs.NOTHING
            if f"{path}.{field.name}" != "settings.policies":  # each kind is listed on its own
                yield from _parts(f"{path}.{field.name}", field.type)
