import pytest

from fsm_agent.conversation.heuristics import is_fruitless, is_wait
from fsm_agent.conversation.masking import masked


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("at 2026-01-31T23:59:59.120Z", "at 2026-02-01T00:00:01.004Z"),
        ("[9:59:58] down", "[10:00:03] down"),
        (r'"\n2026-01-31 23:59:59 down"', r'"\n2026-02-01 00:00:04 down"'),
        ('{"at": 1760000000.123}', '{"at": 1760000044.9871}'),
        ('{"timestamp": 1760000000}', '{"timestamp": 1760000044}'),
        ("1 failed in 0.52s", "1 failed in 11.3s"),
        ("took 12 ms", "took 1.5 seconds"),
        ("real\t0m1.204s", "real\t1m0.003s"),
        ('{"duration_ms": 12}', '{"duration_ms": 340}'),
        ("req 123e4567-e89b-12d3-a456-426614174000", "req 00000000-0000-4000-8000-00000000abcd"),
        ("<A object at 0x7f3a2c001d90>", "<A object at 0x7f3a2c0ffe10>"),
        ("killed PID 4411", "killed PID 902"),
        ("process 44110 exited", "process 9021 exited"),
        ("/tmp/tmpab_3kd9x/a.py", "/tmp/tmpzzq01m2n/a.py"),
        ("/tmp/build-x8f3k2/a.o", "/tmp/build-9qq1zz/a.o"),
        ("/tmp/pytest-of-u/pytest-7/t0", "/tmp/pytest-of-u/pytest-18/t0"),
    ],
)
def test_what_changes_by_itself_is_masked(one, other):
    assert masked(one) == masked(other)


@pytest.mark.parametrize(
    "template",
    [
        "{} failed in 0.5s",
        "{}% done",
        "{}/20 steps",
        '{{"id": 100{}}}',
        "order 176000000{}",
        "due 2026-01-0{}",
        "/tmp/part{}.csv",
        "/tmp/chunk_0000{}/out",
        "a.py:1{}:14: error",
        "took {} attempts",
        "process {} of 9",
        "lipid {}",
        "{} seconds left",
        "{} sessions",
        "flags 0x0{}",
        "commit 3f9a1b{}",
        "v1.2.{}",
    ],
)
def test_what_shows_progress_stays(template):
    assert masked(template.format(3)) != masked(template.format(4))


@pytest.mark.parametrize(
    "unit", ["1", "1:", "1.", "0x", "-abcd", "/tmp/", "/tmp/a", "pid ", " ", "\n", ": a.", "sleep "]
)
def test_hostile_text_is_got_through(unit):
    """A quadratic pattern would need hours for this, and so meet the time limit of the tests."""
    text = unit * (500_000 // len(unit)) + "!"
    assert masked(text).endswith("!")
    assert not is_wait("bash", {"command": text})
    assert not is_fruitless(text)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("waitForJob", {}, True),
        ("mcp__ci__poll_status", {}, True),
        ("TaskOutput", {"block": True}, True),
        ("shell", {"command": ["bash", "-lc", "sleep 2; make"]}, True),
        ("python", {"code": "time.sleep(5)"}, True),
        ("write_stdin", {"session_id": 1, "chars": ""}, True),
        ("bash_command", {"batch": [{"keystrokes": "\n"}]}, True),
        ("join_waitlist", {}, False),
        ("create_poll", {}, False),
        ("write_file", {"content": "sleep 5"}, False),
        ("bash", {"command": "grep sleep a.py"}, False),
        ("bash", {}, False),
        ("search", {"input": ""}, False),
    ],
)
def test_waits_are_told_from_the_call(name, arguments, expected):
    assert is_wait(name, arguments) is expected


@pytest.mark.parametrize(
    "text",
    [
        "Error: user not found",
        "ValueError: bad",
        "<returncode>2</returncode>",
        "x" * 5000 + "\n[exit code 1]",
        '{"exit_code": 127}',
        '{"ok": false, "error": "quota"}',
        "Traceback (most recent call last):",
        " [ ] ",
        '{"results": [], "total": 0}',
        "No matches found",
        "no results",
    ],
)
def test_errors_and_nothing_found_are_fruitless(text):
    assert is_fruitless(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "sent",
        "{}",
        "null",
        "<returncode>0</returncode>",
        '{"error": null}',
        '{"error": ""}',
        '{"errors": []}',
        '{"status": "sent", "data": []}',
        "0 errors. Failed: 0",
        "Success: no issues found",
        "10 results",
    ],
)
def test_plain_answers_are_not(text):
    assert not is_fruitless(text)
