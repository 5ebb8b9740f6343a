from attrs import evolve
from hypothesis import given

from fsm_agent.diagrams.changes import entries
from fsm_agent.diagrams.picture import change_note, picture_of
from tests.diagrams.specs import BUNDLED, edited, rewired, small, tables, values_of

CUT = "from: A, event: replied, when: [output_cut], to: Terminated"
CALLS = "from: A, event: replied, when: [has_calls], to: B"
REST = "from: A, event: replied, to: Terminated, do: [finish_completed]"
STOP = "from: A, event: stop, to: Terminated"


def marked(old, new):
    before, after = (small(["A", "B", "Terminated"], *rows) for rows in (old, new))
    return [(e.row.guards, e.marks, e.was) for e in entries(after, before) if e.marks]


def test_an_added_or_removed_row_does_not_reorder_its_neighbours():
    assert marked([CALLS, REST], [CUT, CALLS, REST]) == [(("output_cut",), ("added",), "")]
    assert marked([CUT, CALLS, REST], [CALLS, REST]) == [(("output_cut",), ("removed",), "")]


def test_a_changed_row_says_what_it_was():
    for old, new, was in (
        ("to: B", "to: A", "to B"),
        ("has_calls", "needs_approval", "[has_calls]"),
        ("to: B", "do: [ask]", "to B doing nothing"),
    ):
        ((_, marks, text),) = marked([CUT, CALLS], [CUT, CALLS.replace(old, new)])
        assert (marks, text) == (("changed",), was)


def test_order_counts_only_among_rows_for_one_state_and_event():
    assert marked([CUT, CALLS, REST], [REST, CUT, CALLS]) == [((), ("reordered",), "number 3")]
    assert marked([CUT, STOP, CALLS], [STOP, CUT, CALLS]) == []


def test_a_row_can_be_both_changed_and_reordered():
    assert marked([CUT, CALLS, REST], [REST.replace("completed", "error"), CUT, CALLS]) == [
        ((), ("changed", "reordered"), "doing finish_completed, number 3")
    ]


@given(tables(), tables())
def test_rows_are_marked_exactly_where_two_specs_differ(before, after):
    def rivals(rows, pair):
        return [row for row in rows if (row.source, row.event) == pair]

    for old in (before, evolve(after, rows=after.rows[::-1]), after):
        found = entries(after, old)
        assert tuple(e.row for e in found if "removed" not in e.marks) == after.rows
        pairs = {(row.source, row.event) for row in old.rows + after.rows}
        differing = {pair for pair in pairs if rivals(old.rows, pair) != rivals(after.rows, pair)}
        assert {(e.row.source, e.row.event) for e in found if e.marks} == differing


def test_the_note_has_the_changes_that_no_edge_shows():
    note = change_note(evolve(rewired(), initial="Cooling"), BUNDLED)
    assert note.title == "Changes from agent_loop.yaml to mine.yaml"
    assert note.items[4:] == (
        "the state Cooling added",
        "starts in Cooling, was Ready",
        "no longer ignored in Paused: deadline",
    )
    assert change_note(edited(), BUNDLED).items == ("none",)


def test_a_removed_state_is_still_drawn():
    titles = [node.title for node in picture_of(BUNDLED, values_of(), rewired()).nodes]
    assert "Cooling (removed)" in titles


def test_files_of_one_name_are_told_apart():
    note = change_note(edited(place="new/loop.yaml"), edited(place="old/loop.yaml"))
    assert note.title == "Changes from old/loop.yaml to new/loop.yaml"
