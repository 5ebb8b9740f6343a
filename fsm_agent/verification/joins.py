"""Finds the rows of a spec that join what the fixed searches vary apart.

A topic is something that a guard reads and that most searches hold still, such as the steering
queue. Rows that join topics get a search in which those topics vary freely, all at once.
"""

from typing import NamedTuple

from fsm_agent.core.budgets import BUDGETS
from fsm_agent.spec.table import Row, Spec

Topics = frozenset[str]

TOPICS = {
    "steering_queued": "steering",
    "follow_up_queued": "follow_ups",
    "last_turn_over": "last_turn",
    "not_yet_corrected": "corrected",
    "can_compact": "compacted",
    "can_retry": "retries",
    "can_fall_back": "fallback",
    **dict.fromkeys(("summary_wanted", "summary_due"), "summaries"),
    "wait_outlasts_budget": "elapsed",
    **{budget.guard: budget.counter for budget in BUDGETS},
    **dict.fromkeys(("nudge_due", "reprompt_due", "stop_due", "answer_sent_back"), "ladder"),
    **dict.fromkeys(("awaits_verdict", "rule_refuses", "approval_missing"), "rules"),
    **dict.fromkeys(("may_not_finish", "move_due", "finish_due"), "phases"),
    **dict.fromkeys(("spent_phase_leads_on", *(each.stay_guard for each in BUDGETS)), "stays"),
}
_OF_STAYS = {budget.stay_guard: budget.counter for budget in BUDGETS if budget.fact}
_OF_EVENTS = {"ruled": "rules", "counted": "phases", "call_paused": "pauses"}
# These topics have narrow searches of their own, which are made for the rows of these events.
_HOMES = {
    "ladder": ("next",),
    "rules": ("ruled",),
    "phases": ("next", "replied", "counted"),
    "stays": ("next",),
}


class Join(NamedTuple):
    topics: Topics
    events: frozenset[str]  # of the rows that join them


def joins(spec: Spec) -> list[Join]:
    """The sets of topics that need a search, without those that a larger one includes."""
    found = set[tuple[Topics, str]]()
    for row in spec.rows:
        topics = _topics(row) | _on_entry(spec, row.source)
        away = any(row.event not in _HOMES.get(each, (row.event,)) for each in topics)
        if len(topics) > 1 or away:
            spent = {_OF_STAYS[each] for each in row.guards if each in _OF_STAYS}
            found.add((topics | spent, row.event))
    largest = {topics for topics, _ in found if not any(topics < other for other, _ in found)}
    return [
        Join(each, frozenset(event for topics, event in found if topics <= each))
        for each in sorted(largest, key=sorted)
    ]


def _topics(row: Row) -> Topics:
    found = [_OF_EVENTS.get(row.event), *map(TOPICS.get, row.guards)]
    return frozenset(filter(None, found))


def _on_entry(spec: Spec, state: str) -> Topics:
    """The topics of every row that enters a state."""
    ways = [_topics(row) for row in spec.rows if row.target == state]
    return frozenset.intersection(*ways) if ways and state != spec.initial else frozenset()
