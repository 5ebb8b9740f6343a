"""How many tasks a model finishes in each of four loops. docs/small-models.md has the method.

    python -m tests.benchmarks.small_models MODEL RESULTS --base-url URL

MODEL is any name that the Chat Completions server at URL knows. Its key, if it wants one, is taken
from BENCH_API_KEY. Each result is added to the file RESULTS, and what that holds is not run again.
Without --base-url, only the table is printed.
"""

import argparse
import contextlib
import fnmatch
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.benchmarks.peers import NO_TELEMETRY, install
from tests.benchmarks.small_models.arms import ARMS, KEY, complete
from tests.benchmarks.small_models.tasks import BY_NAME, KINDS

ROOT = Path(__file__).resolve().parents[3]


def start(arm, url, model):
    """An arm's process, which has none of the user's other keys or settings."""
    python = install(arm) if arm == "pydantic-ai" else sys.executable
    return subprocess.Popen(
        [python, "-B", "-m", "tests.benchmarks.small_models.arms", arm, url, model],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], "BENCH_API_KEY": KEY, **NO_TELEMETRY},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def check_server(url, model):
    """Stop if the server does not answer, because that is no failure of an arm."""
    try:
        hello = [{"role": "user", "content": "Hi"}]
        complete(url, model=model, messages=hello, max_completion_tokens=1)
    except httpx.HTTPError as error:
        sys.exit(f"The server does not answer for {model}: {error}")


def run(pairs, url, model):
    """The result of each pair of a task and an arm, as it comes."""
    check_server(url, model)
    with contextlib.ExitStack() as stack:
        arms = {arm for _, arm in pairs}
        workers = {arm: stack.enter_context(start(arm, url, model)) for arm in arms}
        for task, arm in pairs:
            print(task, file=workers[arm].stdin, flush=True)
            line = workers[arm].stdout.readline() or sys.exit(f"The arm {arm} broke on {task}.")
            row = json.loads(line)
            if row["ended"] == "error":
                check_server(url, model)
            yield row


def table(results, tasks, arms):
    """Markdown, over the tasks that all these arms have tried."""
    tried = [task for task in tasks if all((task, arm) in results for arm in arms)]
    groups = [[task for task in tried if BY_NAME[task].kind == kind] for kind in KINDS] + [tried]
    titles = [*map(str.capitalize, KINDS), "Finished"]
    heads = [f"{title}, of {len(group)}" for title, group in zip(titles, groups, strict=True)]
    lines = [["Loop", *heads, "Turns"], ["---"] * (len(heads) + 2)]
    for arm in arms:
        counts = [sum(results[task, arm]["finished"] for task in group) for group in groups]
        lines.append([arm, *counts, sum(results[task, arm]["turns"] for task in tried)])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("results", type=Path)
    parser.add_argument("--base-url", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--tasks", nargs="+", default=["*"], help="names or globs")
    given = parser.parse_args(argv)
    if unknown := [each for each in given.tasks if not fnmatch.filter(BY_NAME, each)]:
        parser.error(f"no task matches {unknown[0]}. Choose from: {', '.join(BY_NAME)}")
    tasks = [name for name in BY_NAME if any(fnmatch.fnmatch(name, x) for x in given.tasks)]
    rows = map(json.loads, given.results.read_text().splitlines() if given.results.exists() else [])
    results = {(row["task"], row["arm"]): row for row in rows if row["model"] == given.model}
    # Task by task, so that the arms share the server's cache and a partial run is still even.
    left = [(task, arm) for task in tasks for arm in given.arms if (task, arm) not in results]
    if left and given.base_url:
        with given.results.open("a") as file:
            for row in run(left, given.base_url.rstrip("/"), given.model):
                print(json.dumps(row), file=file, flush=True)
                results[row["task"], row["arm"]] = row
                shown = ("task", "arm", "finished", "ended", "turns", "seconds")
                print(*(f"{key}={row[key]}" for key in shown), file=sys.stderr)
    print(table(results, tasks, given.arms))


if __name__ == "__main__":
    main()
