"""Every file here is played through the real core, and must come out as it is written.

After a deliberate change, run with FSM_AGENT_REWRITE=1 and read the diff. A trace that `verify`
printed can be saved here as it is.
"""

import os
import re

import pytest

from fsm_agent.core.control import StopReason
from fsm_agent.core.effects import EFFECTS
from fsm_agent.support.files import read_text
from fsm_agent.verification import play
from tests.scenarios.files import FILES


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_scenario(file):
    text = read_text(file, limit=1 << 20)
    played = play(text, place=file.name)
    if os.environ.get("FSM_AGENT_REWRITE"):
        file.write_text(played, encoding="utf-8")
    else:
        assert played.strip() == text.strip()
    if "\nset spec(" not in text:
        assert "\n  ! " not in played, "the bundled spec breaks a promise"


def test_the_scenarios_show_every_stop_reason_and_every_effect():
    text = "".join(read_text(file, limit=1 << 20) for file in FILES)
    assert set(re.findall(r"Finish\(reason='(\w+)'", text)) == set(StopReason) - {"paused"}
    assert set(re.findall(r"(?m)^    (\w+)", text)) == set(EFFECTS)
