import re
from collections import Counter

from hypothesis import given

from fsm_agent.core.budgets import Limits
from fsm_agent.core.machine import VOCABULARY
from fsm_agent.core.settings import Compaction, LoopDetection, Retry, Settings
from fsm_agent.diagrams.labels import narrow
from fsm_agent.diagrams.picture import ANY, picture_of
from tests.diagrams.specs import BUNDLED, edited, small, tables, values_of


def lines_of(picture):
    found = [(node.name, node.name, line) for node in picture.nodes for line in node.lines]
    return found + [(e.source, e.target, line) for e in picture.edges for line in e.lines]


def check_nothing_is_lost(spec):
    drawn = Counter()
    for source, target, line in lines_of(picture_of(spec, values_of())):
        drawn.update(line.rows)
        for row in line.rows:
            assert source in (row.source, ANY)
            assert target == (row.target or source)
            assert all(word in line.brief for word in (row.event, *row.guards))
    assert drawn == Counter(spec.rows)


def test_every_bundled_row_is_on_exactly_one_line():
    check_nothing_is_lost(BUNDLED)


@given(tables())
def test_every_row_of_any_spec_is_on_exactly_one_line(spec):
    check_nothing_is_lost(spec)


def test_narrow_labels_keep_every_word():
    for edge in picture_of(BUNDLED, values_of()).edges:
        texts = list(narrow(edge.lines))
        headings = [text for text, line in texts if line is None]
        for line in edge.lines:
            words = " ".join(text for text, each in texts if each is line)
            assert line.brief in (words, *(heading + words for heading in headings))


def test_shared_rows_are_drawn_once_and_name_their_exceptions():
    lines = [(source, str(line)) for source, _, line in lines_of(picture_of(BUNDLED, values_of()))]
    assert [each for each in lines if each[1].startswith(("cancel", "deadline"))] == [
        (ANY, "cancel / finish_cancelled"),
        (ANY, "deadline (300 s) / finish_max_duration (not in Paused)"),
    ]


def test_a_row_of_a_few_among_many_states_names_those_few():
    spec = small(
        [*"ABCDEFGHI", "Terminated"],
        "from: [A, B, C, D, E, F, G, H, I], event: steer",
        "from: [A, B, C, D], event: stop, to: Terminated",
    )
    (edge,) = picture_of(spec, values_of()).edges
    assert str(edge.lines[0]) == "stop (only in A, B, C, D)"


def test_rival_rows_show_the_order_in_which_they_are_tried():
    spec = small(
        ["A", "B", "Terminated"],
        "from: A, event: replied, when: [output_cut], to: Terminated",
        "from: A, event: replied, when: [has_calls], to: B",
        "from: A, event: replied, to: Terminated",
    )
    assert [[str(line) for line in edge.lines] for edge in picture_of(spec, values_of()).edges] == [
        ["replied¹ [output_cut]", "replied³ [else]"],
        ["replied² [has_calls]"],
    ]


def test_the_main_cycle_follows_the_spec():
    usual = ("Ready", "AwaitingModel", "Streaming", "ExecutingTools")
    assert picture_of(BUNDLED, values_of()).cycle == usual
    always_ask = edited(("to: ExecutingTools, do: [judge_calls, run_tools]", "to: Paused"))
    assert picture_of(always_ask, values_of()).cycle == (*usual[:3], "Paused", usual[3])
    renamed = small(
        ["Boot", "Idle", "Think", "Act", "Terminated"],
        "from: Boot, event: next, to: Idle",
        "from: Idle, event: next, to: Think, do: [call_model]",
        "from: Think, event: failed, to: Idle",
        "from: Think, event: replied, to: Act, do: [run_tools]",
        "from: Act, event: tool_done, to: Idle",
    )
    assert picture_of(renamed, values_of()).cycle == ("Idle", "Think", "Act")


def test_edges_show_the_configured_values():
    settings = Settings(
        limits=Limits(iterations=7, tokens=1_234_567, seconds=1.5, dollars=0.5),
        fallback=["a/b"],
        compaction=Compaction(at_tokens=9_000, summarize=True),
        loop_detection=LoopDetection(max_repeats_before_stop=9),
        retry=Retry(retries=2),
    )
    lines = [line for *_, line in lines_of(picture_of(BUNDLED, values_of(settings)))]
    text = "\n".join(map(str, lines))
    for shown in ("(7)", "(1,234,567)", "(1.5 s)", "(score over 9)", "can_retry (up to 2)"):
        assert shown in text
    for shown in ("dollars_spent ($0.50)", "can_fall_back (1 model)", "(over 9,000 tokens)"):
        assert shown in text
    assert not any(line.off for line in lines)


def test_what_is_unlimited_or_off_is_shown_as_such():
    values = values_of(
        Settings(
            limits=Limits(iterations=0, tokens=0, seconds=0),
            loop_detection=LoopDetection(enabled=False),
            retry=Retry(retries=0),
        )
    )
    assert set(values.beside) <= {*VOCABULARY.guards, *VOCABULARY.events}
    off = "\n".join(str(line) for *_, line in lines_of(picture_of(BUNDLED, values)) if line.off)
    for name in values.beside:
        assert re.search(rf"{name}\S? \((unlimited|off)\)", off)
