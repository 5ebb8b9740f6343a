"""Replays a journal: first as recorded, then under any overrides."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from attrs import evolve

from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.core.events import Received
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError, JournalError
from fsm_agent.rules.facts import Facts
from fsm_agent.runtime.journal.file import MAX_BYTES
from fsm_agent.runtime.journal.format import MARK, Decoder
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.transcripts.replay.audit import Audit
from fsm_agent.transcripts.replay.comparison import CHANGED, ComparingHost
from fsm_agent.transcripts.replay.new_rules import NewRules
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.report import JOURNAL, Divergence, Replay, Violation, WhatIf
from fsm_agent.transcripts.replay.timeline import DetailedReplay
from fsm_agent.transcripts.replay.what_if import WhatIfHost, first_change
from fsm_agent.transcripts.transcript import JournalFile

_OPENING = f'{{"{MARK}"'.encode()
_TORN = "the last line is torn, and was left out: line {}"
_UNFINISHED = "the run crashed or is still going, so it is replayed to where it stands: {}"
_OTHER_SPEC = "The journal's spec cannot enforce these rules, so this is under the bundled spec."
_STALE = "past the first change, the rules are taken to judge as recorded"
_UNPRICED = "the journal records no cost, so the dollar budget does not apply"
_UNSEEN = "the journal lacks the calls of sub-agents, so new rules neither judge nor count them"


def journals_in(source: JournalFile) -> Iterator[JournalFile]:
    """Split journals that were joined with `cat`. The second is FILE#2, with its own line 1."""
    number = 0

    def place(line: bytes) -> int:
        nonlocal number
        number += line.removeprefix(codecs.BOM_UTF8).startswith(_OPENING)
        return max(number, 1)

    every = (line for piece in source.lines for line in piece.splitlines(keepends=True))
    for ordinal, lines in itertools.groupby(every, place):
        yield JournalFile(source.file if ordinal == 1 else f"{source.file}#{ordinal}", lines)


def play_journal(source: JournalFile, overrides: Overrides) -> DetailedReplay:
    decoder = Decoder(within_limit(source), source.file)
    lines = list(decoder)
    recorded = ComparingHost(decoder.opening, lines)
    divergence, run = recorded.first_divergence(), recorded.run
    if divergence is None and not decoder.opening_intact:
        divergence = Divergence(0, 1, CHANGED)
    try:
        result = None if divergence else run.result()
    except (ValueError, LookupError) as error:
        raise decoder.damage(lines[-1].number if lines else 1, str(error).rstrip(".")) from None
    notes = [_TORN.format(decoder.torn)] if decoder.torn else []
    if not (divergence or run.ended or run.asking):
        notes.append(_UNFINISHED.format(run.control.state))
    replies = [line.entry.message for line in lines if line.entry.event.name == "received"]
    replay = Replay(
        file=source.file,
        id=decoder.opening.id,
        format=JOURNAL,
        turns=len(replies),
        tool_calls=tuple(call.name for each in replies if each for call in each.tool_calls),
        stop_reason=result.stop_reason if result and (run.ended or run.asking) else None,
        usage=sum((line.entry.usage for line in lines if line.entry.usage), Usage()),
        divergence=divergence,
        notes=tuple(notes),
        result=result,
    )
    if divergence is None and not overrides.given and run.settings.rulebooks:
        replay = evolve(replay, violations=_violations(recorded, Settings(), None))
    if divergence:
        recorded.timeline.add_unplayed(x.entry.message for x in lines if x.entry.message)
    if divergence or not overrides.given:
        return recorded.timeline.complete(replay)
    return _what_if(replay, recorded, overrides)


def _what_if(replay: Replay, recorded: ComparingHost, overrides: Overrides) -> DetailedReplay:
    try:
        host = WhatIfHost(recorded, overrides)
        host.follow()
    except SlowPatternError:
        raise
    except ConfigError as error:
        raise JournalError(f"{replay.file}: laid over this journal's settings, {error}") from None
    run, timeline, notes = host.run, host.timeline, replay.notes
    what_if = first_change(recorded.timeline.decisions, timeline.decisions)
    result = run.result() if run.ended or run.asking or what_if.turn is None else None
    old = recorded.run.opening.settings.policies
    added = [each for each in timeline.settings.policies if each not in old]
    if what_if.turn is not None and timeline.frames and timeline.frames[-1].turn > what_if.turn:
        notes += ("past the first change, the model is taken to go on as recorded",)
        notes += (_STALE,) if run.settings.rulebooks and host.rules is None else ()
    if host.rules and timeline.settings.rulebooks and _has_sub_agents(recorded):
        notes += (_UNSEEN,)
        if what_if.turn is None:
            what_if = WhatIf(None, "Nothing would have changed, unless in a sub-agent.")
    if timeline.settings.limits.dollars and replay.usage.total_tokens and not replay.usage.dollars:
        notes += (_UNPRICED,)
    if host.replaces_spec:
        what_if = evolve(what_if, message=f"{what_if.message} {_OTHER_SPEC}")
    replay = evolve(
        replay,
        stop_reason=result.stop_reason if result and (run.ended or run.asking) else None,
        tokens_saved=max(recorded.run.control.tokens - run.control.tokens, 0) if run.ended else 0,
        violations=_violations(recorded, evolve(timeline.settings, policies=added), host.rules),
        what_if=what_if,
        notes=notes,
        result=result,
    )
    timeline.add_unplayed(x.entry.message for x in recorded.steps if x.entry.message)
    return timeline.complete(replay)


def _violations(
    recorded: ComparingHost, settings: Settings, rules: NewRules | None
) -> tuple[Violation, ...]:
    """Of the calls that ran. Without new rules, no condition is worked out."""
    if rules is None:
        audit = Audit(evolve(settings, rulebooks=()), _as_recorded, kept=None)
    else:
        audit = Audit(settings, rules.succeeded, rules.start, rules.kept)
    audit.add_run(recorded.batches)
    return tuple(audit.violations)


def _as_recorded(facts: Facts, result: Message) -> bool:
    return not result.is_error


def _has_sub_agents(recorded: ComparingHost) -> bool:
    events = (each.entry.event for each in recorded.steps)
    return any(call.spends for x in events if isinstance(x, Received) for call in x.calls)


def within_limit(source: JournalFile) -> Iterable[bytes]:
    size = 0
    for line in source.lines:
        if (size := size + len(line)) > MAX_BYTES:
            raise JournalError(f"{source.file}: a journal has at most {MAX_BYTES:,} bytes.")
        yield line
