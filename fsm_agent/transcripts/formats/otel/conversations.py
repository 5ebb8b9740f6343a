"""Sorts steps into conversations. One may take many traces, and a trace may hold several."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice, pairwise, takewhile

from fsm_agent.transcripts.formats.otel import messages
from fsm_agent.transcripts.formats.otel.messages import Call, Said
from fsm_agent.transcripts.formats.otel.steps import Step
from fsm_agent.transcripts.formats.otel.turns import Turns, call_of, prefixes

_CONVERSATION = "gen_ai.conversation.id"
_MAX_RIVALS = 200  # of the conversations that share a request or a call's id, the latest are tried


def joined(runs: list[list[Step]]) -> list[Turns]:
    """The turns of each conversation."""
    found = _Conversations()
    for run in runs:
        found.add(run)
    return found.all


class _Conversations:
    def __init__(self) -> None:
        self.all: list[Turns] = []
        self._named: dict[str, Turns] = {}
        # By the hash of its latest request, and by the id, or else the key, of its latest calls.
        self._open = defaultdict[object, dict[Turns, None]](dict)
        self._keys: dict[Turns, set[object]] = {}
        self._here: dict[Turns, None] = {}  # those of the run being added, the latest last

    def add(self, run: list[Step]) -> None:
        self._here = {}
        for step in run:
            is_model = step.role not in ("tool", "unknown")
            sent, made = messages.exchange(step.span) if is_model else ([], [])
            if not (turns := self._home(step, sent)):
                self.all.append(turns := Turns(step))
                turns.is_beside = bool(self._here)
            known = len(turns.turns)
            turns.add(step, sent, made)
            self._here.pop(turns, None)
            self._here[turns] = None
            if name := _name(step):
                self._named[name], turns.name = turns, name
            if is_model and len(turns.turns) > known:
                # An application may keep only the texts for the next task.
                texts = (said for said in sent if not (said.calls or said.results))
                keys, calls = {turns.asked, prefixes(texts)[-1]} - {0}, turns.turns[-1].calls
                self._file(turns, {*keys, *(call.id or call.key for call in calls)})
        # One that was left in the middle may in truth have gone on as the next.
        for before, turns in pairwise(self._here):
            turns.unrelated += before.waits and before.end <= turns.first.span.start

    def _file(self, turns: Turns, keys: set[object]) -> None:
        for key in self._keys.get(turns, ()):
            del self._open[key][turns]
        self._keys[turns] = keys
        for key in keys:
            self._open[key][turns] = None

    def _home(self, step: Step, sent: list[Said]) -> Turns | None:
        """The conversation that a step goes on with, if any."""
        span, latest = step.span, next(reversed(self._here), None)
        if latest and (step.above or step.role == "unknown" or latest.repeats(span)):
            return latest
        named = self._named.get(name := _name(step))
        if latest and name and latest.name not in ("", name):
            return named
        if named and span.start >= named.end and (not latest or named in self._here):
            return named
        if step.role == "tool":
            if len(self._here) == 1:
                return latest
            ran = call_of(span)
            rivals = _latest(self._here)
            if not (rivals or step.above):
                rivals = self._rivals(ran.id, step) or self._rivals(ran.key, step)
            return _best({x: _fit(ran, x) for x in rivals}) or latest
        found = self._continued(step, sent)
        if not latest or (found and found in self._here):
            return found
        if not latest.turns or span.failed:
            return latest
        last, task = latest.turns[-1], _task(sent)
        overlaps = bool(last.span and span.start < last.span.end)
        is_other = bool(task and latest.task and all(x.texts != latest.task for x in sent))
        if (overlaps and task and latest.task) or (is_other and (latest.waits or found)):
            return found
        latest.unrelated += overlaps or is_other
        return latest

    def _continued(self, step: Step, sent: list[Said]) -> Turns | None:
        """The conversation whose latest request and reply this request repeats."""
        hashes = prefixes(sent)
        replies = [at for at, said in enumerate(sent) if said.role == "assistant"]
        for at in reversed(replies):
            if rivals := self._rivals(hashes[at], step):
                reply = [*takewhile(lambda said: said.role == "assistant", sent[at:])]
                fits = {x: (fit, x in self._here) for x in rivals if (fit := _echo(reply, x))}
                if fits:
                    return max(fits, key=fits.__getitem__)
        # With a history that was cut or rewritten, only the ids of the latest calls are left.
        for call in sent[replies[-1]].calls[:1] if replies else ():
            task = _task(sent[: replies[-1]])
            rivals = [x for x in self._rivals(call.id, step) if not task or x.task in (None, task)]
            return _best({x: _fit(call, x) for x in rivals})
        return None

    def _rivals(self, key: object, step: Step) -> list[Turns]:
        """A sub-agent may be given the history of an agent that is still at work."""
        found = _latest(self._open.get(key, {}))
        return [x for x in found if not step.above or step.span.start >= x.end]


def _latest(found: dict[Turns, None]) -> list[Turns]:
    return [*islice(reversed(found), _MAX_RIVALS)]


def _name(step: Step) -> str:
    """The recorded id of its conversation. A sub-agent may carry that of its caller."""
    name = step.span.get(_CONVERSATION) or (step.agent and step.agent.span.get(_CONVERSATION))
    return "" if isinstance(step.run, Step) else str(name or "")


def _task(sent: list[Said]) -> list[str] | None:
    return next((said.texts for said in reversed(sent) if said.is_task), None)


def _echo(reply: list[Said], turns: Turns) -> int:
    """How well a reply in a request fits a conversation's latest one. 0 is not at all."""
    if not turns.turns[-1].replies:
        return 1
    if calls := [call for said in reply for call in said.calls]:
        return _fit(calls[0], turns)
    return 2 * (_words(reply) == _words(turns.turns[-1].replies))


def _words(reply: Iterable[Said]) -> str:
    return "".join("".join(text.split()) for said in reply for text in said.texts)


def _fit(call: Call, turns: Turns) -> int:
    """How well a call fits one of a conversation's latest turn. 0 is not at all."""
    return max(
        (
            1 + (each.key == call.key) + 2 * bool(call.id and each.id == call.id)
            for turn in turns.turns[-1:]
            for each in turn.calls
            if each.name == call.name
            # A tool's span may have an id of the framework's own.
            and (
                each.time is None if call.time else each.id == call.id or not (each.id and call.id)
            )
        ),
        default=0,
    )


def _best(fits: dict[Turns, int]) -> Turns | None:
    """The earliest of those that fit best. It is marked if there are several."""
    most = max(fits.values(), default=0)
    best = [turns for turns, fit in fits.items() if fit and fit == most]
    if len(best) > 1:
        best[-1].is_guess = True
    return best[-1] if best else None
