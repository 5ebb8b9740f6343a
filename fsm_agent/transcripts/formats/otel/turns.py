"""Makes turns of a run's steps. A call may show in a reply, in its own span and in later input."""

from collections import defaultdict, deque

from attrs import Factory, define

from fsm_agent.conversation.messages import HARNESS
from fsm_agent.transcripts.formats.otel import messages
from fsm_agent.transcripts.formats.otel.messages import Call, Said
from fsm_agent.transcripts.formats.otel.spans import Span
from fsm_agent.transcripts.formats.otel.steps import TOOL_NAME, Step

_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "ai.toolCall.args",
    "traceloop.entity.input",
    "input.value",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "ai.toolCall.result",
    "traceloop.entity.output",
    "output.value",
)


@define
class Turn:
    span: Span | None  # of its model call
    before: list[Said]  # what the model was told since the last turn
    replies: list[Said] = Factory(list)  # empty if the reply is not recorded
    calls: list[Call] = Factory(list)


class Turns:
    """The turns of one run, from its steps in the order they began."""

    def __init__(self, first: Step) -> None:
        self.first, self.line = first, first.span.line
        self.turns: list[Turn] = []
        self.failures = 0  # attempts at a model call that gave no reply
        self.earlier: list[str] = []  # the ids of the calls in the history that the run began with
        self.others: list[Span] = []  # of no known kind, though they seem to be about a call
        self._by_id: dict[str, Call] = {}
        self._unrun = defaultdict[str, deque[Call]](deque)  # of the latest turn, by name
        self._told: dict[str, list[str]] = {}  # the latest text of each role
        self._before: list[Said] = []
        self._agent: Step | None = None

    def add(self, step: Step) -> None:
        self.line = min(self.line, step.span.line)
        if step.role == "tool":
            self._add_tool_call(step.span)
        elif step.role == "unknown":
            self.others.append(step.span)
        else:
            self._add_model_call(step)

    def _add_model_call(self, step: Step) -> None:
        span, (sent, made) = step.span, messages.exchange(step.span)
        if span.failed and not made:
            self.failures += 1
            return
        last = self.turns[-1].span if self.turns else None
        reply_id = span.get("gen_ai.response.id")
        overlaps = last and span.start < last.end
        if last and overlaps and reply_id and reply_id == last.get("gen_ai.response.id"):
            if not self.turns[-1].replies:  # two libraries traced one call
                self._add_replies(self.turns[-1], made)
            return
        if step.agent is not self._agent and self.turns and not (sent or self.turns[-1].calls):
            self._before.append(Said("user"))  # another task, whose text is not recorded
        self._agent = step.agent
        self._read_input(sent)
        self._add_replies(self._begin(span), made)

    def _add_tool_call(self, span: Span) -> None:
        named = span.get(*TOOL_NAME) or span.name.removeprefix("execute_tool").strip()
        name = str(named or "unknown")
        call_id, unrun = str(span.get(*_CALL_ID) or ""), self._unrun[name]
        while unrun and unrun[0].time is not None:
            unrun.popleft()
        call = self._by_id.get(call_id)
        if not call or call.time is not None:
            # A framework may give a call an id of its own.
            call = unrun[0] if unrun else None
        if not call:
            turn = self.turns[-1] if self.turns and self.turns[-1].span else self._begin(None)
            self._add_call(turn, call := Call(call_id, name, None))
        if call.arguments is None:
            call.arguments = messages.text(span.get(*_ARGUMENTS))
        if (result := messages.text(span.get(*_RESULT))) is not None:
            call.result = result
        call.failed, call.time = span.failed, span.end

    def _begin(self, span: Span | None) -> Turn:
        self.turns.append(Turn(span, self._before))
        self._before = []
        self._unrun.clear()
        return self.turns[-1]

    def _add_call(self, turn: Turn, call: Call) -> None:
        turn.calls.append(call)
        self._unrun[call.name].append(call)
        if call.id:
            self._by_id[call.id] = call

    def _add_replies(self, turn: Turn, made: list[Said]) -> None:
        for said in made:
            turn.replies.append(said)
            for call in said.calls:
                self._add_call(turn, call)
            self._add_results(said)

    def _add_results(self, said: Said) -> None:
        for call_id, text in said.results:
            latest = self.turns[-1].calls if self.turns else []
            call = self._by_id.get(call_id) or next((x for x in latest if x.result is None), None)
            if call and call.result is None:
                call.result = text

    def _read_input(self, sent: list[Said]) -> None:
        """Take what is new from a request, which as a rule holds the whole conversation again."""
        for said in sent:
            if said.role == "system" and not self.turns:
                self._before.append(said)
        start = self._first_new(sent)
        for said in sent[start:]:
            self._add_results(said)
            if said.role == "assistant":
                self._recover(said)
            elif said.role == "user" and (said.texts or not said.results):
                # Some frameworks record the task alone, with every request.
                working = self.turns and self.turns[-1].calls
                if not (working and not start and said.texts == self._told.get("user")):
                    said.name = HARNESS if said.results else said.name
                    self._before.append(said)
                self._told["user"] = said.texts

    def _first_new(self, sent: list[Said]) -> int:
        replies = [at for at, said in enumerate(sent) if said.role == "assistant"]
        if not self.turns or not any(turn.span for turn in self.turns[:1] + self.turns[-1:]):
            task = max((at for at, said in enumerate(sent) if _is_task(said)), default=0)
            start = max((at + 1 for at in replies if at < task), default=0)
            for call in (call for said in sent[:start] for call in said.calls):
                self.earlier.append(call.id)
                self._by_id.setdefault(call.id, Call(call.id, call.name, None, "", time=0))
            return start
        # Go back over the replies whose calls are news: their spans are missing.
        while len(replies) > 1 and self._is_news(sent[replies[-2]]):
            replies.pop()
        if len(replies) > 1 and self.turns[-1].replies and self._is_news(sent[replies[-1]]):
            replies.pop()  # the results of the last known reply are news too
        return replies[-1] if replies else 0

    def _is_news(self, said: Said) -> bool:
        ids = [call.id for call in said.calls if call.id]
        return bool(ids) and not any(each in self._by_id for each in ids)

    def _recover(self, said: Said) -> None:
        """Take from an earlier reply, as a request repeats it, what its own spans lack."""
        turn = self.turns[-1] if self.turns else None
        is_blank = turn and not turn.replies and not (turn.calls and self._is_news(said))
        if turn and is_blank:
            turn.replies.append(said)
            ran = len(turn.calls)
            for at, call in enumerate(said.calls):
                known = turn.calls[at] if not call.id and at < ran else self._by_id.get(call.id)
                if known is None:
                    self._add_call(turn, call)
                elif known.arguments is None:
                    known.arguments = call.arguments
        elif not turn or self._is_news(said) or (said.calls and not turn.span and not self._by_id):
            self._add_replies(self._begin(None), [said])


def joined(runs: list[list[Step]]) -> list[Turns]:
    """The turns of each run.

    Where no span surrounds a loop, each call has a trace of its own. So a trace that takes up the
    calls of an earlier one goes on with that run.
    """
    found, maker = list[Turns](), dict[str, Turns]()
    for run in runs:
        turns = next((maker[each] for each in _taken_up(run[0]) if each in maker), None)
        if not turns:
            found.append(turns := Turns(run[0]))
        known = len(turns.turns)
        for step in run:
            turns.add(step)
        maker |= {x.id: turns for turn in turns.turns[known:] for x in turn.calls if x.id}
    for turns in found:
        turns.earlier = [each for each in turns.earlier if each not in maker]
    return found


def _taken_up(step: Step) -> list[str]:
    """The ids of the calls that a step outside any agent runs, or whose results it sends."""
    if step.above:
        return []
    if step.role == "tool":
        return [str(step.span.get(*_CALL_ID))]
    for said in reversed(messages.exchange(step.span)[0]):
        if said.role == "assistant" or _is_task(said):
            return [call.id for call in said.calls]
    return []


def _is_task(said: Said) -> bool:
    return said.role == "user" and not said.results and said.name != HARNESS
