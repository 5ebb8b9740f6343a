"""Recorded runs, taken through the machine again. No model is called and no tool runs."""

from fsm_agent.transcripts.replay.api import Replays, replay
from fsm_agent.transcripts.replay.report import Replay

__all__ = ["Replay", "Replays", "replay"]
