"""Custom specs, made as a user makes them: by editing the text of the bundled one."""

from fsm_agent.core.machine import load_machine, parse_machine

TEXT = load_machine().spec.text


def edited_text(*changes):
    """Each change is a piece of the text and what replaces it. None drops its whole line."""
    text = TEXT
    for old, new in changes:
        assert old in text, f"the spec no longer has {old!r}"
        if new is None:
            text = "".join(line for line in text.splitlines(True) if old not in line)
        else:
            text = text.replace(old, new)
    return text


def edited(*changes):
    return parse_machine(edited_text(*changes), "custom.yaml")


def row_before(piece, row):
    """The change that puts a row before the one whose line holds `piece`."""
    (line,) = [line for line in TEXT.splitlines(True) if piece in line]
    return line, f"  - {row}\n{line}"


NO_ITERATION_GATE = ("when: [iterations_spent]", None)
