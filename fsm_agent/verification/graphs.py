"""Cycles in a graph whose nodes are numbered from 0, and whose edges have labels."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TypeVar

Label = TypeVar("Label")


def before_cycles(graph: Sequence[Mapping[int, object]]) -> list[int]:
    """The nodes from which a cycle can be reached, in order. Empty if there is no cycle."""
    exits = [len(targets) for targets in graph]
    sources: list[list[int]] = [[] for _ in graph]
    for node, targets in enumerate(graph):
        for target in targets:
            sources[target].append(node)
    dead_ends = [node for node, count in enumerate(exits) if not count]
    for node in dead_ends:  # the list grows as it is walked
        for source in sources[node]:
            exits[source] -= 1
            if not exits[source]:
                dead_ends.append(source)
    return [node for node, count in enumerate(exits) if count]


def shortest_cycle(graph: Sequence[Mapping[int, Label]], start: int) -> tuple[Label, ...]:
    """The labels along the shortest way from a node back to itself. Empty if there is none."""
    paths: dict[int, tuple[Label, ...]] = {start: ()}
    queue = deque([start])
    while queue:
        node = queue.popleft()
        for target, label in graph[node].items():
            if target == start:
                return (*paths[node], label)
            if target not in paths:
                paths[target] = (*paths[node], label)
                queue.append(target)
    return ()
