"""One replay, turn by turn, for the terminal."""

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from fsm_agent.cli.common import plain
from fsm_agent.conversation.messages import Message
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.replay import findings
from fsm_agent.transcripts.replay.passages import Exchange, Passage, passages
from fsm_agent.transcripts.replay.timeline import Decision, DetailedReplay

STYLES = {"good": "green", "warn": "yellow", "bad": "red", "muted": "dim"}
MAX_TURNS = 200  # of a longer run, only the turns at its ends and around its findings are shown
CONTEXT = 3  # turns on each side of a finding
MAX_FINDINGS = 200
MAX_MESSAGES = 22  # and calls in one turn, not counting those with a finding

_GUTTER = 7
_LONGEST_FINDING = 400

_Lines = Iterator[tuple[str, str]]  # each with its style


def timeline(detailed: DetailedReplay, width: int) -> Iterator[Text]:
    replay, phases = detailed.replay, detailed.timeline.phases
    yield plain(f"{preview(replay.id, 200)} ({replay.format}): {findings.size(replay)}", "bold")
    turns = [[*each] for _, each in itertools.groupby(passages(detailed), lambda x: x.turn)]
    wanted = _turns_to_show(turns)
    for (shown, played), group in itertools.groupby(
        enumerate(turns), lambda each: (each[0] in wanted, _played(each[1]))
    ):
        stretch, phase = [turn for _, turn in group], None
        if played and shown:
            for turn in stretch:
                now = phases.get(turn[0].turn)
                yield from _turn(turn, None if now == phase else now, max(width - _GUTTER, 40))
                phase = now
        elif number := sum(turn[0].turn <= replay.turns for turn in stretch):
            why = "after the divergence" if replay.divergence else "that would not have happened"
            why = "left out here; --html shows all" if played else why
            yield plain(f"{'…':>{_GUTTER - 2}}  {counted(number, 'turn')} {why}", "dim")
    text, tone = findings.ending(replay)
    yield plain(f"Ending: {text}", f"bold {STYLES[tone]}")
    for text, tone in findings.findings(replay):
        yield plain(text, STYLES[tone])
    for violation in replay.violations:
        yield plain(f"Turn {violation.turn:,}: {violation}.", "red")
    for note in replay.notes:
        yield plain(f"Note: {note}.", "dim")


def _played(turn: Sequence[Passage]) -> bool:
    return any(each.played for each in turn)


def _turns_to_show(turns: Sequence[Sequence[Passage]]) -> set[int]:
    played = [at for at, turn in enumerate(turns) if _played(turn)]
    if len(played) <= MAX_TURNS:
        return set(played)
    eventful = [at for at in played if any(each.is_finding for each in turns[at])]
    centres = (played[0], *eventful[:MAX_FINDINGS], played[-1])
    return {at + offset for at in centres for offset in range(-CONTEXT, CONTEXT + 1)} & {*played}


def _turn(turn: Sequence[Passage], phase: str | None, width: int) -> Iterator[Text]:
    lines = [] if phase is None else [(f"phase: {preview(phase, width - 7)}", "magenta")]
    messages = 0
    for passage in (each for each in turn if each.played):
        messages += not passage.is_finding
        if passage.is_finding or messages <= MAX_MESSAGES:
            lines += [(preview(text, width), style) for text, style in _said(passage)]
            lines += [(preview(text, _LONGEST_FINDING), style) for text, style in _found(passage)]
    if messages > MAX_MESSAGES:
        lines.append((f"… {messages - MAX_MESSAGES:,} more in this turn; --html shows all", "dim"))
    label = str(turn[0].turn or "past")
    for text, style in lines:
        yield plain(f"{label:>{_GUTTER - 2}}  ", "dim") + plain(text, f"not dim {style}")
        label = ""


def _said(passage: Passage) -> _Lines:
    match passage.item:
        case Exchange(call, result, amended):
            yield f"→ {call.name} {call.arguments}", "cyan"
            if amended:
                yield f"changed to {amended}", "cyan"
            if result:
                text = f"← {call.name}: {result.content.strip() or '(empty)'}"
                yield text, "red" if result.is_error else "dim"
        case Message(role="assistant", content=text):
            yield f"model: {text.strip() or '(empty)'}", ""
        case Message(role="user", content=text) as message:
            yield (
                (f"person: {text}", "bold") if message.from_person else (f"harness: {text}", "dim")
            )


def _found(passage: Passage) -> _Lines:
    if passage.repeat == 1:
        yield f"↻ a loop starts here, and comes round {len(passage.loop):,} times", "yellow"
    for breach in passage.breaches:
        yield f"! {breach}", "bold red"
        if breach.violation.advice:
            yield breach.violation.advice, "red"
    if isinstance(decision := passage.item, Decision) and not decision.completes:
        is_move = decision.kind == "move"
        yield (f"» {decision}", "bold magenta") if is_move else (f"! {decision}", "bold yellow")
        if decision.cause:
            yield f"cause: {decision.cause}", "yellow"
