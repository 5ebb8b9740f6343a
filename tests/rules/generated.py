"""Makes up rulebooks, and a model that makes any calls in any batches.

Each function takes a `Random`, which Hypothesis supplies. Strategies that depend on
the rulebook would take longer to build than the runs take to play.
"""

from tests.rules.stories import Chapter, Step

TOOLS = {"get": True, "get_all": False, "put": False}  # and whether each is idempotent
FAILED = r'text.matches(r"\b[1-9][0-9]* failed")'


def step(rng, tool, args, below=()):
    return Step(
        tool,
        args,
        says=rng.choice([*["12 passed"] * 6, "0 failed", "3 failed", None]),
        seconds=rng.randrange(4),
        approves=rng.choice([True, True, False]),
        pauses=rng.choice([False, True]),
        below=below,
    )


def batched(rng, calls):
    """The calls, cut into batches anywhere. Now and then an answer stands between two."""
    join, cut, answer = 0, 1, 2  # how many batches begin before a call
    habit = rng.choice([[cut], [join, cut], [*[join] * 4, cut], [*[join, cut] * 4, answer]])
    batches = []
    for call in calls:
        batches += [[] for _ in range(rng.choice(habit) if batches else cut)]
        batches[-1].append(call)
    return batches


def conversation(rng, calls):
    """Up to three runs. `calls` gives the calls of one."""
    return [
        Chapter(
            batched(rng, calls()),
            said=rng.choice(["Go", "Yes"]),
            crashes=tuple(rng.randrange(40) for _ in range(rng.randrange(3))),
            cancel=rng.choice([None, None, (rng.randrange(1, 50), rng.choice([0, 0, 0.5, 1]))]),
            abandoned=rng.choice([False, False, False, True]),
            as_json=rng.choice([False, True]),
        )
        for _ in range(rng.randint(1, 3))
    ]


def coding_calls(rng):
    """Stretches of honest work, since calls at random seldom get far, with any call anywhere."""
    path = rng.choice("ab")
    work = [
        ("submit_plan", {}),
        ("read_file", {"path": path}),
        ("edit_file", {"path": path}),
        ("run_tests", {}),
        ("deploy", {"target": "staging"}),
        ("deploy", {"target": "production"}),
    ]
    calls = [work[1]] * rng.choice([0, 0, 0, 0, 10])
    for start in [0, *(rng.randint(1, 4) for _ in range(rng.randrange(3)))]:
        calls += work[start : rng.choice([6, 6, 5, 4])]
    for _ in range(rng.choice([0, 1, 2, 4])):
        other = rng.choice([*work, ("read_file", {"path": "b"}), ("edit_file", {})])
        calls.insert(rng.randint(0, len(calls)), other)
    return [step(rng, *each) for each in calls]


def any_calls(rng, book, tools):
    moves = [move for phase in book["phases"].values() for move in phase["next"]]
    own = [each for each in tools if each != "get_all" or "delegate" not in tools]
    names = [*own, *own, *(f"go_to_{move['to']}" for move in moves if "choice" in move)]

    def call(name):
        if name == "delegate":
            below = [call(rng.choice([*TOOLS])) for _ in range(rng.randint(1, 4))]
            return step(rng, name, {}, [each for each in batched(rng, below) if each])
        args = {"path": rng.choice("ab"), "n": rng.randrange(3)}
        return step(rng, name, rng.choice([{}, args, args]) if name in TOOLS else {})

    return [call(rng.choice(names)) for _ in range(rng.randint(3, 10))]


def rulebook(rng, tools):
    def names():
        return rng.choice([*tools, *tools, "get*", "*", rng.sample([*tools], 2)])

    def maybe(**keys):
        return {key: value for key, value in keys.items() if rng.randrange(3) == 2}

    def earlier():
        conditional = {"tool": names(), **maybe(when=rng.choice(after))}
        name = rng.choice([*tools])
        return rng.choice([[name], [conditional], [name, conditional]])

    def rule(number):
        found = {"name": f"rule {number}", "tool": names(), **maybe(when=rng.choice(before))}
        keys = ["requires", "requires_any", "never_after", "at_most", "check"]
        for key in (keys := rng.sample(keys, rng.choice([1, 1, 1, 2, 2, 0]))):
            choices = {"at_most": [1, 1, 2, 3, 0], "check": before}.get(key)
            found[key] = rng.choice(choices) if choices else earlier()
        if set(keys) - {"check"}:
            found |= maybe(per=rng.choice(["args.path", "2 / args.n"]), scope="run")
            found |= maybe(reset_by=earlier())
        return found | {"otherwise": rng.choice(["refuse", "refuse", "ask", "warn"])}

    def move():
        ways = rng.choice([["after"], ["after_failure"], ["after", "after_failure"], []])
        if not ways:
            return {"choice": "Go there.", "to": rng.choice(phases)}
        to = rng.choice([*phases * 3, "$finish"])
        return {"to": to, **dict.fromkeys(ways, names()), **maybe(when=rng.choice(after))}

    def phase():
        offered = rng.sample([*tools], rng.choice([2, 2, 3, 1, 0]))
        found = maybe(tools=offered, may_finish=False, limits={"iterations": 2})
        if "limits" in found and rng.randrange(3):
            found["when_spent"] = rng.choice(phases)
        return found | {"next": [move() for _ in range(rng.choice([1, 2, 3, 0]))]}

    phases = rng.choice(["", "pq", "pq", "p", "pqr", ""])
    before = ['args.path == "a"', "args.n > 0", "2 / args.n == 1", 'said == "Yes"']
    before += ['phase == "p"'] * bool(phases)
    book = {"failed_when": rng.choice([{}, {"*": FAILED}, {rng.choice([*tools]): FAILED}])}
    if rng.randrange(2):
        kept = ["args.n", "2 / args.n"]
        book["remember"] = {
            "last": {"from": names(), "value": rng.choice(kept)},
            "seen": {"from": names(), "key": "args.path", "value": rng.choice(kept)},
        }
        before += ["last == 1", "args.path in seen", "seen[args.path] >= args.n"]
    after = [*before, *['result.says == "12 passed"'] * 2]
    book["rules"] = [rule(number) for number in range(rng.choice([1, 2, 3, 0]))]
    return book | {"phases": {each: phase() for each in phases}}


def coding_case(rng):
    return conversation(rng, lambda: coding_calls(rng))


def any_case(tools, rng):
    book = rulebook(rng, tools)
    return book, conversation(rng, lambda: any_calls(rng, book, tools))
