"""Makes turns of a run's steps. A call may show in a reply, in its own span and in later input."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from attrs import Factory, define

from fsm_agent.conversation.messages import HARNESS
from fsm_agent.transcripts.fields import Fields, parsed
from fsm_agent.transcripts.formats.otel import messages
from fsm_agent.transcripts.formats.otel.messages import Call, Said
from fsm_agent.transcripts.formats.otel.spans import Span
from fsm_agent.transcripts.formats.otel.steps import RUN_ID, TOOL_NAME, Step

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
    is_own: bool = False  # whether this package traced it, so that each call that ran has a span


def call_of(span: Span) -> Call:
    """What a tool's span records."""
    name = span.get(*TOOL_NAME) or span.name.removeprefix("execute_tool").strip() or "unknown"
    arguments, result = (messages.text(span.get(*keys)) for keys in (_ARGUMENTS, _RESULT))
    failed = span.failed or messages.is_flagged(parsed(result))
    return Call(str(span.get(*_CALL_ID) or ""), str(name), arguments, result, failed, span.end)


def prefixes(sent: Iterable[Said]) -> list[int]:
    """A hash of each beginning of a request, from the empty one on. System prompts do not count."""
    found = [0]
    for said in sent:
        calls = [(call.id, call.name, call.arguments) for call in said.calls]
        parts = found[-1], said.role, *said.texts, *calls, *said.results
        found.append(found[-1] if said.role == "system" else hash(parts))
    return found


class Turns:
    """The turns of one run, from its steps in the order they began."""

    def __init__(self, first: Step) -> None:
        self.first, self.line = first, first.span.line
        self.turns: list[Turn] = []
        self.failures = 0  # attempts at a model call that gave no reply
        self.earlier = 0  # calls in the history that the run began with
        self.missed = 0  # calls that were made for its task before its first recorded request
        self.unrelated = 0  # requests that may belong to another conversation
        self.is_guess = False  # whether a step of it would fit another run as well
        self.is_beside = False  # whether another conversation began earlier in its trace
        self.name = ""  # the id of its conversation, if that is recorded
        self.end = 0.0  # of its latest span
        self.asked = 0  # the hash of its latest request
        self.task: list[str] | None = None  # the latest text of a person
        self.others: list[Span] = []  # of no known kind, though they seem to be about a call
        self._by_id: dict[str, Call] = {}
        self._unrun = defaultdict[object, deque[Call]](deque)  # of the latest turn, by name and key
        self._keys = defaultdict[str, set[object]](set)  # of the latest turn, by name
        self._told: list[str] | None = None  # the latest text in the role of the user
        self._before: list[Said] = []
        self._agent: Step | None = None

    def add(self, step: Step, sent: list[Said], made: list[Said]) -> None:
        self.line = min(self.line, step.span.line)
        if step.role == "unknown":
            self.others.append(step.span)
            return
        self.end = max(self.end, step.span.end)
        if step.role == "tool":
            self._add_tool_call(call_of(step.span))
        else:
            self._add_model_call(step, sent, made)

    @property
    def waits(self) -> bool:
        """Whether the model has yet to be told a result."""
        return any(not call.is_told for turn in self.turns[-1:] for call in turn.calls)

    def repeats(self, span: Span) -> bool:
        """Whether this is the latest model call again, as a second library traced it."""
        last, reply_id = self.turns[-1].span if self.turns else None, span.get("gen_ai.response.id")
        overlaps = last and span.start < last.end
        return bool(last and overlaps and reply_id and reply_id == last.get("gen_ai.response.id"))

    def _add_model_call(self, step: Step, sent: list[Said], made: list[Said]) -> None:
        span = step.span
        if span.failed and not made:
            self.failures += 1
            return
        if self.repeats(span):
            if not self.turns[-1].replies:
                self._add_replies(self.turns[-1], made)
            return
        if step.agent is not self._agent and self.turns and not (sent or self.turns[-1].calls):
            self._before.append(Said("user"))  # another task, whose text is not recorded
        if step.agent and not (self.turns or sent):
            self.earlier = int(Fields(step.agent.span.attributes).amount("fsm_agent.history.calls"))
        self._agent = step.agent
        self._read_input(sent)
        self._add_replies(self._begin(span), made)

    def _add_tool_call(self, ran: Call) -> None:
        call, alike = self._by_id.get(ran.id), self._next_unrun(ran.key)
        if not call or call.time is not None or (alike and call.key != ran.key):
            # A framework may give a call no id, or one of its own.
            call = alike or self._next_unrun(ran.name)
            if call and not alike:
                call.is_guess = len(self._keys[ran.name]) > 1
        if not call:
            turn = self.turns[-1] if self.turns and self.turns[-1].span else self._begin(None)
            self._add_call(turn, call := ran)
        if call.arguments is None:
            call.arguments = ran.arguments
        if ran.result is not None:
            call.result = ran.result
        call.failed, call.time = call.failed or ran.failed, ran.time

    def _next_unrun(self, key: object) -> Call | None:
        unrun = self._unrun[key]
        while unrun and unrun[0].time is not None:
            unrun.popleft()
        return unrun[0] if unrun else None

    def _begin(self, span: Span | None) -> Turn:
        is_own = bool(self._agent and self._agent.span.get(RUN_ID))
        self.turns.append(Turn(span, self._before, is_own=is_own))
        self._before = []
        self._unrun.clear()
        self._keys.clear()
        return self.turns[-1]

    def _add_call(self, turn: Turn, call: Call) -> None:
        turn.calls.append(call)
        self._unrun[call.name].append(call)
        self._unrun[key := call.key].append(call)
        self._keys[call.name].add(key)
        if call.id:
            self._by_id[call.id] = call

    def _add_replies(self, turn: Turn, made: list[Said]) -> None:
        for said in made:
            turn.replies.append(said)
            for call in said.calls:
                self._add_call(turn, call)
            self._add_results(said)

    def _add_results(self, said: Said) -> None:
        untold = [x for x in self.turns[-1].calls if not x.is_told] if self.turns else []
        for call_id, text, failed in said.results:
            call = next((x for x in untold if x.id == call_id), None) or self._by_id.get(call_id)
            if not (call := call or next(iter(untold), None)) or call.is_told:
                continue
            if call in untold:
                untold.remove(call)
            if call.result is None or (call.is_guess and text is not None):
                call.result, call.is_guess = text, call.is_guess and call.failed
            call.failed, call.is_told = call.failed or failed, True

    def _read_input(self, sent: list[Said]) -> None:
        """Take what is new from a request, which as a rule holds the whole conversation again."""
        for said in sent:
            if said.role == "system" and not self.turns:
                self._before.append(said)
        hashes = prefixes(sent)
        if self.asked and self.asked in hashes and self.turns[-1].replies:
            known = len(self.turns[-1].calls)
            for said in sent[hashes.index(self.asked) :]:
                said.is_new, known = known <= 0 and bool(said.calls), known - len(said.calls)
        self.asked, start = hashes[-1], self._first_new(sent)
        for said in sent[start:]:
            self._add_results(said)
            if said.role == "assistant":
                self._recover(said, sent)
            elif said.role == "user" and (said.texts or not said.results):
                # Some frameworks record the task alone, with every request.
                working = self.turns and self.turns[-1].calls
                if not (working and not start and said.texts == self._told):
                    said.name = HARNESS if said.results else said.name
                    self._before.append(said)
                self._told = said.texts
                self.task = said.texts if said.is_task else self.task

    def _first_new(self, sent: list[Said]) -> int:
        replies = [at for at, said in enumerate(sent) if said.role == "assistant"]
        if not self.turns or not any(turn.span for turn in self.turns[:1] + self.turns[-1:]):
            task = max((at for at, said in enumerate(sent) if said.is_task), default=0)
            start = max((at + 1 for at in replies if at < task), default=0)
            for call in (call for said in sent[:start] for call in said.calls):
                self.earlier += 1
                self._by_id.setdefault(call.id, Call(call.id, call.name, None, "", time=0))
            self._by_id.pop("", None)
            self.missed += sum(len(said.calls) for said in sent[start:])
            return start
        # Go back over the replies whose calls are news: their spans are missing.
        while len(replies) > 1 and self._is_news(sent[replies[-2]]):
            replies.pop()
        if len(replies) > 1 and self.turns[-1].replies and self._is_news(sent[replies[-1]]):
            replies.pop()  # the results of the last known reply are news too
        return replies[-1] if replies else 0

    def _is_news(self, said: Said) -> bool:
        ids = [call.id for call in said.calls if call.id]
        return said.is_new or (bool(ids) and not any(each in self._by_id for each in ids))

    def _recover(self, said: Said, sent: list[Said]) -> None:
        """Take from an earlier reply, as a request repeats it, what its own spans lack."""
        turn = self.turns[-1] if self.turns else None
        if turn and not turn.replies:
            pairs = _paired(said.calls, turn.calls, {x.id for each in sent for x in each.calls})
            if pairs or not (turn.calls and self._is_news(said)):
                turn.replies.append(said)
                for call in said.calls:
                    if known := pairs.get(call):
                        known.id = call.id or known.id
                        known.arguments = known.arguments or call.arguments
                        self._by_id |= {call.id: known} if call.id else {}
                    else:
                        self._add_call(turn, call)
                return
        if not turn or self._is_news(said) or (said.calls and not turn.span and not self._by_id):
            self._add_replies(self._begin(None), [said])


def _paired(calls: list[Call], ran: list[Call], ids: set[str]) -> dict[Call, Call]:
    """For each call of a reply, the one known from its span. `ids` are those of the request."""
    pairs: dict[Call, Call] = {}
    marks: tuple[Callable[[Call], object], ...] = (
        lambda x: x.id,
        lambda x: x.key,
        lambda x: x.name,
    )
    for mark in marks:
        free, taken = defaultdict[object, deque[Call]](deque), set(pairs.values())
        for each in ran:
            if each not in taken and (mark is marks[0]) == bool(each.id and each.id in ids):
                free[mark(each)].append(each)
        for call in calls:
            if call not in pairs and free[mark(call)]:
                pairs[call] = free[mark(call)].popleft()
    return pairs
