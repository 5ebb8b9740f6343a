"""What a reader of one format provides."""

from collections.abc import Callable

from attrs import frozen

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields


@frozen
class Format:
    """A run is a list of items (messages, events or steps), perhaps inside a wrapping object.

    `owns` says whether an item can only be of this format. It must not fail.
    `read` tells the builder about the items; the wrapper is empty if there is none.
    `unwrap` gives the items if the record is a wrapper peculiar to this format.
    `session` gives the id of the session that an item opens, so that joined logs come apart.
    """

    name: str
    owns: Callable[[Fields], bool]
    read: Callable[[list[Fields], Fields, Builder], None]
    unwrap: Callable[[Fields], list[Fields] | None] = lambda record: None
    session: Callable[[Fields], str | None] = lambda item: None
