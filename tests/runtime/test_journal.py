import errno
import json
import os
import stat

import pytest

from fsm_agent import Agent, Limits, tool
from fsm_agent.errors import JournalError, JournalWriteError
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import Server, answer, calls, failure
from tests.runtime.props import AT_ONCE, results


class Errand:
    """Two batches and an answer, from a model that goes by the conversation alone."""

    def __init__(self):
        self.ran, self.model = [], ScriptedModel([self.turn], repeat=True)
        self.flaky = False
        tools = [self.send, tool(self.read, idempotent=True)]
        self.agent = Agent(self.model, tools=tools, retry=AT_ONCE)

    def turn(self, request):
        if self.flaky:
            self.flaky = False
            return ["Half", ModelError("Dropped", "retry")]
        script = [[call("send", to="a"), call("read")], call("send", to="b"), "Done é"]
        return script[sum(each.role == "assistant" for each in request.messages)]

    async def send(self, to: str) -> str:
        self.ran.append(to)
        return f"sent {to}"

    async def read(self) -> str:
        self.ran.append("read")
        return "text"


@pytest.fixture
async def recorded(tmp_path):
    errand, path = Errand(), tmp_path / "whole.jsonl"
    errand.flaky = True
    result = await errand.agent.run("Go", journal=path)
    return result, path.read_bytes().splitlines(keepends=True)


async def resume(tmp_path, data):
    errand, path = Errand(), tmp_path / "cut.jsonl"
    path.write_bytes(data)
    return errand, await errand.agent.resume(path), path


@pytest.mark.parametrize("torn", [0, 1, 0.5, -2])
async def test_a_cut_at_any_record_loses_nothing_and_repeats_nothing(tmp_path, recorded, torn):
    _, lines = recorded
    for count in range(1, len(lines)):
        kept = [json.loads(line) for line in lines[1:count]]
        tail = lines[count][: len(lines[count]) // 2 if torn == 0.5 else torn]
        errand, result, path = await resume(tmp_path, b"".join(lines[:count]) + tail)

        batches = sum(line["event"] == "replied" for line in kept)
        finished = [line["message"]["content"] for line in kept if line["event"] == "tool_done"]
        replies = sum(line["event"] == "received" for line in kept)
        assert (result.text, result.iterations) == ("Done é", 3)
        assert len(errand.model.requests) == 3 - replies
        assert sorted(errand.ran) == ["a", "b"][batches:] + ["read"] * ("text" not in finished)
        for name, told in zip("ab", results(result)[::2], strict=True):
            known = name in errand.ran or f"sent {name}" in finished
            assert told == f"sent {name}" if known else "outcome is unknown" in told
        assert result.usage.total_tokens >= sum(line["facts"]["tokens"] for line in kept)
        assert (await Errand().agent.resume(path)).to_dict() == result.to_dict()


async def test_resuming_a_finished_run_runs_nothing_and_needs_no_key(tmp_path, recorded):
    whole, _ = recorded
    before = whole.journal.read_bytes()
    again = await Agent("anthropic/none").resume(whole.journal)
    assert (again.to_dict(), whole.journal.read_bytes()) == (whole.to_dict(), before)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-8"])
@pytest.mark.parametrize("ending", ["\r\n", "\n\n"])
async def test_a_journal_that_an_editor_saved_still_resumes(tmp_path, recorded, encoding, ending):
    text = ending.join(line.decode().strip() for line in recorded[1][:8])
    _, result, path = await resume(tmp_path, text.encode(encoding))
    assert result.text == "Done é"
    assert (await Errand().agent.resume(path)).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: [*lines[:3], b"{oops\n", *lines[4:]], "line 4.*not valid JSON"),
        (lambda lines: [*lines[:3], *lines[4:]], "line 4.*step 3 is due"),
        (lambda lines: [*lines[:4], *lines[3:]], "line 5.*step 4 is due"),
        (lambda lines: [*lines[:3], b"[1]\n", *lines[4:]], "line 4.*not a step"),
        (lambda lines: [*lines[:3], b"[" * 100_000 + b"\n", *lines[4:]], "line 4"),
        (lambda lines: [each.replace(b"sent a", b"sent x") for each in lines], "checksum"),
        (lambda lines: [*lines[:7], b"x" + lines[7]], "line 8"),
        (
            lambda lines: [lines[0].replace(b'"iterations":50', b'"iterations":51')],
            "line 1.*checksum",
        ),
        (lambda lines: [lines[0].replace(b'journal":1', b'journal":2')], "version 2.*Upgrade"),
        (lambda lines: [lines[0][:50]], "line 1"),
        (lambda lines: lines[1:], "not the start"),
        (lambda lines: [], "empty"),
    ],
)
async def test_damage_is_named_and_changes_nothing(tmp_path, recorded, damage, complaint):
    data = b"".join(damage(recorded[1]))
    with pytest.raises(JournalError, match=f"cut.jsonl.*{complaint}"):
        await resume(tmp_path, data)
    assert (tmp_path / "cut.jsonl").read_bytes() == data


async def test_a_journal_is_private_and_never_overwritten(tmp_path, recorded):
    path = recorded[0].journal
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(JournalError, match="already exists"):
        await Errand().agent.run("Go", journal=path)
    assert path.read_bytes() == b"".join(recorded[1])
    for place in (tmp_path, tmp_path / "missing"):
        with pytest.raises(JournalError, match="cannot be opened"):
            await Errand().agent.resume(place)


async def test_a_full_disk_stops_the_run_where_it_can_be_resumed(tmp_path, monkeypatch, recorded):
    write = os.write
    for count in range(1, len(recorded[1]) - 4):
        errand, path, budget = Errand(), tmp_path / f"{count}.jsonl", [count]

        def filling(descriptor, data, budget=budget):
            budget[0] -= 1
            if budget[0] < -1:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(descriptor, data if budget[0] >= 0 else data[:9])

        with monkeypatch.context() as patch:
            patch.setattr(os, "write", filling)
            with pytest.raises(JournalWriteError, match="No space left"):
                await errand.agent.run("Go", journal=path)
        assert path.read_bytes().endswith(b"}\n")
        assert (await errand.agent.resume(path)).text == "Done é"
        assert errand.ran.count("a") <= 1 >= errand.ran.count("b")


async def test_the_journal_is_synced_before_a_tool_starts(tmp_path, monkeypatch):
    errand = Errand()
    monkeypatch.setattr(os, "fsync", lambda descriptor: errand.ran.append("sync"))
    await errand.agent.run("Go", journal=tmp_path / "j")
    assert [each for each in errand.ran if each != "read"] == ["sync", "a", "sync", "b"]


async def test_one_sync_serves_a_batch(tmp_path, monkeypatch):
    errand = Errand()
    monkeypatch.setattr(os, "fsync", lambda descriptor: errand.ran.append("sync"))
    model = ScriptedModel([[call("send", to=name) for name in "abc"], "Done"])
    await Agent(model, tools=[errand.send]).run("Go", journal=tmp_path / "j")
    assert errand.ran == ["sync", "a", "b", "c"]


async def test_the_time_used_is_carried_over(tmp_path, bench):
    run = bench.agent(call("hold"), limits=Limits(seconds=0.5)).start("Go", journal=tmp_path / "j")
    await run.result()
    lines = (tmp_path / "j").read_bytes().splitlines(keepends=True)
    (tmp_path / "j").write_bytes(b"".join(lines[:-1]))
    used = json.loads(lines[-2])["facts"]["elapsed"]
    result = await bench.agent(call("hold")).resume(tmp_path / "j")
    assert (result.stop_reason, result.seconds >= used) == ("max_duration_exceeded", True)


async def test_no_key_reaches_the_journal_a_log_or_an_error(tmp_path, monkeypatch, caplog):
    key, other = "sk-own-0123456789", "gsk-other-0123456789"
    monkeypatch.setenv("GROQ_API_KEY", other)

    def dotenv() -> str:
        return f"{key} {other}"

    caplog.set_level("DEBUG")
    with Server(calls(("dotenv", {})), failure(401, f"Bad key {key}"), answer("")) as server:
        url = server.url.replace("//", "//ann:url-password@")
        agent = Agent("openai/m", base_url=url, api_key=key, tools=[dotenv])
        result = await agent.run(f"My key is {key}", journal=tmp_path / "j")
    written = f"{(tmp_path / 'j').read_text()} {caplog.text} {result!r} {results(result)}"
    assert "Bad key" in result.error
    assert not [each for each in (key, other, "url-password") if each in written]
