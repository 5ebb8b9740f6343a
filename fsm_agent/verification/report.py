"""What a verification found, and what it covered."""

import json
from typing import Any

from attrs import asdict, field, frozen

from fsm_agent.verification.agent.steps import Step


@frozen
class Violation:
    """A broken property.

    For one of the loop, `trace` is a scenario: saved as a file, it plays as it is. For one of the
    agent, it is the `steps` in words, and `subject` names the assertion, phase or tool.
    """

    property: str
    message: str
    trace: str
    subject: str = field(default="", kw_only=True)
    steps: tuple[Step, ...] = field(default=(), kw_only=True)


@frozen
class Proof:
    """`detail` says what was proved, or else what stood in the way."""

    proved: bool
    detail: str

    def __str__(self) -> str:
        return f"{'proved' if self.proved else 'not proved'}: {self.detail}"


@frozen(kw_only=True)
class Report:
    """`states` is the sum over the searches, and `bounds` says in words what each covered."""

    states: int
    violations: tuple[Violation, ...]
    properties: tuple[str, ...]
    bounds: tuple[str, ...]
    notes: tuple[str, ...]
    proof: Proof | None = None
    undecided: tuple[Violation, ...] = ()  # what may or may not be violated

    @property
    def ok(self) -> bool:
        """Nothing is violated or undecided, and a proof that was asked for was found."""
        is_clean = not (self.violations or self.undecided)
        return is_clean and (self.proof is None or self.proof.proved)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        data: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        if self.proof:
            data["proof"]["summary"] = str(self.proof)
        return {"ok": self.ok, **data}
