"""What a path leaves open: the texts, the numbers and the waits."""

import functools

from attrs import frozen
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent import Usage


@frozen
class Payload:
    text: str
    usage: Usage | None
    unusable: str
    bad_arguments: str
    retry_after: float | None
    reason: str


PAYLOADS = st.builds(
    Payload,
    text=st.text(max_size=30).map(lambda text: f"Note {text}"),
    usage=st.none() | st.builds(Usage, st.integers(0, 99), st.integers(0, 99)),
    unusable=st.sampled_from(["", " \n", "<tool_call>{}</tool_call>", "```\n[TOOL_CALLS]\n```"]),
    bad_arguments=st.sampled_from(['{"text": "cu', "{'text': 1}", "[", "\x00"]),
    retry_after=st.none() | st.floats(0.01, 30),
    reason=st.text(max_size=10),
)


@functools.cache
def payloads():
    """Drawn once, for paths to take in turn: a Hypothesis run for each path would take minutes."""
    drawn = []

    @settings(max_examples=101)
    @given(PAYLOADS)
    def draw(payload):
        drawn.append(payload)

    draw()
    return drawn
