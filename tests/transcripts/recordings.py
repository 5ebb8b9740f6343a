"""Journals from live runs, and made-up transcripts of other agents, for replay to read."""

import gzip
import json
import zlib

import msgspec

from fsm_agent import Agent, ToolError, tool
from fsm_agent.providers.scripted import ScriptedModel, call
from tests import needs
from tests.transcripts.examples import assistant, chat_result, jsonl, user


def read(name: str = "a") -> str:
    """Read."""
    return f"{name} is locked"


def run_tests(passing: bool = True) -> str:
    """Test."""
    if not passing:
        raise ToolError("broken")
    return "fine"


def deploy(target: str = "staging") -> str:
    """Deploy."""
    return f"on {target}"


@tool(approval=True)
def wipe() -> str:
    """Wipe."""
    return "wiped"


TOOLS = [read, run_tests, deploy, wipe]
STUCK = [call("read")] * 8 + ["done"]


def agent(script, **options):
    return Agent(ScriptedModel(script, repeat=True), tools=TOOLS, **options)


def journal(folder, script=STUCK, name="run.jsonl", **options):
    """The result of a live run, whose `journal` is the path."""
    return agent(script, **options).run_sync("go", journal=folder / name)


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def rewrite(path, lines, *, sealed=False):
    """With `sealed` the checksums fit, as if another release had written these lines."""
    for line in lines if sealed else ():
        del line["crc"]
        line["crc"] = zlib.crc32(msgspec.json.encode(line))
    path.write_bytes(b"".join(msgspec.json.encode(line) + b"\n" for line in lines))


def configuration(folder, **keys):
    (folder / "agent.yaml").write_text(json.dumps({"agent": keys}))
    return folder / "agent.yaml"


def turn(*calls, **more):
    """A reply and its results. A call is a tool's name, its result, and perhaps its arguments."""
    written = [
        {"id": f"c{at}", "function": {"name": name, "arguments": json.dumps(dict(*arguments))}}
        for at, (name, _, *arguments) in enumerate(calls)
    ]
    results = [chat_result(f"c{at}", result) for at, (_, result, *_) in enumerate(calls)]
    return [assistant(None, tool_calls=written, **more), *results]


def chat(*parts, **fields):
    """A record of turns, single messages, and a person's texts."""
    lists = ([user(p)] if isinstance(p, str) else [p] if isinstance(p, dict) else p for p in parts)
    return {**fields, "messages": [message for each in lists for message in each]}


def log(folder, *records, name="runs.jsonl"):
    (folder / name).write_text(jsonl(records))
    return folder / name


SAME = turn(("read", "locked"))
ANSWER = assistant("done")


def tau_runs(folder, domain):
    """A file with the shared corpus's runs of one domain of tau-bench."""
    with gzip.open(needs.shared("transcripts/corpus.jsonl.gz")) as corpus:
        lines = [line for line in corpus if f'"tau-{domain}/'.encode() in line]
    (folder / domain).write_bytes(b"".join(lines))
    return folder / domain
