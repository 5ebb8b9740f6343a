"""The loop's CPU beside its floors and its peers: the best of some rounds, and the ratios.

    python -m tests.benchmarks.peers [CASES] [TARGET...] [--rounds N]

Each target gets a virtual environment under BENCH_VENVS, by default in the temporary directory.
`plain` and `fast` install this checkout, and the others their list in pins/. Each of ours runs just
before its floor, so that a slow spell of the machine falls on both.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import CASES
from tests.benchmarks.server import mock_url

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("BENCH_VENVS", Path(tempfile.gettempdir(), "fsm-agent-bench"))).resolve()
OURS = {"plain": ".", "fast": ".[fast]"}
FLOORS = {"plain": "httpx", "fast": "aiohttp"}
PEERS = ["agno", "openai-agents", "langchain", "pydantic-ai"]
TARGETS = ["plain", "httpx", "fast", "aiohttp", *PEERS]
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def install(target):
    """The Python of the target's environment, which is brought up to date."""
    name = "floor" if target in FLOORS.values() else target
    python = HOME / name / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
    wanted = [OURS[name]] if name in OURS else ["-r", HERE / "pins" / f"{name}.txt"]
    command = [python, "-I", "-m", "pip", "install", "-qq", *wanted]
    subprocess.run(command, check=True, cwd=HERE.parents[1])
    return python


def measure(python, target, case, url):
    """One measurement, in a process that has none of the user's keys, proxies or settings."""
    driver = "fsm_agent" if target in OURS else target if target in PEERS else "floor"
    command = [python, "-B", HERE / "measure.py", driver.replace("-", "_"), case, url]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "FLOOR_TRANSPORT": target, **NO_TELEMETRY}
        output = subprocess.check_output(command, env=env, cwd=home, timeout=480)
    row = json.loads(output.splitlines()[-1])
    memory = {"many MB": row["megabytes"]} if case == "many" else {}
    return {f"{case} {CASES[case].unit}": row["cpu"], **memory}


def ratios(best):
    """Rows for each of ours: over its floor, and how many times less than the best peer."""
    peers = [best[name] for name in PEERS if name in best]
    for name in [name for name in OURS if name in best]:
        ours = best[name]
        if floor := best.get(FLOORS[name]):
            yield f"{name} / its floor", {key: ours[key] / floor[key] for key in ours}
        if peers:
            lowest = {key: min(peer[key] for peer in peers) for key in ours}
            yield f"best peer / {name}", {key: lowest[key] / ours[key] for key in ours}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="?", default="t50,burst,paced,many", help=",".join(CASES))
    parser.add_argument("targets", nargs="*", default=TARGETS, help=" ".join(TARGETS))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    cases, targets = given.cases.split(","), given.targets
    if unknown := (set(cases) - set(CASES)) | (set(targets) - set(TARGETS)):
        parser.error(f"there is no such case or target: {', '.join(sorted(unknown))}")
    pythons, best = {name: install(name) for name in targets}, {name: {} for name in targets}
    with mock_url() as url:
        for _, case, name in itertools.product(range(given.rounds), cases, targets):
            for column, value in measure(pythons[name], name, case, url).items():
                print(f"{name}, {column}: {value:.3g}", file=sys.stderr, flush=True)
                best[name][column] = min(value, best[name].get(column, value))
    print("| |", " | ".join(best[targets[0]]), "|")
    for name, figures in [*best.items(), *ratios(best)]:
        print("|", name, "|", " | ".join(f"{value:.3g}" for value in figures.values()), "|")


if __name__ == "__main__":
    main()
