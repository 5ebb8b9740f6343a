"""Tells apart the sessions in a log whose items each name their own."""

from collections import defaultdict
from collections.abc import Callable

from fsm_agent.transcripts.fields import Fields

# The first of these that a log has is the one that counts.
_KEYS = (
    "conversation_id",
    "conversationId",
    "thread_id",
    "threadId",
    "session_id",
    "sessionId",
    "sessionID",
)


def by_session(items: list[Fields], counts: Callable[[Fields], bool]) -> dict[str, list[Fields]]:
    """The items of each session. One that names none, or does not count, goes with the one before.

    A session that takes up a line of another, as a resumed one does, is a part of that one.
    """
    named = [_names(item) if counts(item) else {} for item in items]
    if not (key := min(set().union(*named), key=_KEYS.index, default=None)):
        return {"": items}
    current = next(names[key] for names in named if key in names)
    runs = defaultdict[str, list[Fields]](list)
    of_name, of_line = dict[str, str](), dict[str, str]()
    for item, names in zip(items, named, strict=True):
        if name := names.get(key):
            parent = item.json("parentUuid") or item.json("logicalParentUuid")
            current = of_name.setdefault(name, of_line.get(parent, name))
        if "uuid" in item:
            of_line[item.json("uuid")] = current
        runs[current].append(item)
    return runs


def _names(item: Fields) -> dict[str, str]:
    return {
        key: str(holder[key])
        for holder in (item.data.get("metadata"), item.data.get("info"), item.data)
        if isinstance(holder, dict)
        for key in holder.keys() & _KEYS
        if isinstance(holder[key], str | int) and holder[key] != ""
    }
