"""The loop's CPU beside its floors and its peers, as a table of the best of three rounds.

    python -m tests.benchmarks.peers [CASES] [TARGET...]

It installs this checkout twice, plain and with the extra `fast`, and drives the harness in
../shared/bench, which installs the others. Each install runs just before its floor, so that a slow
spell of the machine falls on both.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HARNESS = ROOT.parent / "shared" / "bench"
HOME = Path(os.environ.get("BENCH_VENVS", Path(tempfile.gettempdir(), "fsm-agent-bench")))
OURS = {"plain": ".", "fast": ".[fast]"}
TARGETS = ["plain", "httpx", "fast", "aiohttp", "agno", "oai", "langchain", "pydantic"]
ROUNDS = 3


def install(name):
    python = HOME / name / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / name], check=True)
    command = [python, "-m", "pip", "install", "-qq", OURS[name]]
    subprocess.run(command, check=True, cwd=ROOT)
    return python


def measure(python, case, target):
    command = [python, HARNESS / "compare", case, target]
    if "error" in (row := json.loads(subprocess.check_output(command))):
        sys.exit(f"{target}, {case}: {row['error']}")
    print(target, row, file=sys.stderr, flush=True)
    return {f"{case} {row['unit']}": row["cpu"]} | (
        {"many MB": row["rss_mb"]} if case == "many" else {}
    )


def main(cases="t50,burst,paced,many", *targets):
    targets = targets or TARGETS
    pythons = {name: install(name) if name in OURS else sys.executable for name in targets}
    best = {name: {} for name in targets}
    for _, case, name in itertools.product(range(ROUNDS), cases.split(","), targets):
        for column, value in measure(pythons[name], case, "fsm" if name in OURS else name).items():
            best[name][column] = min(value, best[name].get(column, value))
    print("| |", " | ".join(best[targets[0]]), "|")
    for name, figures in best.items():
        print("|", name, "|", " | ".join(f"{value:.3g}" for value in figures.values()), "|")


if __name__ == "__main__":
    if not HARNESS.exists():
        sys.exit(f"This needs the benchmark harness, in {HARNESS}.")
    main(*sys.argv[1:])
