"""The six promises, checked on what was seen of one run."""

import contextlib
from collections.abc import Iterator

from attrs import evolve

from fsm_agent import events as news
from fsm_agent.core import effects
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import StopReason
from fsm_agent.errors import FsmAgentError, JournalError
from fsm_agent.providers.model import Request
from fsm_agent.runtime.journal.format import Decoder
from fsm_agent.spec.table import TERMINATED
from fsm_agent.testing import observation as seen
from fsm_agent.testing.calls import forbidden_calls, tool_results
from fsm_agent.testing.observation import Observation

LATEST_SECONDS = 0.1  # how long after its deadline a run may end

_MODEL_CALLS = frozenset({effects.CallModel.name, effects.Summarize.name})


class BrokenPromiseError(FsmAgentError, AssertionError):
    """A run broke a promise. `promise` is the name that `verify` has for it."""

    def __init__(self, promise: str, message: str) -> None:
        super().__init__(f"{promise}: {message}")
        self.promise = promise


def check_promises(observed: Observation) -> None:
    """Raise `BrokenPromiseError` if the run broke one of the six promises."""
    for check in (termination, budgets, tool_results, forbidden_calls, ladder, finality):
        for message in check(observed):
            raise BrokenPromiseError(check.__name__, message)


def termination(observed: Observation) -> Iterator[str]:
    told = [each.result.stop_reason for each in observed._evidence.of_kind(news.RunFinished)]
    reasons = [each for each in told if each != StopReason.PAUSED]
    if reasons != [observed.result.stop_reason]:
        yield f"the run ended as {observed.result.stop_reason}, and listeners were told {reasons}."
    if (count := sum(map(_is_the_end, observed.events))) != 1:
        yield f"the run entered {TERMINATED} {count} times."


def budgets(observed: Observation) -> Iterator[str]:
    limits, result = observed._evidence.settings.limits, observed.result
    for occurrence, replies, tokens, seconds in _spending(observed._evidence):
        if isinstance(occurrence, Request):
            for limit, used, unit in (
                (limits.iterations, replies, "replies"),
                (limits.tokens, tokens, "tokens"),
                (limits.seconds, seconds, "s"),
            ):
                if 0 < limit <= used:
                    yield f"a model call started after {used:.10g} {unit}, of {limit:.10g}."
        elif _is_the_end(occurrence) and 0 < limits.seconds < seconds - LATEST_SECONDS:
            yield f"the run went on for {seconds:g} s, of {limits.seconds:g}."
    replies = len(observed._evidence.of_kind(news.ReplyReceived))
    tokens = sum(each.usage.total_tokens for each in observed._evidence.of_kind(news.TokensSpent))
    if (result.iterations, result.usage.total_tokens) != (replies, tokens):
        yield (
            f"the result counts {result.iterations} replies and {result.usage.total_tokens} "
            f"tokens, and there were {replies} and {tokens}."
        )
    yield from _budgets_on_record(observed)
    yield from _budgets_of_stays(observed._evidence)


def _budgets_of_stays(evidence: seen.Evidence) -> Iterator[str]:
    book, phase, replies, tokens = evidence.settings.phased, evidence.first_phase, 0, 0
    for _, occurrence in evidence.timeline:
        match occurrence:
            case news.PhaseChanged(_, phase):
                replies = tokens = 0
            case news.ReplyReceived():
                replies += 1
            case news.TokensSpent(usage):
                tokens += usage.total_tokens
            case Request() if book and phase in book.phases:
                limits = book.phases[phase].limits
                if 0 < limits.iterations <= replies or 0 < limits.tokens <= tokens:
                    yield (
                        f"a model call started after {replies} replies and {tokens} tokens "
                        f"in the phase {phase}."
                    )


def _budgets_on_record(observed: Observation) -> Iterator[str]:
    """Holds each budget to the amounts that the journal's events report, whatever it measures."""
    limits = observed._evidence.settings.limits
    used = {budget: 0.0 for budget in BUDGETS if budget.fact and budget.limit(limits)}
    with contextlib.suppress(JournalError):  # `finality` reports that
        for line in Decoder(observed.journal.splitlines(keepends=True), "the journal"):
            for budget, total in used.items() if line.outcome.rows else ():
                amount = getattr(line.entry.event, budget.fact)
                used[budget] = total = max(total, amount) if budget.is_duration else total + amount
                if _MODEL_CALLS.intersection(line.outcome.effects) and total >= budget.limit(
                    limits
                ):
                    yield f"a model call started with {budget.key} spent: {total:.10g} were used."


def ladder(observed: Observation) -> Iterator[str]:
    evidence = observed._evidence
    detection = evidence.settings.loop_detection
    rungs = ["nudge", "strong nudge", "reprompt", "stop"]
    if detection.max_repeats_before_reprompt == detection.max_repeats_before_nudge + 1:
        rungs.remove("strong nudge")
    climbed, unshown, rung = set[str](), "", ""
    for _, occurrence in evidence.timeline:
        match occurrence:
            case news.InputDelivered():
                climbed.clear()
            case news.LoopDetected():
                unshown = rung = "strong nudge" if occurrence.strong else occurrence.rung
                below = rungs[: rungs.index(rung)] if rung in rungs else rungs[:1]
                if skipped := [each for each in below if each not in climbed]:
                    yield f"a {rung} came with no {skipped[0]} before it."
                climbed.add(rung)
            case Request() if unshown and "before_model_call" not in evidence.hooks:
                if not _shows_a_rung(occurrence, unshown):
                    yield f"the model was not shown the {unshown}."
                unshown = ""
    if (observed.result.stop_reason == StopReason.TOOL_LOOP_TERMINATED) != (rung == "stop"):
        yield f"the run ended as {observed.result.stop_reason}, and its last rung was {rung!r}."


def finality(observed: Observation) -> Iterator[str]:
    evidence, ended = observed._evidence, False
    for _, occurrence in evidence.timeline:
        if ended and isinstance(occurrence, Request):
            yield "a model call started after the end."
        if ended and isinstance(occurrence, seen.Executed):
            yield f"the tool {occurrence.call.name} started after the end."
        ended = ended or _is_the_end(occurrence)
    if observed.journal != evidence.journal_at_end:
        yield "the journal changed after the end."
    for task in evidence.tasks_left:
        yield f"a task outlived the run: {task}."
    if isinstance(evidence.resumed, JournalError):
        yield f"the journal cannot be read back: {evidence.resumed}"
        return
    # Input that crossed with the ending is handed back, and never reaches the journal.
    live = evolve(observed.result, undelivered=evidence.resumed.undelivered).to_dict()
    for name, value in evidence.resumed.to_dict().items():
        if live[name] != value:
            yield f"the result has {name} {live[name]!r}, and its journal gives {value!r}."


def _spending(evidence: seen.Evidence) -> Iterator[tuple[seen.Occurrence, int, int, float]]:
    """Each occurrence, with the least that had been used by then: replies, tokens and seconds.

    A crash takes with it whatever had not reached the journal.
    """
    replies = reported = told = 0
    seconds = before = 0.0
    saved, saved_seconds, counting = (replies, reported), seconds, True
    for now, occurrence in evidence.timeline:
        seconds, before = seconds + (now - before) * counting, now
        match occurrence:
            case seen.Answered(reply, usage):
                replies += reply is not None
                reported += usage.total_tokens if usage and usage.output_tokens else 0
            case news.TokensSpent(usage):
                told, saved = told + usage.total_tokens, (replies, reported)
            case news.StateChanged():
                saved_seconds, counting = seconds, True
            case news.ApprovalRequested() | news.RunFinished():
                counting = False
            case seen.Crashed():
                (replies, reported), seconds, counting = saved, saved_seconds, False
            case seen.Resumed():
                counting = True
        yield occurrence, replies, max(reported, told), seconds


def _shows_a_rung(request: Request, rung: str) -> bool:
    for message in reversed(request.messages):
        if message.role == "assistant":
            break
        if message.nudge:
            return message.content.endswith(message.nudge)
        if rung == "reprompt" and message.role == "user" and not message.from_person:
            return True
    return False


def _is_the_end(occurrence: seen.Occurrence) -> bool:
    return isinstance(occurrence, news.StateChanged) and occurrence.target == TERMINATED
