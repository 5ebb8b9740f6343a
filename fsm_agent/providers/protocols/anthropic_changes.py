"""Tells Claude of new tools and instructions in system messages, and leaves the rest as it was."""

import os
from collections.abc import Sequence

from attrs import define, evolve, field, frozen

from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers.protocols.offer import Offer
from fsm_agent.providers.protocols.values import Json, encode

_WITHDRAWN = "These earlier instructions no longer apply:"
_ADDED = "These instructions apply from now on:"


@frozen
class _Change:
    """The offer from `place` on, where `note` follows the message `after`."""

    offer: Offer
    place: int
    after: Message
    note: bytes

    def fits(self, messages: Sequence[Message]) -> bool:
        """Whether the note is still between that message and a reply, as the server demands."""
        match messages[self.place - 1 : self.place + 1]:
            case [after, Message(role="assistant") as reply]:
                return after == self.after and bool(reply.tool_calls or reply.content.strip())
        return False


@define
class Changes:
    """One run's first offer to a model, and its changes. Where one does not fit, it starts anew."""

    _declared: Sequence[ToolSchema] = ()
    _first: Offer = field(factory=Offer)
    _later: list[_Change] = field(factory=list)

    def tell(
        self, offer: Offer, declared: Sequence[ToolSchema], messages: Sequence[Message]
    ) -> Offer:
        """The first offer, with the notes that turn it into this one."""
        later = [each for each in self._later if each.place != len(messages)]  # if sent again
        fits = declared == self._declared and all(each.fits(messages) for each in later)
        if blocks := _difference(later[-1].offer if later else self._first, offer):
            fits = fits and bool(messages) and messages[-1].role != "assistant"
            if fits:
                note = b"," + encode({"role": "system", "content": blocks})
                later.append(_Change(offer, len(messages), messages[-1], note))
        if not (fits and self._first.tools):
            self._declared, self._first, later = declared, offer, []
        self._later = later
        if not self._first.tools:  # a request may not defer all of its tools
            return offer
        shown = {tool.name for tool in self._first.tools}
        return evolve(
            offer,
            prompts=self._first.prompts,
            tools=declared,
            deferred=[tool.name for tool in declared if tool.name not in shown],
            notes={each.place: each.note for each in later},
        )


def _difference(old: Offer, new: Offer) -> list[Json]:
    had, has = (dict.fromkeys(tool.name for tool in each.tools) for each in (old, new))
    blocks: list[Json] = [
        {"type": kind, "tool": {"type": "tool_reference", "name": name}}
        for kind, names, others in (("tool_removal", had, has), ("tool_addition", has, had))
        for name in names
        if name not in others
    ]
    paragraphs = [each.prompt.split("\n\n") for each in (old, new)]
    shared = len(os.path.commonprefix(paragraphs))  # noqa: RUF071  (text, not paths)
    for heading, each in zip((_WITHDRAWN, _ADDED), paragraphs, strict=True):
        if text := "\n\n".join(each[shared:]).strip():
            blocks.append({"type": "text", "text": f"{heading}\n\n{text}"})
    return blocks
