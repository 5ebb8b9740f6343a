"""The figures of docs/loop-detection.md."""

from collections import Counter

import pytest

from fsm_agent.conversation import arguments, signs
from fsm_agent.transcripts.sources import read_transcripts
from tests import needs
from tests.conversation.ladder import NUDGE, STOP, Ladder


def climb(transcript, match):
    """The highest level reached, and the call that it stopped on, if any."""
    ladder, top, messages = Ladder(match), 0, transcript.messages
    for at, message in enumerate(messages):
        if message.from_person:
            ladder.person()
        elif calls := message.tool_calls:
            results = messages[at + 1 : at + 1 + len(calls)]
            top = max(top, ladder.turn(list(zip(calls, results, strict=True))))
            if top >= STOP:
                return top, calls[ladder.finding.slot]
    return top, None


@pytest.fixture(scope="module")
def figures():
    counts = {"outcome": Counter(), "arguments": Counter()}
    for transcript in read_transcripts(needs.shared("transcripts/corpus.jsonl.gz")):
        for match, count in counts.items():
            top, call = climb(transcript, match)
            count[transcript.success] += 1
            count[transcript.success, "nudged"] += top >= NUDGE
            count[transcript.success, "stopped"] += top >= STOP
            count["waits"] += bool(
                call and signs.is_wait(call.name, arguments.parse(call.arguments))
            )
    return counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("match", "row"), [("outcome", (0, 2, 102, 0)), ("arguments", (28, 150, 139, 13))]
)
def test_the_published_figures_hold(figures, match, row):
    count = figures[match]
    assert (count[True], count[False], count[None]) == (347, 619, 158)
    keys = (True, "stopped"), (True, "nudged"), (False, "stopped"), "waits"
    assert tuple(count[key] for key in keys) == row
