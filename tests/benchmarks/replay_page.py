"""How long the page of a replay takes to write, and to answer in Chromium.

    python -m tests.benchmarks.replay_page [FOLDER]

It needs ../shared, the extra `cel`, Playwright and Chromium. The pages stay in FOLDER, if one is
given. Each action is timed until the browser has drawn its outcome, and the median of five is kept.
"""

import gzip
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.needs import SHARED
from tests.transcripts.recordings import ANSWER, chat, log, turn

RUNS, TURNS, ROUNDS = 10_000, 2_000, 5
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"

# Each action's name, what it does, and what the page holds once it is done.
ON_MANY = [
    ("sort", lambda tab: tab.select_option("[name=sort]", "-tokens"), "#by-tokens[aria-sort]"),
    ("filter", lambda tab: tab.select_option("[name=rule]", "any"), "#clear"),
    ("open a run", lambda tab: tab.click("#runs tbody a"), ".card"),
]
ON_LONG = [
    ("go to the end", lambda tab: tab.keyboard.press("End"), ".card.end.now"),
    ("search", lambda tab: tab.fill("#search", "file-1000.py"), ".now mark"),
]


def many_runs(folder):
    """The corpus over and over, audited under the airline's rules."""
    with gzip.open(SHARED / "transcripts/corpus.jsonl.gz") as corpus:
        lines = list(corpus)
    with (folder / "many.jsonl").open("wb") as file:
        file.writelines(itertools.islice(itertools.cycle(lines), RUNS))
    return folder / "many.jsonl", "--config", SHARED / "rules/airline.yaml"


def long_run(folder):
    def read(name):
        return "read", "".join(f"{name}, line {at}\n" for at in range(100)), {"path": name}

    turns = (turn(read(f"file-{at}.py"), read(f"test-{at}.py")) for at in range(1, TURNS))
    return (log(folder, chat("Read it all.", *turns, ANSWER), name="long.jsonl"),)


def write(source, *options):
    page, start = source.with_suffix(".html"), time.perf_counter()
    command = [sys.executable, "-m", "fsm_agent", "replay", source, *options, "--html", page]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    took, size = time.perf_counter() - start, page.stat().st_size
    print(f"{said.splitlines()[-1]}\n  write: {took:.1f} s, {size / 1e6:.1f} MB", flush=True)
    return page


def measure(browser, page, first, actions):
    times = defaultdict(list)
    for _ in range(ROUNDS):
        with browser.new_page() as tab:
            for name, act, sign in [("open", lambda x: x.goto(page.as_uri()), first), *actions]:
                start = time.perf_counter()
                act(tab)
                tab.locator(sign).first.wait_for()
                tab.evaluate(PAINTED)
                times[name].append(time.perf_counter() - start)
    for name, each in times.items():
        print(f"  {name}: {statistics.median(each):.2f} s, at most {max(each):.2f} s", flush=True)


def main(folder):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(browser, write(*long_run(folder)), ".card", ON_LONG)
        measure(browser, write(*many_runs(folder)), "#runs tbody tr", ON_MANY)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
