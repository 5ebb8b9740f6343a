"""Small random agents, and every concrete call of theirs on the real engine with real CEL."""

import copy
from itertools import product

from fsm_agent import Agent, tool
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.policies import OtherCalls
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.rules import engine
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.ledger import Ledger
from fsm_agent.testing import ScriptedModel

TOOLS, PHASES, VALUES = "abc", "PQR", (1, 2)
CONDITION, FAILURE, PER = "args.p", "args.f", "args['k']"
ALONE = OtherCalls((), ())


def rule(random, name, actions=("refuse", "refuse", "refuse", "ask", "warn")):
    def some():
        return random.sample(TOOLS, random.choice([1, 1, 2]))

    def earlier():
        return {"tool": some()} | ({"when": CONDITION} if random.random() < 0.15 else {})

    tests = {
        "requires": earlier,
        "never_after": earlier,
        "requires_any": lambda: [earlier(), earlier()],
        "at_most": lambda: random.choice([0, 1, 1, 2, 2]),
    }
    found = {
        key: tests[key]() for key in random.sample(list(tests), random.choice([0, 1, 1, 1, 2]))
    }
    extras = {"reset_by": earlier(), "per": PER, "scope": "run"} if found else {}
    found |= {key: value for key, value in extras.items() if random.random() < 0.3}
    found |= {key: CONDITION for key in ("when", "check") if random.random() < 0.15}
    return {"name": name, "tool": some(), "otherwise": random.choice(actions), **found}


def phase(random, names):
    def move():
        to = {"to": random.choice([*names, *names, "$finish"])}
        if random.random() < 0.15:
            return to | {"choice": "Go on."}
        to[random.choice(["after", "after", "after_failure"])] = random.choice(TOOLS)
        return to | ({"when": CONDITION} if random.random() < 0.2 else {})

    found = {"next": [move() for _ in range(random.randint(0, 2))]}
    found |= {"tools": random.sample(TOOLS, random.randint(1, 3))}
    found |= {"may_finish": random.random() < 0.5}
    if random.random() < 0.15:
        found |= {"limits": {"iterations": 2}, "when_spent": random.choice(names)}
    return found


def declaration(random):
    names = PHASES[: random.choice([0, 0, 2, 3])]
    rules = [rule(random, f"r{at}") for at in range(random.randint(1, 3))]
    near = {**random.choice(rules), "name": "claim", "otherwise": "refuse"}
    near.pop(random.choice(["when", "per", "scope", "reset_by"]), None)
    one, other = random.sample(TOOLS, 2)
    kinds = [{"at_most": 1}, {"requires": other}, {"never_after": other}]
    return {
        "rules": rules,
        "assertions": [random.choice([near, rule(random, "claim", ["refuse", "refuse", "ask"])])],
        "phases": {name: phase(random, names) for name in names},
        "failed_when": {"a": FAILURE} if random.random() < 0.2 else {},
        "policies": [{"tool": one, **random.choice(kinds)}] if random.random() < 0.25 else [],
        "approval": one if random.random() < 0.2 else "",
    }


def edited(random, declared):
    """The declaration with one part drawn anew."""
    found, other = copy.deepcopy(declared), declaration(random)
    key = random.choice(["rules", "rules", "phases", "failed_when", "policies", "approval"])
    if key == "rules":
        found["rules"][0] = other["rules"][0]
    elif key == "phases" and found["phases"]:
        found["phases"]["P"] = phase(random, list(found["phases"]))
    else:
        found[key] = other[key]
    return found


def agent(declared):
    def act(p: bool, k: int, f: bool) -> str:
        return "Done."

    tools = [tool(act, name=each, approval=each == declared["approval"]) for each in TOOLS]
    arguments = {key: value for key, value in declared.items() if key != "approval"}
    return Agent(ScriptedModel([]), tools=tools, **arguments)


class Concrete:
    """A state is the phase, the counts of the rules, and the states of the policies."""

    def __init__(self, declared, *, claims=False):
        settings = agent(declared)._builder.settings
        self.book, self.policies = settings.rulebooks[0], settings.policies
        self.approval = declared["approval"]
        if claims:
            book = self.book
            self.book = Rulebook(rules=book.assertions, failed_when=book.failed_when)
            self.policies, self.approval = (), ""
        self.start = self._frozen(0, Ledger(self.book), [0] * len(self.policies))
        self._known = {}

    def calls(self):
        truths = [{"p": True}, {"p": False}, {}]
        values = [*({"k": each} for each in VALUES), {}]
        for name, truth, value in product(TOOLS, truths, values):
            for error, failed in [(True, False), (False, False), (False, True)][
                : 2 + (name == "a")
            ]:
                yield name, tuple((truth | value | {"f": failed}).items()), error
        for name, truth, value in product(self.book.choices, truths[:1], values[:1]):
            yield name, tuple((truth | value).items()), False

    def call(self, state, call):
        """The verdict, and the state once the call has run."""
        if (state, call) not in self._known:
            self._known[state, call] = self._call(state, *call)
        return self._known[state, call]

    def spend(self, state):
        is_open = self.book.phases and state[0] != FINISHED
        target = is_open and self.book.phase(state[0]).when_spent
        return (self.book.place_of(target), *state[1:]) if target else state

    def next_run(self, state):
        (ledger := self._ledger(state)).begin_run()
        return self._frozen(max(state[0], 0), ledger, [0] * len(self.policies))

    def _call(self, state, name, args, error):
        place, ledger = state[0], self._ledger(state)
        if name not in TOOLS and name not in self.book.choices:
            return "allow", state
        facts = Facts(self.book, {}, name, args=dict(args))
        pairs = list(zip(self.policies, state[2], strict=True))
        found = engine.verdict(engine.judge(ledger, facts, max(place, 0)))
        found = "ask" if found == "allow" and name == self.approval else found
        if place == FINISHED or any(x.tool == name and x.forbids(at, ALONE) for x, at in pairs):
            found = "refuse"
        ok = not (error or engine.has_failed(facts.finished("Done.")))
        outcome = engine.count([ledger], [facts], max(place, 0), ok)
        ledger.apply(outcome.marks[0])
        place = place if outcome.move is None or place == FINISHED else outcome.move
        policies = [min(each.after(at, name, ok, ALONE), 2) for each, at in pairs]
        return found, self._frozen(place, ledger, policies)

    def _ledger(self, state):
        ledger = Ledger(self.book)
        ledger.counts = {name: {k: list(row) for k, row in rows} for name, rows in state[1]}
        return ledger

    def _frozen(self, place, ledger, policies):
        def rows(counts):
            capped = {k: tuple(min(each, 2) for each in row) for k, row in counts.items()}
            return frozenset((k, row) for k, row in capped.items() if not k or row != capped[""])

        return place, tuple((k, rows(each)) for k, each in ledger.counts.items()), tuple(policies)


def walk(own, other):
    """Each pair of states by its distance, and each call that runs with both its verdicts."""
    distances, calls = {(own.start, other.start): 0}, []
    for mine, theirs in (waiting := list(distances)):
        onward, far = [(own.next_run(mine), other.next_run(theirs))], distances[mine, theirs] + 1
        if own.book.phases and mine[0] != FINISHED and own.book.phase(mine[0]).when_spent:
            onward.append((own.spend(mine), other.spend(theirs)))
        for call in own.calls():
            verdict, after = own.call(mine, call)
            if verdict != "refuse":
                opinion, beside = other.call(theirs, call)
                calls.append((far, call[0], verdict, opinion))
                onward.append((after, beside))
        for pair in onward:
            if pair not in distances:
                distances[pair] = far
                waiting.append(pair)
    return distances, calls


def can_complete(own, state):
    for each in (seen := [state]):
        if not own.book.phases or each[0] == FINISHED or own.book.phase(each[0]).may_finish:
            return True
        results = (own.call(each, call) for call in own.calls())
        onward = {own.spend(each), *(after for verdict, after in results if verdict != "refuse")}
        seen += onward.difference(seen)
    return False
