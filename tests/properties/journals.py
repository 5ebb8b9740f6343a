from attrs import evolve

from fsm_agent.runtime.journal.file import restore
from fsm_agent.runtime.journal.format import Decoder
from fsm_agent.testing import check_promises


def _decoder(journal):
    return Decoder(journal.splitlines(keepends=True), "journal")


def checked_rows(observed):
    """Check the promises and that the journal restores to the result, and give its rows."""
    check_promises(observed)
    restored = restore(_decoder(observed.journal)).result()
    # The journal holds the answer as text, and no input that crossed with the ending.
    apart = {"output": None, "undelivered": [], "journal": None}
    assert evolve(restored, **apart) == evolve(observed.result, **apart)
    return rows_in(observed.journal)


def rows_in(journal):
    decoder = _decoder(journal)
    rows = decoder.opening.machine.spec.rows
    return tuple(rows[place] for line in decoder for place in line.outcome.rows)
