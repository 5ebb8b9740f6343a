"""One replay, turn by turn, for the terminal."""

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from fsm_agent.cli.common import plain
from fsm_agent.conversation.messages import Message
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.replay import findings
from fsm_agent.transcripts.replay.report import Violation
from fsm_agent.transcripts.replay.timeline import Decision, DetailedReplay, Frame, Item

STYLES = {"good": "green", "warn": "yellow", "bad": "red", "muted": "dim"}
MAX_TURNS = 200  # of a longer run, only the turns at its ends and around its findings are shown
CONTEXT = 3  # turns on each side of a finding
MAX_FINDINGS = 200
MAX_LINES = 44  # of messages in one turn

_GUTTER = 7


def timeline(detailed: DetailedReplay, width: int) -> Iterator[Text]:
    replay = detailed.replay
    yield plain(f"{preview(replay.id, 200)} ({replay.format}): {findings.size(replay)}", "bold")
    by_turn = itertools.groupby(detailed.timeline.frames, lambda frame: frame.turn)
    turns = [list(frames) for _, frames in by_turn]
    wanted = _turns_to_show(turns)
    for (shown, played), group in itertools.groupby(
        enumerate(turns), lambda each: (each[0] in wanted, _played(each[1]))
    ):
        stretch = [frames for _, frames in group]
        if played and shown:
            for frames in stretch:
                yield from _turn(frames, max(width - _GUTTER, 40))
        elif stretch[0][0].turn <= replay.turns:
            why = "left out here; --html shows all" if played else "that would not have happened"
            number = sum(frames[0].turn <= replay.turns for frames in stretch)
            yield plain(f"{'…':>{_GUTTER - 2}}  {counted(number, 'turn')} {why}", "dim")
    text, tone = findings.ending(replay)
    yield plain(f"Ending: {text}", f"bold {STYLES[tone]}")
    for text, tone in findings.findings(replay):
        yield plain(text, STYLES[tone])
    for violation in replay.violations:
        yield plain(f"Turn {violation.turn:,}: {violation}.", "red")
    for note in replay.notes:
        yield plain(f"Note: {note}.", "dim")


def _played(frames: Sequence[Frame]) -> bool:
    return any(frame.rows for frame in frames)


def _turns_to_show(turns: Sequence[Sequence[Frame]]) -> set[int]:
    played = [at for at, frames in enumerate(turns) if _played(frames)]
    if len(played) <= MAX_TURNS:
        return set(played)
    eventful = [
        at
        for at in played
        if any(not isinstance(item, Message) for frame in turns[at] for item in frame.items)
    ]
    centres = (played[0], *eventful[:MAX_FINDINGS], played[-1])
    return {at + offset for at in centres for offset in range(-CONTEXT, CONTEXT + 1)} & {*played}


def _turn(frames: Sequence[Frame], width: int) -> Iterator[Text]:
    label, messages = f"{frames[0].turn}", 0
    for item in (item for frame in frames if frame.rows for item in frame.items):
        for text, style in _lines(item):
            messages += isinstance(item, Message)
            if isinstance(item, Message) and messages > MAX_LINES:
                if messages > MAX_LINES + 1:
                    continue
                text, style = "… more calls and results; --html shows all", "dim"
            shown = preview(text, width) if isinstance(item, Message) else preview(text, 400)
            yield plain(f"{label:>{_GUTTER - 2}}  ", "dim") + plain(shown, f"not dim {style}")
            label = ""


def _lines(item: Item) -> Iterator[tuple[str, str]]:
    match item:
        case Violation():
            yield f"! {item}", "bold red"
        case Decision(kind="move"):
            yield f"» {item}", "bold magenta"
        case Decision() if not item.completes:
            yield f"! {item}", "bold red" if item.kind == "refusal" else "bold yellow"
        case Message(role="assistant"):
            if item.content.strip() or not item.tool_calls:
                yield f"model: {item.content.strip() or '(empty)'}", ""
            yield from ((f"→ {call.name} {call.arguments}", "cyan") for call in item.tool_calls)
        case Message(role="tool"):
            text = f"← {item.name}: {item.content.strip() or '(empty)'}"
            yield text, "red" if item.is_error else "dim"
        case Message(role="user") if item.from_person:
            yield f"person: {item.content}", "bold"
        case Message(role="user"):
            yield f"harness: {item.content}", "dim"
