"""What rules cost, in CPU time: in an audit, for each call, and in a run that has none.

    python -m tests.benchmarks.rules [OTHER_CHECKOUT]

It needs ../shared and the extra `cel`. With another checkout, it compares a run without rules here
and there. Cases take turns, and the least time of each is kept.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from fsm_agent import Agent, Limits, replay
from fsm_agent.config import read_config
from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.rules import engine, history
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.ledger import Ledger
from fsm_agent.testing import ScriptedModel, call
from fsm_agent.tools import Tool
from tests.needs import ROOT, SHARED
from tests.transcripts.recordings import tau_runs

AIRLINE = SHARED / "rules/airline.yaml"
TURNS = (5, 500)
FLIGHTS = [{"flight_number": f"HAT{at}", "date": "2024-05-20"} for at in range(3)]
PAYMENTS = [{"payment_id": "credit_card_1", "amount": 90}]
CUSTOMER = {"membership": "gold", "payment_methods": {"credit_card_1": {"brand": "visa"}}}

# For each tool that rules judge most, arguments that break no rule.
CALLS = {
    "book_reservation": {
        "user_id": "u",
        "cabin": "economy",
        "passengers": [{"name": "A"}],
        "payment_methods": PAYMENTS,
        "total_baggages": 1,
        "nonfree_baggages": 0,
    },
    "update_reservation_flights": {"flights": FLIGHTS, "payment_id": "credit_card_1"},
    "cancel_reservation": {},
    "send_certificate": {"user_id": "u", "amount": 100},  # its rules search all the bookings
}

NO_RULES = """
import time
from fsm_agent import Agent, Limits
from fsm_agent.testing import ScriptedModel, call

async def lookup(key: int) -> str:
    return f"{key} " * 200

def seconds():
    model = ScriptedModel([*(call("lookup", key=at) for at in range(100)), "Done."])
    agent = Agent(model, tools=[lookup], limits=Limits(iterations=0, tokens=0))
    start = time.process_time()
    assert agent.run_sync("Go").iterations == 101
    return time.process_time() - start

print(min(seconds() for _ in range(15)) / 101)
"""


def cpu(job, *arguments, **options):
    start = time.process_time()
    job(*arguments, **options)
    return time.process_time() - start


def audits():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        cases = [(x, tau_runs(Path(folder), x), f"{x}.yaml") for x in ("airline", "retail")]
        cases.append(("the corpus", SHARED / "transcripts/corpus.jsonl.gz", "airline.yaml"))
        for name, path, rules in cases:
            config = SHARED / "rules" / rules
            rounds = range(1 if path.suffix == ".gz" else 5)
            pairs = [(cpu(replay, path), cpu(replay, path, config=config)) for _ in rounds]
            plain, audited = map(min, zip(*pairs, strict=True))
            print(f"{name}: replay {plain:.2f} s, audit {audited:.2f} s, {audited / plain:.2f}x")


def booking(name):
    facts = {"reservation_id": name, "cabin": "basic_economy", "insurance": "yes"}
    return facts | {"flights": FLIGHTS, "passengers": [{"name": "A"}], "created_at": "2024-05-01"}


def conversation(tool, turn, repeats):
    """Each turn before `turn` adds a booking to the memory. Then come the calls to measure."""
    yield "get_user_details", {"user_id": "u"}
    for at in range(turn - 2):
        yield "get_reservation_details", {"reservation_id": f"R{at}"}
    for at in range(repeats):
        yield tool, {"reservation_id": f"R{at}", **CALLS[tool]}


def result_of(tool, args):
    return json.dumps(CUSTOMER if tool == "get_user_details" else booking(args["reservation_id"]))


def judge_alone(tool, turn):
    (book,) = read_config(AIRLINE).settings.rulebooks
    ledger, (*earlier, (_, args)) = Ledger(book), conversation(tool, turn, 1)
    for name, given in earlier:
        facts = Facts(book, ledger.memories, name, args=given, said="yes")
        history.follow(ledger, facts.finished(result_of(name, given)), 0, True)

    def judge():
        assert not engine.judge(
            ledger, Facts(book, ledger.memories, tool, args=args, said="yes"), 0
        )

    return min(cpu(judge) for _ in range(200))


async def live_turn(tool, turn, ruled):
    """The time from one call's start to the next one's, for two turns from `turn`."""
    (book,) = read_config(AIRLINE).settings.rulebooks
    starts = []

    def made(name):
        async def run(args, context):
            starts.append(time.process_time())
            return result_of(name, args)

        return Tool(ToolSchema(name, "", {"type": "object"}), run)

    turns = [call(name, **args) for name, args in conversation(tool, turn, 3)]
    keys = {key: getattr(book, key) for key in ("rules", "remember", "failed_when") if ruled}
    tools = [made(name) for name in {str(name) for _, name in book.named_tools()}]
    model, limits = ScriptedModel([*turns, "Done."]), Limits(iterations=0, tokens=0)
    result = await Agent(model, tools=tools, limits=limits, **keys).run("yes")
    assert (len(starts), result.violations) == (len(turns), [])
    return (starts[-1] - starts[-3]) / 2


async def calls():
    for tool in CALLS:
        for turn in TURNS:
            pairs = [[await live_turn(tool, turn, x) for x in (False, True)] for _ in range(5)]
            plain, ruled = map(min, zip(*pairs, strict=True))
            print(
                f"{tool}, turn {turn}: judging {judge_alone(tool, turn) * 1e3:.2f} ms; "
                f"rules add {(ruled - plain) * 1e3:.2f} ms to a live turn of {plain * 1e3:.2f} ms"
            )


def without_rules(other):
    def seconds(checkout):
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-c", NO_RULES]
        return float(subprocess.check_output(command, cwd=checkout, env=environment))

    pairs = [(seconds(ROOT), seconds(other)) for _ in range(7)]
    here, there = map(min, zip(*pairs, strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    print(f"no rules: {here * 1e3:.3f} ms a turn, and {there * 1e3:.3f} there; median {ratio:.2f}x")


if __name__ == "__main__":
    asyncio.run(calls())
    for checkout in sys.argv[1:]:
        without_rules(Path(checkout).resolve())
    audits()
