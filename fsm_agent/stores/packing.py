"""Takes a run's opening apart, so that only what is new is stored, and puts it together again.

Messages are kept as JSON objects with commas between them. The checksum is that of the whole first
line, so a change to any of its pieces shows.
"""

import functools
import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from attrs import evolve

from fsm_agent.conversation.chat_format import from_chat, to_chat
from fsm_agent.conversation.messages import Message
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.journal.format import Encoder
from fsm_agent.stores.tables import SHARED, Text

# What reading a damaged store can raise.
DAMAGE = (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError)

Edit = tuple[int, int] | str  # a start and a count among the old pieces, or a new piece

_SEAM = "],"
_encode = msgspec.json.Encoder().encode

KEPT_KEYS = 100
_KEY_DIGITS = 16


class Head(msgspec.Struct, frozen=True):
    """A stored opening."""

    fields: msgspec.Raw  # of the first line, but for those below
    texts: tuple[str, str, str]  # the digests of the spec, the settings and the system prompt
    base: int  # the history is this run's context, and the messages of the runs after it
    ledger: list[Edit]  # from that of the run before
    crc: int


class Seen(msgspec.Struct, frozen=True):
    """What the rules had seen at the end of a run."""

    run: int
    labels: list[str]  # of its rules, memories and phases
    ledger: dict[str, Any]


class Carry(msgspec.Struct, omit_defaults=True):
    """What the next run needs of the earlier ones, beside their messages. It is overwritten."""

    base: int = 0  # the last run that was compacted
    texts: tuple[str, ...] = ()  # those of the last opening
    ledger: str = ""  # likewise, as JSON
    seen: list[Seen] = []  # the latest for each label
    asked: list[str] = []  # the ids that have awaited approval
    key: str = ""  # a digest of the sender's id for the last prompt
    older_keys: tuple[str, ...] = ()  # the beginnings of those before it, newest first

    def has_had(self, key: str) -> bool:
        return bool(key) and (key == self.key or key[:_KEY_DIGITS] in self.older_keys)

    def note_prompt(self, key: str) -> None:
        if self.key:
            self.older_keys = (self.key[:_KEY_DIGITS], *self.older_keys)[: KEPT_KEYS - 1]
        self.key = key


def pack(
    opening: Opening, secrets: Iterable[str], key: bytes, history: bytes, known: int, carry: Carry
) -> tuple[bytes, bytes, list[Text], Carry]:
    """The head, the new messages and texts, and the next carry. `history` has `known` messages."""
    start = system_length(opening.messages)
    own = (*opening.messages[:start], *opening.messages[start + known :])
    data = Encoder(evolve(opening, messages=own), secrets).head()
    messages, ledger = data.pop("messages"), data.pop("ledger", None)
    texts = [
        _spec(data.pop("spec")),
        _text(SHARED, _encode(data.pop("settings"))),
        _text(key, listed(messages[:start])),
    ]
    fields, prompt = _encode(data), listed(messages[start:])
    ledger = "" if ledger is None else _encode(ledger).decode()
    body = _body(fields, [each.data for each in texts], joined(history, prompt), ledger)
    digests = texts[0].digest, texts[1].digest, texts[2].digest
    edits = _edits(carry.ledger, ledger)
    head = Head(msgspec.Raw(fields), digests, carry.base, edits, zlib.crc32(body))
    new = [each for each in texts if each.digest not in carry.texts]
    return _encode(head), prompt, new, msgspec.structs.replace(carry, texts=digests, ledger=ledger)


def first_line(head: Head, texts: Mapping[str, bytes], messages: bytes, ledger: str) -> bytes:
    body = _body(bytes(head.fields), [texts[each] for each in head.texts], messages, ledger)
    return b'%s,"crc":%d}\n' % (body[:-1], head.crc)


def edited(old: str, edits: Iterable[Edit]) -> str:
    pieces = old.split(_SEAM)
    return _SEAM.join(
        each if isinstance(each, str) else _SEAM.join(pieces[each[0] : each[0] + each[1]])
        for each in edits
    )


def system_length(messages: Sequence[Message]) -> int:
    """How many messages the system prompt has."""
    return next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))


def listed(data: Sequence[object]) -> bytes:
    return _encode(data)[1:-1]


def joined(*lists: bytes) -> bytes:
    return b",".join(filter(None, lists))


def written(messages: Iterable[Message], encoder: Encoder) -> bytes:
    return listed(encoder.blanked([to_chat(each) for each in messages]))


def read(data: bytes) -> list[Message]:
    return [from_chat(each) for each in msgspec.json.decode(b"[%s]" % data)]


def _body(fields: bytes, texts: Sequence[bytes], messages: bytes, ledger: str) -> bytes:
    spec, settings, system = texts
    rest = b',"ledger":%s' % ledger.encode() if ledger else b""
    parts = (fields[:-1], settings, joined(system, messages), spec, rest)
    return b'%s,"settings":%s,"messages":[%s],"spec":%s%s}' % parts


def _text(owner: bytes, data: bytes) -> Text:
    return Text(owner, hashlib.sha256(data).hexdigest()[:32], data)


@functools.lru_cache(maxsize=8)
def _spec(text: str) -> Text:
    return _text(SHARED, _encode(text))


def _edits(old: str, new: str) -> list[Edit]:
    """A ledger is mostly that of the run before, and each of its entries ends with `_SEAM`."""
    pieces = old.split(_SEAM)
    places = {piece: at for at, piece in enumerate(pieces)}
    found: list[Edit] = []
    for piece in new.split(_SEAM) if new else ():
        last = found[-1] if found else ""
        if not isinstance(last, str) and pieces[sum(last) : sum(last) + 1] == [piece]:
            found[-1] = last[0], last[1] + 1
        else:
            found.append((places[piece], 1) if piece in places else piece)
    return found
