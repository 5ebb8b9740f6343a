"""Compares what a reader made of a run with the run itself, and says what it seems to have lost.

No reader has to ask for this, and it knows no format, so it also holds for a log that was taken for
another agent's.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from fsm_agent.conversation.messages import Message
from fsm_agent.support.text import counted, encodable, preview
from fsm_agent.transcripts import call_shapes
from fsm_agent.transcripts.call_shapes import Shape
from fsm_agent.transcripts.fields import Fields, parsed
from fsm_agent.transcripts.formats.reader import Reader
from fsm_agent.transcripts.transcript import Transcript, is_unrecorded

_Losses = Iterator[tuple[int, str]]  # each a line and what was lost


def with_losses(transcript: Transcript, reader: Reader) -> Transcript:
    """The transcript with its warnings, and with what an audit of it cannot see."""

    def placed(line: int, what: str) -> str:
        return encodable(f"{transcript.file}, line {line}: read as {reader.name}, {what}.")

    warnings = [*_unread_calls(reader), *_skipped_records(reader)]
    warnings = warnings or [*_calls_in_text(transcript, reader), *_empty_replies(transcript)]
    if guesses := reader.guesses:
        what = f"{counted(len(guesses), 'result')} named no tool that was called, and went by order"
        warnings.append((guesses[0], what))
    hidden = reader.hidden.copy()
    if strays := reader.strays:
        if len(strays) >= len(reader.made) and not warnings:
            warnings.append((strays[0], f"no call was found for {counted(len(strays), 'result')}"))
        else:
            hidden["calls of which only the result is recorded"] = len(strays)
    results = [each for each in transcript.messages if each.role == "tool"]
    if (missing := sum(map(is_unrecorded, results))) > max(len(results) / 2, 1):
        hidden["results that are not recorded"] = missing
    return evolve(
        transcript,
        warnings=tuple(placed(*each) for each in (*reader.doubts, *warnings)),
        blind_spots=tuple(
            placed(transcript.line, f"the audit could not see {what} ({count:,})")
            for what, count in hidden.items()
            if count
        ),
    )


class _Read:
    """The calls that a reader found, and the objects that it accounted for."""

    def __init__(self, reader: Reader) -> None:
        # Where no call was found at all, even the records that should hold none are searched.
        self._passed = reader.explained | (reader.routine if reader.made else set())
        self._by_id = defaultdict[str, set[str]](set)
        self._by_item = defaultdict[int, set[str]](set)
        self._by_name = defaultdict[str, set[str]](set)
        self._arguments: dict[str, set[str]] = {}
        for recorded_id, call, item in reader.made:
            self._by_id[recorded_id].add(call.name)
            self._by_item[item].add(call.name)
            self._by_name[call.name].add(call.arguments)

    def passes(self, value: dict[str, Any]) -> bool:
        return id(value) in self._passed

    def has(self, shape: Shape, item: Fields) -> bool:
        """Whether this is one of the calls, or a record that repeats one."""
        name, here = encodable(shape.name), self._by_item.get(id(item.data), set())
        if known := [self._by_id[each] for each in shape.ids if each in self._by_id]:
            return shape.arguments is None or not name or any(name in each for each in known)
        if shape.ids and "" not in self._by_id:
            return False
        if not name or name in here:
            return bool(here)
        if name not in self._arguments:
            self._arguments[name] = set(map(_canonical, self._by_name.get(name, ())))
        written = self._arguments[name]
        return bool(written) if shape.arguments is None else _canonical(shape.arguments) in written


def _canonical(arguments: Any) -> str:
    value = parsed(arguments)
    return repr((arguments if value is None else value) or {})


def _unread_calls(reader: Reader) -> _Losses:
    read, ours = _Read(reader), {id(item.data) for item in reader.items}
    around = {
        key: call_shapes.decoded(value)
        for key, value in reader.wrapper.data.items()
        if key not in ("tools", "functions")
    }
    lost = [
        (item.line, shape)
        for item, passed in (
            *((item, read.passes) for item in reader.items),
            (evolve(reader.wrapper, data=around), lambda x: id(x) in ours or read.passes(x)),
        )
        for shape in call_shapes.shapes_in(item.data, item.path, passed)
        if not read.has(shape, item)
    ]
    if lost:
        line, first = lost[0]
        count = len({shape.ids or at for at, (_, shape) in enumerate(lost)})
        name = f" to {preview(first.name, 60)!r}" if first.name else ""
        place = f" at {preview(first.path, 120)}" if first.path else ""
        more = f", and {count - 1:,} more" if count > 1 else ""
        yield line, f"what looks like a tool call{name}{place} was left out{more}"


def _skipped_records(reader: Reader) -> _Losses:
    unknown, total = reader.unknown, len(reader.items)
    if not (len(unknown) > total / 2 or not reader.turns):
        unknown = [each for each in unknown if call_shapes.is_about_tools(each[1])]
    if unknown:
        kinds = [repr(preview(kind, 40)) for kind in dict.fromkeys(kind for _, kind in unknown)]
        amount = f"{len(unknown):,} of {counted(max(total, len(unknown)), 'record')}"
        yield unknown[0][0], f"{amount} could not be understood: {', '.join(kinds[:5])}"


def _calls_in_text(transcript: Transcript, reader: Reader) -> _Losses:
    """Replies that made no call, yet were written or answered as if they had."""
    turns, turn, ended = [], 0, Message("assistant")
    for message, after in itertools.pairwise((*transcript.messages, ended)):
        turn += message.role == "assistant"
        if message.role != "assistant" or message.tool_calls:
            continue
        if reader.made and after.role == "assistant":
            continue
        fenced = bool(reader.made) and reader.reads_text and "```" in message.content
        marked = fenced or call_shapes.has_marked_call(message.content)
        shaped = after.role != "assistant" and call_shapes.may_be_call(message.content)
        answered = after.role != "assistant" and call_shapes.may_be_result(after.content)
        # Beside real calls, one in the text is a model's slip unless a result follows it.
        if (marked or shaped) and answered if reader.made else marked or shaped or answered:
            turns.append(turn)
    if turns:
        more = f", and in {len(turns) - 1:,} more" if len(turns) > 1 else ""
        what = f"what looks like a tool call in the text of turn {turns[0]:,} was left out{more}"
        yield transcript.line, what


def _empty_replies(transcript: Transcript) -> _Losses:
    replies = [each for each in transcript.messages if each.role == "assistant"]
    empty = sum(not (each.content or each.tool_calls) for each in replies)
    if empty > max(len(replies) / 2, 1) and not any(transcript.usage):
        yield transcript.line, f"neither text nor calls were found in {empty:,} of the replies"
