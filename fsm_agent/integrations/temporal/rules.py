"""What a run's rules need on a worker, beyond the handlers that every run uses.

Any worker may get any job. So one that has further rules adds them to the run before it works, and
the one that starts a call judges it once more.
"""

import msgspec

from fsm_agent.conversation import wording
from fsm_agent.core import effects, events
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.integrations.temporal.guards import NEEDS_APPROVAL, denial
from fsm_agent.rules import engine
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.handlers.rules import RuledCall, report
from fsm_agent.runtime.journal.format import redacted
from fsm_agent.runtime.journal.resume import Resumption
from fsm_agent.runtime.resources import Work
from fsm_agent.runtime.state import RunState
from fsm_agent.support.text import clip


def check_storable(settings: Settings, secrets: tuple[str, ...]) -> None:
    """Workers read the rules back from the history, where a blanked key would change them."""
    stored = Settings.from_dict(redacted(settings.to_dict(), secrets))
    for book, read in zip(settings.rulebooks, stored.rulebooks, strict=True):
        if (book.without_phases(), book.outline()) != (read.without_phases(), read.outline()):
            raise ConfigError(
                "A rule, a memory or a phase holds a provider's key, which cannot be stored in "
                "Temporal. Use a Python function for that condition."
            )


def must_add(effect: effects.Operation, run: RunState, settings: Settings) -> bool:
    """Whether the agent has rules that the run must get before this effect is performed."""
    if not isinstance(effect, effects.CallModel | effects.Judge | effects.StartTool):
        return False
    guards = _rules_of(settings)
    run.opening.machine.check(guards)
    return len(run.settings.tightened(guards).rulebooks) > len(run.settings.rulebooks)


def note_not_started(effect: effects.Operation, work: Work) -> None:
    """Keep a call that is put off from counting as lost."""
    if isinstance(effect, effects.StartTool):
        event = events.CallWaits(operation=effect.operation, slot=effect.slot, waiting=True)
        if event.for_spec(work.run.opening.machine.spec):
            work.reporter.post(Entry(event))


def recovery(work: Work, settings: Settings) -> Entry:
    """The `recovered` entry, with the agent's further rules and the move of a lost call."""
    return Resumption({}, _rules_of(settings)).entry(work.run, work.resources.toolbox)


async def refusal(effect: effects.Operation, work: Work) -> Entry | None:
    """The answer to a call that the rules no longer allow.

    Its verdict may be old, or from a worker with another `state`. It counts as it is judged here.
    """
    run = work.run
    if not isinstance(effect, effects.StartTool) or not run.control.slots[effect.slot].call.ruled:
        return None
    ledgers, call = run.record.ledgers, run.record.calls[effect.slot]
    ruling = await RuledCall(work, effect.slot, work).judge()
    if refused := [(x.rule, x.advice) for x in ruling.breaches if x.action == "refuse"]:
        text = clip(wording.broke(refused), 10_000)
    elif engine.verdict(ruling.breaches) == "ask" and not run.control.slots[effect.slot].approved:
        text = wording.denied(NEEDS_APPROVAL)
    else:
        is_new = any(each not in ledgers.breaches for each in ruling.breaches)
        if is_new or ruling.if_lost != ledgers.if_lost.get(ruling.call):
            await report(work, ruling)
        return None
    return denial(effect, call, text, msgspec.structs.replace(ruling, if_lost=None))


def _rules_of(settings: Settings) -> Settings:
    return Settings(rulebooks=tuple(each.without_phases() for each in settings.rulebooks))
