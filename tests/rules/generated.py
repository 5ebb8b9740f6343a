"""Hypothesis strategies for rulebooks, and for a model that makes any calls in any batches."""

from hypothesis import strategies as st

from tests.rules.stories import Chapter, Step

TOOLS = {"get": True, "get_all": False, "put": False}  # and whether each is idempotent
FAILED = r'text.matches(r"\b[1-9][0-9]* failed")'


def pick(*choices):
    return st.sampled_from(choices)


def steps(tool, args, **more):
    return st.builds(
        Step,
        tool,
        args,
        says=pick(*["12 passed"] * 6, "0 failed", "3 failed", None),
        seconds=pick(0, 1, 2, 3),
        approves=pick(True, True, False),
        pauses=st.booleans(),
        **more,
    )


@st.composite
def batched(draw, calls):
    """The calls, cut into batches anywhere. Now and then an answer stands between two."""
    batches, joins = [], pick(*draw(pick("jjjjc", "jc", "jjjjccccca", "c")))
    for call in draw(calls):
        how = draw(joins) if batches else "c"
        batches += {"j": [], "c": [[]], "a": [[], []]}[how]
        batches[-1].append(call)
    return batches


def conversations(calls):
    chapters = st.builds(
        Chapter,
        batched(calls),
        said=pick("Go", "Yes"),
        crashes=st.lists(pick(*range(40)), max_size=2).map(tuple),
        cancel=st.none() | st.tuples(pick(*range(1, 50)), pick(0, 0, 0.5, 1)),
        abandoned=pick(False, False, False, True),
        as_json=st.booleans(),
    )
    return st.lists(chapters, min_size=1, max_size=3)


@st.composite
def coding_calls(draw):
    """Stretches of honest work, since calls at random seldom get far, with any call anywhere."""
    path = draw(pick("a", "b"))
    work = [
        ("submit_plan", {}),
        ("read_file", {"path": path}),
        ("edit_file", {"path": path}),
        ("run_tests", {}),
        ("deploy", {"target": "staging"}),
        ("deploy", {"target": "production"}),
    ]
    others = pick(*work, ("read_file", {"path": "b"}), ("edit_file", {}))
    calls = [work[1]] * draw(pick(0, 0, 0, 0, 10))
    for start in (0, *draw(st.lists(pick(1, 2, 3, 4), max_size=2))):
        calls += work[start : draw(pick(6, 6, 5, 4))]
    for _ in range(draw(pick(0, 1, 2, 4))):
        calls.insert(draw(st.integers(0, len(calls))), draw(others))
    return [draw(steps(st.just(tool), st.just(args))) for tool, args in calls]


@st.composite
def rulebooks(draw, tools):
    name = pick(*tools)
    names = st.one_of(name, name, pick("get*", "*"), st.lists(name, min_size=2, max_size=2))
    before = ['args.path == "a"', "args.n > 0", "2 / args.n == 1", 'said == "Yes"']
    phases = draw(pick("", "", "p", "pq", "pqr"))
    book = {"failed_when": draw(st.dictionaries(pick(*tools, "*"), st.just(FAILED), max_size=1))}
    if draw(st.booleans()):
        kept = pick("args.n", "2 / args.n")
        book["remember"] = {
            "last": {"from": draw(names), "value": draw(kept)},
            "seen": {"from": draw(names), "key": "args.path", "value": draw(kept)},
        }
        before += ["last == 1", "args.path in seen", "seen[args.path] >= args.n"]
    before += ['phase == "p"'] * bool(phases)
    after = pick(*before, *['result.says == "12 passed"'] * 2)

    def some(**keys):
        return {key: draw(keys[key]) for key in keys if draw(pick(False, False, True))}

    def rule(number):
        earlier = name | st.fixed_dictionaries({"tool": names}, optional={"when": after})
        calls = st.lists(earlier, min_size=1, max_size=2)
        tests = dict.fromkeys(("requires", "requires_any", "never_after"), calls)
        tests |= {"at_most": pick(1, 1, 2, 3, 0), "check": pick(*before)}
        keys = draw(st.lists(pick(*tests), min_size=draw(pick(1, 1, 1, 0)), max_size=2))
        found = {"name": f"rule {number}", "tool": draw(names), **some(when=pick(*before))}
        found |= {key: draw(tests[key]) for key in keys}
        if set(keys) - {"check"}:
            found |= some(per=pick("args.path", "2 / args.n"), reset_by=calls, scope=pick("run"))
        return found | {"otherwise": draw(pick("refuse", "refuse", "ask", "warn"))}

    def move():
        if draw(pick(False, False, False, True)):
            return {"choice": "Go there.", "to": draw(pick(*phases))}
        ways = draw(pick(["after"], ["after_failure"], ["after", "after_failure"]))
        to = draw(pick(*phases * 3, "$finish"))
        return {"to": to, **dict.fromkeys(ways, draw(names)), **some(when=after)}

    def phase():
        found = some(
            tools=st.lists(name), may_finish=st.just(False), limits=pick({"iterations": 2})
        )
        found |= (
            {"when_spent": draw(pick(*phases))} if "limits" in found and draw(pick(1, 1, 0)) else {}
        )
        return found | {"next": [move() for _ in range(draw(pick(1, 2, 3, 0)))]}

    book["rules"] = [rule(number) for number in range(draw(pick(1, 2, 3, 0)))]
    return book | {"phases": {each: phase() for each in phases}}


def any_calls(book, tools):
    args = st.fixed_dictionaries({}, optional={"path": pick("a", "b"), "n": pick(0, 1, 2)})
    kinds = [own := steps(pick(*TOOLS), args)] * 4
    moves = [move for phase in book["phases"].values() for move in phase["next"]]
    if choices := [f"go_to_{move['to']}" for move in moves if "choice" in move]:
        kinds.append(steps(pick(*choices), st.just({})))
    if "delegate" in tools:
        below = st.lists(st.lists(own, min_size=1, max_size=3), min_size=1, max_size=2)
        kinds += [steps(st.just("delegate"), st.just({}), below=below)] * 2
    return st.lists(pick(*kinds).flatmap(lambda each: each), min_size=3, max_size=10)


@st.composite
def cases(draw, tools):
    book = draw(rulebooks(tools))
    return book, draw(conversations(any_calls(book, tools)))
