import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.errors import TranscriptError
from fsm_agent.transcripts import chunks, limits
from fsm_agent.transcripts.json_stream import Scanner
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import JournalFile, Transcript, Unreadable
from tests.transcripts import examples as ex
from tests.transcripts.examples import CHAT, EXAMPLES, jsonl, read


def run(id, prompt="gö 😀\u2028"):
    return json.dumps({"id": id, "messages": [ex.user(prompt)]}, ensure_ascii=False)


def summary(outcomes):
    return [each.id if isinstance(each, Transcript) else each.line for each in outcomes]


TWO = f"{run('a')}\n{run('b')}\n"
SAVED = {
    "plain": TWO.encode(),
    "bom": TWO.encode("utf-8-sig"),
    "joined boms": b"".join(f"{run(id)}\n".encode("utf-8-sig") for id in "ab"),
    "utf-16": TWO.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": TWO.encode("utf-16-be"),
    "utf-32": TWO.encode("utf-32"),
    "utf-32-be": TWO.encode("utf-32-be"),
    "nuls": bytes(4) + TWO.encode(),
    "a line of nuls": bytes(5) + b"\n" + TWO.encode(),
    "nuls to the end of a chunk": bytes(3 * chunks.SIZE - 1) + TWO.encode(),
    "gzipped nuls": gzip.compress(bytes(99_999) + TWO.encode()),
    "cr": TWO.replace("\n", "\r").encode(),
    "blank lines": ("\n \n" + TWO.replace("\n", "\n\t\n")).encode(),
    "no line feeds": TWO.replace("\n", "").encode(),
    "list": f"[{run('a')},{run('b')}]".encode(),
    "pretty": "".join(json.dumps(json.loads(run(id)), indent=1) for id in "ab").encode(),
    "gzip": gzip.compress(TWO.encode("utf-16")),
    "gzip members": b"".join(gzip.compress(run(id).encode()) for id in "ab") + b"\0" * 9,
}


@pytest.mark.parametrize("way", SAVED)
def test_files_read_alike_however_they_were_saved(tmp_path, way):
    found = read(tmp_path, SAVED[way])
    assert summary(found) == ["a", "b"]
    assert found[1].messages[0].content == "gö 😀\u2028"


def test_formats_may_differ_by_line_and_ids_default_to_the_place(tmp_path):
    found = read(tmp_path, jsonl(EXAMPLES.values()))
    assert [each.format for each in found] == [name.split("/")[0] for name in EXAMPLES]
    assert [each.line for each in found] == list(range(1, len(EXAMPLES) + 1))
    place = f"{tmp_path / 'run.json'}:1"
    assert summary(read(tmp_path, [CHAT, CHAT])) == [place, f"{place}#2"]


def test_joined_session_logs_come_apart(tmp_path):
    other = [line | {"sessionId": "s4"} for line in ex.CLAUDE]
    found = read(tmp_path, jsonl(ex.CLAUDE + ex.CODEX + ex.PI + ex.CLAUDE + other))
    assert summary(found) == ["s1", "s2", "s3", "s1", "s4"]
    assert {len(each.usage) for each in found} == {3}


BROKEN = {
    b'{"id": "x", "messages": [': "not valid JSON",
    b'{"id": "x", "messages": [{"role": "us': "not valid JSON",
    b'[{"role": "user", "content": "go"}, {"ro': "not valid JSON",
    b"starting up...": "not valid JSON",
    b'{"messages": [{"role": "user", "content": "\xe9"}]}': "Save it as UTF-8",
    b'{"messages": "none"}': "messages should be a list, not text",
    b'{"messages": []}': "no messages",
    b"[]": "list is empty",
    b"42": "should be an object or a list",
    b'{"n": ' + b"9" * 5000 + b"}": "too many digits",
    b'{"a":' * 201 + b"1" + b"}" * 201: "nested more than 200",
    b"[" * 100_000: "nested more than 200",
    b'{"weather": "fine"}': "unknown format",
}


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("broken", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_line_is_named_and_the_others_are_read(tmp_path, broken, at):
    lines, expected = [run(id).encode() for id in "ab"], ["a", "b"]
    lines.insert(at, broken)
    expected.insert(at, at + 1)
    found = read(tmp_path, b"\n".join(lines) + b"\n")
    assert summary(found) == expected
    assert BROKEN[broken] in found[at].cause


def test_nul_bytes_after_the_start_spoil_their_line(tmp_path):
    first, second = (f"{run(id)}\n".encode() for id in "ab")
    assert summary(read(tmp_path, first + b"\0" * 5 + b"\n" + second)) == ["a", 2, "b"]


@pytest.mark.parametrize("at", [0, 3])
@pytest.mark.parametrize("broken", ['{"type": "us', "[oops", '{"type": "user", "message": 1}'])
def test_a_broken_event_leaves_the_rest_of_its_run(tmp_path, broken, at):
    lines = jsonl(ex.CLAUDE).splitlines()
    lines.insert(at, broken)
    fault, transcript = read(tmp_path, "\n".join(lines))
    assert (fault.line, len(transcript.messages)) == (at + 1, 6)
    assert transcript.notes == ("unreadable records: 1",)


def test_a_broken_run_in_a_pretty_list_leaves_the_others(tmp_path):
    text = json.dumps([json.loads(run(id, id * 2)) for id in "abc"], indent=2)
    text = text.replace('"bb"', "bb")
    line = text[: text.index("bb")].count("\n") + 1
    assert summary(read(tmp_path, text)) == ["a", line, "c"]


@pytest.mark.parametrize("example", [CHAT, {"messages": CHAT}])
def test_a_run_cut_off_anywhere_is_not_taken_for_a_whole_one(tmp_path, example):
    text = json.dumps(example, indent=1)
    for end in range(0, len(text), 7):
        assert {type(each) for each in read(tmp_path, text[:end])} == {Unreadable}


def test_runs_before_the_damage_in_a_gzip_file_are_read(tmp_path):
    *runs, fault = read(tmp_path, gzip.compress(TWO.encode())[:-6])
    assert (summary(runs), fault.cause) == (["a", "b"], "the gzip data is cut off.")
    (fault,) = read(tmp_path, b"\x1f\x8b" + b"junk" * 9)
    assert "damaged" in fault.cause


@given(st.lists(st.sampled_from([*'[]{},"\n x1', '"a":', "true", run("r"), "\n" + run("s")])))
def test_where_the_chunks_end_makes_no_difference(pieces):
    text = "".join(pieces)
    assert list(Scanner(iter(text))) == list(Scanner(iter([text])))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes and links")
def test_a_folder_is_read_in_order_and_all_else_in_it_is_reported(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.json").write_text(run("a"), "utf-8")
    (tmp_path / "b" / "deep").write_text(run("deep"), "utf-8")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "c.md").write_text("# Notes\n\n[a link](x)\n")
    (tmp_path / "d").symlink_to("nowhere")
    (tmp_path / "e").touch()
    os.mkfifo(tmp_path / "f")
    seen = []
    found = list(read_transcripts(tmp_path, lambda done, total: seen.append((done, total))))
    assert summary(found[:2]) == ["a", "deep"]
    assert [str(each).removeprefix(f"{tmp_path}/") for each in found[2:]] == [
        "c.md, line 1: this is not valid JSON (Expecting value). Lines 1 to 3 are left out.",
        "d: cannot be read: No such file or directory.",
        "e: holds no records.",
        "f: is not a regular file.",
    ]
    assert seen == sorted(seen) and seen[0][0] < seen[-1][0] == seen[-1][1]


def test_standard_input_is_read_lazily(monkeypatch):
    stream = io.BytesIO(TWO.encode() * 20_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    totals = set()
    assert next(read_transcripts("-", lambda _, total: totals.add(total))).id == "a"
    assert (stream.tell(), totals) == (chunks.SIZE, {None})


@pytest.mark.parametrize(
    "header",
    ['{"fsm_agent_journal": 1}', '{"a": "%s", "fsm_agent_journal": 1}' % ("é" * 99_000)],
    ids=["first key", "later key"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_journal_is_handed_on_as_it_stands(tmp_path, header, encoding):
    lines = [header + "\r\n", "\n", '{"é": 1}\n', '{"torn']
    (journal,) = read(tmp_path, gzip.compress("".join(lines).encode(encoding)))
    assert isinstance(journal, JournalFile)
    assert list(journal.lines) == [line.encode() for line in lines]


def test_a_mention_of_the_journals_key_makes_no_journal(tmp_path):
    assert summary(read(tmp_path, run("fsm_agent_journal"))) == ["fsm_agent_journal"]


def test_an_endless_line_in_a_journal_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 1000)
    (journal,) = read(tmp_path, '{"fsm_agent_journal": 1}\n' + "x" * 5000)
    with pytest.raises(TranscriptError, match=r"run\.json, line 2: this line is longer"):
        list(journal.lines)


@pytest.mark.parametrize(
    ("limit", "value", "content", "cause"),
    [
        ("MAX_RECORD_CHARACTERS", 100_000, run("x", "y" * 300_000), "longer than the limit"),
        ("MAX_MARKS", 1000, run("x", [0] * 100_000), "commas and brackets"),
    ],
    ids=["characters", "marks"],
)
def test_a_record_over_a_limit_is_passed_over(tmp_path, monkeypatch, limit, value, content, cause):
    monkeypatch.setattr(limits, limit, value)
    found = read(tmp_path, f"{content}\n{TWO}")
    assert summary(found) == [1, "a", "b"]
    assert cause in found[0].cause


@pytest.mark.parametrize("limit", ["MAX_RUN_RECORDS", "MAX_RUN_CHARACTERS", "MAX_MARKS"])
def test_a_run_over_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 50)
    (fault,) = read(tmp_path, jsonl(CHAT * 20))
    assert "over the limit of 50" in fault.cause


def test_a_file_of_nothing_but_faults_is_given_up(tmp_path):
    found = read(tmp_path, "{oops\n" * 5000)
    assert len(found) == limits.MAX_UNREADABLE + 1
    assert "the rest is left out" in found[-1].cause


CAPPED = """
import resource, sys
from fsm_agent.transcripts.sources import read_transcripts
resource.setrlimit(resource.RLIMIT_AS, (768 << 20, 768 << 20))
print(*read_transcripts(sys.argv[1]), sep="\\n")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.parametrize(
    ("start", "unit"),
    [(b'{"a": "', b"a"), (b'{"a": [', b"[],"), (b"", b"\0"), (b"", b"\n"), (b"[", b"{},")],
)
def test_a_gzip_bomb_is_refused_under_a_memory_cap(tmp_path, start, unit):
    bomb = tmp_path / "bomb"
    bomb.write_bytes(gzip.compress(start) + gzip.compress(unit * (8 << 20)) * 1000)
    done = subprocess.run([sys.executable, "-c", CAPPED, bomb], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "500 times its size" in done.stdout or "The rest is left out" in done.stdout


@pytest.mark.parametrize(("start", "between", "end"), [("", "\n", ""), ("[", ",", "]")])
def test_memory_does_not_grow_with_the_file(tmp_path, start, between, end):
    path = tmp_path / "many"
    path.write_text(start + between.join([run("a", "x" * 20_000)] * 500) + end)
    tracemalloc.start()
    try:
        count = sum(isinstance(each, Transcript) for each in read_transcripts(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 500
    assert peak < path.stat().st_size / 10


@pytest.mark.slow
def test_fifty_thousand_calls_with_one_id_are_paired(tmp_path):
    messages = [each for i in range(50_000) for each in ex.chat_step("a", str(i))]
    (transcript,) = read(tmp_path, {"messages": messages})
    assert [each.content for each in transcript.messages[1::2]] == list(map(str, range(50_000)))
