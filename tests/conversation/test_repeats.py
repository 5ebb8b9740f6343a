import gc
import itertools
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.conversation.messages import Image, Message, ToolCall
from fsm_agent.conversation.repeats import DONE_BEFORE, Detector, Finding, Traits
from tests.conversation.ladder import STOP, Ladder, pair

READ = pair("read", "x", path="a")
PAGED_BEFORE = pair("page", DONE_BEFORE + "paged", who="Ada")
CLIMB = [0, 0, 3, 4, 5, 6]


def levels(turns, match="outcome", **traits):
    return Ladder(match, traits).run(turns)


def scores(turns, match="outcome", **traits):
    detector = Detector(match, traits)
    return [detector.observe(each if isinstance(each, list) else [each]).score for each in turns]


def rounds(count, steps):
    return [step for i in range(count) for step in steps(i)]


def edit(number):
    return pair("edit", f"Edited step_{number}.py.", path=f"step_{number}.py")


def check(answer):
    return pair("run_tests", answer)


SILENT = {
    "red, then green": rounds(
        30, lambda i: [edit(2 * i), check("1 failed"), edit(2 * i + 1), check("all passed")]
    ),
    "a check beside each edit": [[edit(i), check("12 passed")] for i in range(40)],
    "two checks after each edit": rounds(40, lambda i: [edit(i), check("ok"), check("ok")]),
    "an answer that quotes its call": [edit(i) for i in range(40)],
    "errors that are only noted": [
        pair("note", f"Noted: disk {i} not found", text=f"disk {i} not found") for i in range(40)
    ],
    "different errors that quote": [
        pair("read", f"{name}.txt: {name * 3}", True, path=f"{name}.txt") for name in "abcdefghij"
    ],
    "paging": [pair("read_output", f"page {i}", id=1) for i in range(50)],
    "fewer failures": rounds(
        8, lambda i: [pair("edit", "ok", n=i), pair("bash", f"{8 - i} failed", command="pytest")]
    ),
    "one reply's failures": [[pair("read", "not found", True, path=i) for i in range(8)]],
    "one reply's twins": [[READ] * 8],
    "a constant answer": [pair("send", "sent", to=i) for i in range(40)],
    "different errors": [pair("api", f"error: code {i}", True, n=i) for i in range(9)],
    "clean checks": [pair("lint", "No errors found", path=i) for i in range(40)],
    "silent work": [pair("bash", "", command=f"touch {i}") for i in range(40)],
    "tickets": [pair("create_ticket", "ok", queue="q", description=f"bug {i}") for i in range(40)],
    "an error beside new work": [
        [pair("fetch", f"page {i}", n=i), pair("cache", "denied", True, n=i)] for i in range(40)
    ],
    "screenshots": [
        (ToolCall("c", "look"), Message("tool", "taken", images=(Image(f"data:{i}"),)))
        for i in range(40)
    ],
}

STOPPED = {
    "a cycle": rounds(
        20,
        lambda _: [
            READ,
            pair("edit", "no match", True, old="y"),
            pair("bash", "1 failed", command="pytest"),
        ],
    ),
    "denied": [pair("exec", "permission denied", command=f"sync --try {i}") for i in range(20)],
    "refused": [pair("deploy", "Refused: run the tests first.", True)] * 20,
    "one error from three tools": [
        pair(tool, "error: unknown resource", n=i)
        for i, tool in zip(range(20), itertools.cycle(["get", "search", "run"]))
    ],
    "nothing found": [pair("list", "[]", nonce=i) for i in range(30)],
    "captions": [pair("bash", "x", command="ls", description=f"{i}", timeout=i) for i in range(9)],
    "timings": [pair("bash", f"1 failed in 0.{i}1s", command="pytest") for i in range(9)],
    "between failures": rounds(20, lambda i: [READ, pair("get", f"code {i}", True, n=-1 - i)]),
    "edits that change nothing": rounds(20, lambda i: [edit(i), check("1 failed, 11 passed")]),
    "a once call between new work": rounds(20, lambda i: [edit(i), PAGED_BEFORE]),
    "a once call that waits": [pair("wait", DONE_BEFORE + "over")] * 6,
}


@pytest.mark.parametrize("case", SILENT)
def test_progress_meets_silence(case):
    assert not any(levels(SILENT[case]))


@pytest.mark.parametrize("case", STOPPED)
def test_a_loop_climbs_every_rung_to_the_stop(case):
    assert sorted(set(levels(STOPPED[case]))) == [0, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "answer",
    [
        "12 passed",
        "12 passed, 0 failed in 0.31s",
        "test_user: not found is a 404 ... ok\n12 passed",
        "Success: no issues found",
        "No matches",
        "exit code 0",
    ],
)
def test_different_edits_may_each_be_checked_with_the_same_good_result(answer):
    assert not any(levels(rounds(40, lambda i: [edit(i), check(answer)])))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda name: pair("read", f"No such file: {name}", True, path=name),
        lambda name: pair("read", f"Error: '/srv/{name}' does not exist", path=f"./{name}"),
        lambda name: pair("read", f"Keine Datei {name.upper()}", True, files=[{"path": name}]),
        lambda name: pair("read", f"{name!r} is missing", True, path=name),
        lambda name: pair("bash", f"cat: {name}: No such file", command=f"cat {name}"),
        lambda name: pair("search", f'No results for "{name}"', query=name),
        lambda name: pair("order", f"No order {len(name) + 100}", True, id=len(name) + 100),
        lambda name: pair(name, f"Error: unknown tool {name}", True),
        lambda name: pair(
            "python",
            f"Traceback (most recent call last):\n{'  File main' * 200}\nOSError: {name}",
            code=f"open('{name}')",
        ),
    ],
)
def test_an_error_is_the_same_whatever_it_quotes_of_its_call(attempt):
    names = [
        "b",
        "b.txt",
        "try1.txt",
        "docs/try2.md",
        "my own log.txt",
        "x\\y.c",
        "läs.md_",
        "q" * 30,
    ]
    assert levels(map(attempt, names)) == [0, 0, *CLIMB]


def test_an_error_stays_the_same_when_an_argument_shares_a_word_with_it():
    queries = ["table", "a", "such", "b", "no", "c", "d", "e"]
    assert levels(pair("sql", "no such table", True, q=q) for q in queries) == [0, 0, *CLIMB]


def test_the_repeats_of_a_once_call_count_with_the_call_that_ran():
    assert levels([pair("page", "paged", who="Ada")] + [PAGED_BEFORE] * 9) == CLIMB


@pytest.mark.parametrize(
    ("repeated", "done"),
    [
        (pair("page", "Paged Ada."), True),
        (check("12 passed"), True),
        (PAGED_BEFORE, True),
        (check("1 failed, 11 passed"), False),
        (pair("page", "boom", True), False),
        (pair("read", "Error: no such file"), False),
        (pair("read", "File is locked. Try again."), False),
        (pair("job", "Still running."), False),
        (pair("search", "No results"), False),
        (pair("wait", "ok"), False),
        (pair("read", ""), False),
    ],
)
def test_only_a_plain_success_is_done(repeated, done):
    assert Detector("outcome", {}).is_done(*repeated) == done
    assert not Detector("outcome", {}, version=1).is_done(*repeated)


@pytest.mark.parametrize(
    ("turns", "last"),
    [
        (rounds(12, lambda i: [edit(i), check("12 passed")]), 6),
        ([pair("read", f"No file a{i}", True, path=f"a{i}") for i in range(9)], 1),
    ],
)
def test_the_first_version_keeps_its_scores(turns, last):
    detector = Detector("outcome", {}, version=1)
    assert [detector.observe([each]).score for each in turns][-1] == last


@pytest.mark.parametrize("match", ["outcome", "arguments"])
class TestBothRules:
    def test_one_call_is_stopped_at_the_sixth(self, match):
        assert levels([READ] * 9, match) == CLIMB

    def test_a_persons_message_starts_the_count_again(self, match):
        ladder = Ladder(match)
        ladder.run([READ] * 5)
        ladder.person()
        assert ladder.run([READ] * 9) == CLIMB

    def test_reading_again_after_each_compaction_is_forgiven(self, match):
        ladder = Ladder(match)
        for _ in range(20):
            assert ladder.run([READ]) == [0]
            ladder.detector.clear()

    def test_the_highest_score_of_a_batch_wins(self, match):
        detector, other = Detector(match, {}), pair("read", "y", path="b")
        for batch in [[other, READ]] * 2 + [[READ]] * 3:
            detector.observe(batch)
        assert detector.observe([other, READ]) == Finding(6, slot=1, count=6)

    def test_twins_in_one_reply_count_once(self, match):
        assert scores([[READ, READ, READ]] * 3, match) == [1, 2, 3]

    def test_an_exempt_tool_neither_counts_nor_resets(self, match):
        turns = rounds(3, lambda i: [READ, pair("tick", f"{i}", n=i)])
        assert scores(turns, match, tick=Traits(exempt=True)) == [1, 0, 2, 0, 3, 0]

    def test_the_spelling_of_arguments_does_not_matter(self, match):
        key, result = Detector(match, {}).key, Message("tool", "x")
        first = key(ToolCall("1", "t", '{"a": 1, "b": {"c": 2, "d": 3}}'), result)
        assert first == key(ToolCall("2", "t", '{"b":{"d":3,"c":2},"a":1}'), result)
        assert first != key(ToolCall("1", "t", '{"a": 2, "b": {"c": 2, "d": 3}}'), result)
        assert first != key(ToolCall("1", "u", '{"a": 1, "b": {"c": 2, "d": 3}}'), result)

    def test_arguments_that_are_not_json_count_as_written(self, match):
        turns = [(ToolCall("c", "t", text), Message("tool", "x")) for text in ("{a", "{a", "{b")]
        assert scores(turns, match) == [1, 2, 1]

    def test_no_result_is_kept(self, match):
        class Text(str):
            pass

        detector, text = Detector(match, {}), Text("error: no")
        alive = weakref.ref(text)
        for _ in range(3):
            detector.observe([(ToolCall("c", "t"), Message("tool", text))])
        del text
        gc.collect()
        assert alive() is None

    @given(texts=st.lists(st.tuples(*[st.text(st.characters(), max_size=30)] * 3), max_size=5))
    def test_any_text_is_scored_within_the_turns_so_far(self, match, texts):
        batch = [(ToolCall("c", name, text), Message("tool", out)) for name, text, out in texts]
        detector = Detector(match, {})
        for turn in range(1, 4):
            finding = detector.observe(batch)
            assert 0 <= finding.score <= finding.count <= turn
            assert finding.slot < max(len(batch), 1)


def test_arguments_counts_over_the_whole_run_and_ignores_results():
    turns = [pair(tool, f"{i}") for i, tool in enumerate("ABABA")]
    assert scores(turns, "arguments") == [1, 1, 2, 2, 3]


def test_arguments_neither_counts_nor_resets_on_an_empty_result():
    assert scores([READ, pair("read", "", path="a"), READ], "arguments") == [1, 0, 2]


def test_a_terminal_may_be_asked_ten_times_for_more_output():
    turns = [pair("bash", "no new output", command="")] * 10 + [pair("bash", "done", command="")]
    assert not any(levels(turns))


@pytest.mark.parametrize(
    "wait",
    [
        pair("status", "running"),
        pair("wait_for_job", "error: timed out"),
        pair("bash", "running", command="sleep 30 && cat status"),
        pair("read", ""),
    ],
)
def test_a_wait_or_an_empty_result_gets_four_times_the_patience(wait):
    seen = levels([wait] * 30, status=Traits(waits=True))
    assert (seen.index(3), seen.index(STOP)) == (11, 23)


def test_a_check_after_each_wait_is_a_wait_too():
    check = pair("bash", "connection refused", True, command="curl localhost")
    turns = rounds(11, lambda _: [pair("bash", "", command="sleep 5"), check])
    assert not any(levels(turns))


def test_declared_cosmetic_fields_are_ignored():
    turns = [pair("read", "x", path="a", reason=f"{i}") for i in range(6)]
    assert not any(levels(turns))
    assert levels(turns, read=Traits(cosmetic=("reason",))) == CLIMB


def test_a_finding_tells_a_repeat_from_a_fruitless_streak():
    ladder = Ladder()
    ladder.run([pair("get", "boom", True, n=i) for i in range(5)])
    assert ladder.finding == Finding(3, 0, 5, fruitless=True)
    ladder.person()
    ladder.run([pair("get", "boom", True)] * 3)
    assert ladder.finding == Finding(3, 0, 3, fruitless=False)


def test_a_useful_turn_ends_a_fruitless_streak():
    turns = [pair("get", "found" if i % 5 == 4 else "error: no", n=i) for i in range(40)]
    assert not any(levels(turns))


@pytest.mark.parametrize("match", ["outcome", "arguments"])
def test_numbers_repeat_only_if_all_their_digits_do(match):
    amounts = ["0.1", "0.1000000000000000000001", "0.1000000000000000000002", "0.10"]
    paid = Message("tool", "paid")
    turns = [(ToolCall("c", "pay", f'{{"amount": {each}}}'), paid) for each in amounts]
    keys = [Detector(match, {}).key(*each) for each in turns]
    assert len(set(keys)) == 3 and keys[0] == keys[3]
