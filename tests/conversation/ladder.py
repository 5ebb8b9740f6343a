"""The ladder with its default thresholds, to see what a detector's scores would lead to."""

import json

from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.repeats import Detector

NUDGE, REPROMPT, STOP = 3, 5, 6


def pair(tool, answer, is_error=False, **arguments):
    return ToolCall("c", tool, json.dumps(arguments)), Message("tool", answer, is_error=is_error)


class Ladder:
    def __init__(self, match="outcome", traits=None):
        self.detector = Detector(match, traits or {})
        self.highest = 0

    def person(self):
        self.detector.clear()
        self.highest = 0

    def turn(self, batch):
        """The level delivered, or 0 for silence."""
        self.finding = self.detector.observe(batch)
        level = min(self.finding.score, max(self.highest, 2) + 1)
        level = level if level >= NUDGE else 0
        self.highest = max(self.highest, level)
        return level

    def run(self, turns):
        """The level of each turn, up to a stop. A turn is a pair or a list of pairs."""
        levels = []
        for turn in turns:
            levels.append(self.turn(turn if isinstance(turn, list) else [turn]))
            if levels[-1] >= STOP:
                break
        return levels
