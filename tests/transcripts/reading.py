"""Reads made-up logs, and picks out what tests compare."""

import json

from fsm_agent.transcripts.json_stream import Scanner
from fsm_agent.transcripts.runs import Runs
from fsm_agent.transcripts.transcript import Transcript


def outcomes(content):
    content = content if isinstance(content, str) else json.dumps(content)
    return list(Runs("f").read(Scanner(iter([content]))))


def one(content):
    (transcript,) = outcomes(content)
    assert isinstance(transcript, Transcript), transcript
    assert_normal(transcript)
    return transcript


def assert_normal(transcript):
    awaited, ids = [], []
    for message in transcript.messages:
        message.content.encode()
        if message.role == "tool":
            assert message.tool_call_id == awaited.pop(0)
        else:
            assert not awaited
            awaited = [call.id for call in message.tool_calls]
            ids += awaited
    assert not awaited
    assert len(ids) == len(set(ids))
    assert len(transcript.usage) == sum(each.role == "assistant" for each in transcript.messages)
    assert len(transcript.times) == len(transcript.messages)


def calls(transcript):
    return [call for message in transcript.messages for call in message.tool_calls]


def results(transcript):
    return [(each.content, each.is_error) for each in transcript.messages if each.role == "tool"]


def people(transcript):
    return [message.content for message in transcript.messages if message.from_person]


def noted(transcript, words):
    return [note.rpartition(": ")[2] for note in transcript.notes if words in note]


def commands(transcript):
    return "".join(json.loads(call.arguments)["command"] for call in calls(transcript))
