"""Many runs at once: against a rate limit, and with few file descriptors.

    python -m tests.benchmarks.crowds

Each case runs in a process of its own, against a server on loopback in this one.
FSM_AGENT_TRANSPORT=httpx measures the plain transport where the extra `fast` is installed.
"""

import asyncio
import resource
import subprocess
import sys
import threading
import time
from collections import Counter

from fsm_agent import Agent
from tests.providers.server import Response, Server, answer, failure

DONE = answer("Done")


def rate_limited(most, seconds=1, headers=None):
    """A server's answer that serves `most` requests in each window of `seconds`."""
    counts, lock = Counter(), threading.Lock()

    def respond(_):
        with lock:
            counts[window := time.monotonic() // seconds] += 1
            return DONE if counts[window] <= most else failure(429, "Slow down", headers=headers)

    return respond


async def crowd(url, count):
    agent, start = Agent("openai/m", base_url=url), time.perf_counter()
    runs = [agent.start("Go") for _ in range(count)]  # so that all of them exist at once
    results = [await run.result() for run in runs]
    endings = Counter(each.error or str(each.stop_reason) for each in results)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    seconds, cpu = time.perf_counter() - start, time.process_time()
    print(f"  {dict(endings)} in {seconds:.1f} s, {cpu:.1f} s of CPU, at most {megabytes:.0f} MB")


def measure(title, respond, count, descriptors):
    print(f"{count:,} runs, {title}, ulimit -n {descriptors}", flush=True)
    with Server(default=respond) as server:
        arguments = [server.url, str(count), str(descriptors)]
        subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)
    print(f"  {len(server.requests):,} requests", flush=True)


def set_descriptors(count):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def main():
    set_descriptors(4096)
    measure("50 a second, Retry-After 1", rate_limited(50, 1, {"retry-after": "1"}), 1000, 1024)
    measure("50 a second, no Retry-After", rate_limited(50), 1000, 1024)
    measure("replies that take 2 s", Response([2, DONE.body]), 10_000, 1024)


if __name__ == "__main__":
    if sys.argv[1:]:
        set_descriptors(int(sys.argv[3]))
        asyncio.run(crowd(sys.argv[1], int(sys.argv[2])))
    else:
        main()
