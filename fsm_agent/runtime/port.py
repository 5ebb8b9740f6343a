"""How the work of a run talks to its host."""

from typing import Protocol

from fsm_agent import events as news
from fsm_agent.conversation.messages import Message
from fsm_agent.core.effects import Queue
from fsm_agent.runtime.entries import Entry


class Port(Protocol):
    def post(self, entry: Entry) -> None:
        """Hand the loop an entry. Entries are taken in the order posted."""

    def post_from_thread(self, entry: Entry) -> None:
        """The same, from any thread."""

    def note_waiting(self, entry: Entry) -> None:
        """Post a `call_waits`, if the spec has that event and `make_durable` would cover it."""

    def offer(self, queue: Queue, message: Message) -> bool:
        """Post steering or a follow-up, unless its queue is full."""

    def publish(self, event: news.Event) -> None:
        """Tell the listeners."""

    def is_watched(self) -> bool:
        """Whether anyone hears of changes of state, and so of their order among the deltas."""

    async def settle(self) -> None:
        """Wait until the loop has taken all that was posted. If that ends the run, never return."""

    async def make_durable(self) -> None:
        """Wait until the journal would survive a power cut."""
