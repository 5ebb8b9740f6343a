"""Rules hold against any model: nothing that they forbid runs, and all else does."""

from collections import Counter
from functools import partial

import pytest
import yaml
from hypothesis import given, settings

from fsm_agent import Agent
from fsm_agent.testing import ScriptedModel
from tests import needs
from tests.rules import generated
from tests.rules.reference import Mismatch, need
from tests.rules.stories import Chapter, Step, Story

needs.module("cel_expr_python")

CODING_TOOLS = {
    "read_file": True,
    "submit_plan": False,
    "edit_file": False,
    "run_tests": True,
    "deploy": False,
}
WITH_CHILD = generated.TOOLS | {"delegate": False}


def check_coding(chapters):
    path = needs.shared("rules/coding.yaml")
    story = Story(partial(Agent.from_config, path, model=ScriptedModel([])), CODING_TOOLS)
    story.play(chapters)
    check_timeline(story.timeline)
    story.check(yaml.safe_load(path.read_text())["agent"])
    return story


def check_timeline(timeline):
    """What coding.yaml is for, in the order in which the tools really started and ended."""
    read, passed, begun = set(), set(), set()  # the last two since an edit last started or ended
    for moment, call in timeline:
        what = call.args["target"] or call.tool
        if moment == "start":
            need(what != "edit_file" or call.args["path"] in read, f"unread: {call}")
            need(call.tool != "deploy" or "run_tests" in passed, f"untested: {call}")
            need(what != "production" or "staging" in passed, f"unstaged: {call}")
            need(what != "production" or (call.asked and call.approves), f"unapproved: {call}")
            begun.add(call.id)
        elif what == "read_file" and not call.raised:
            read.add(call.args["path"])
        elif call.id in begun and not call.raised:
            passed |= set() if what == "run_tests" and "3 failed" in call.text else {what}
        if what == "edit_file":
            passed, begun = set(), set()


def check_book(book, tools, chapters):
    story = Story(partial(Agent, ScriptedModel([]), **book), tools).play(chapters)
    story.check(book)
    return story
