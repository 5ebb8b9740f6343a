"""Finds undeclared events, and rows and states that no run reaches."""

from collections.abc import Collection, Iterator

from fsm_agent.core.events import EVENTS
from fsm_agent.core.settings import Settings
from fsm_agent.spec.table import Row, Spec
from fsm_agent.verification.explorer import Exploration, Finding


def undeclared(exploration: Exploration) -> Iterator[Finding]:
    """The events that a state neither handles, ignores nor forbids, with a path to it if any."""
    spec, settings = exploration.machine.spec, exploration.search.settings
    declared = {(row.source, row.event) for row in spec.rows} | spec.ignored | spec.illegal
    needed = [name for name, kind in EVENTS.items() if not kind.optional or name in spec.events]
    for state in spec.states:
        if missing := [event for event in needed if (state, event) not in declared]:
            message = f"{state} neither handles, ignores nor forbids: {', '.join(missing)}."
            rests = [
                at for at, each in enumerate(exploration.systems) if each.control.state == state
            ]
            events = (*exploration.path(rests[0]), EVENTS[missing[0]]()) if rests else ()
            yield Finding("undeclared_event", message, settings, events, subject=state)


def cut_off(spec: Spec) -> Iterator[Finding]:
    """States and rows that no run can reach, whatever its guards say."""
    hidden = dict(_hidden_rows(spec))
    reached = [spec.initial]
    for state in reached:  # the list grows as it is walked
        targets = [row.target for row in spec.rows if row.source == state and row not in hidden]
        reached += [each for each in dict.fromkeys(targets) if each and each not in reached]
    for row, earlier in hidden.items():
        yield _unreachable(row, f"the row on line {earlier.line} always comes first")
    for state in spec.states:
        if state not in reached:
            yield _unreachable_state(state)


def not_taken(spec: Spec, taken: Collection[Row]) -> Iterator[Finding]:
    """States and rows that no search reached."""
    entered = {spec.initial, *(row.target for row in taken)}
    yield from (_unreachable_state(state) for state in spec.states if state not in entered)
    for row in spec.rows:
        if row.source in entered and row not in taken:
            yield _unreachable(row, "no run within the bounds takes it")


def _hidden_rows(spec: Spec) -> Iterator[tuple[Row, Row]]:
    before: dict[tuple[str, str], list[Row]] = {}
    for row in spec.rows:
        rivals = before.setdefault((row.source, row.event), [])
        if earlier := next((each for each in rivals if {*each.guards} <= {*row.guards}), None):
            yield row, earlier
        rivals.append(row)


def _unreachable(row: Row, cause: str) -> Finding:
    message = f"the row on line {row.line} ({row}) is never taken: {cause}."
    return Finding("unreachable", message, Settings(), subject=f"line {row.line}")


def _unreachable_state(state: str) -> Finding:
    return Finding("unreachable", f"no run enters the state {state}.", Settings(), subject=state)
