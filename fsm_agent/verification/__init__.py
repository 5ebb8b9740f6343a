"""An explorer and a prover for the real core. See docs/reference/verification.md."""

from fsm_agent.verification.agent.steps import Step
from fsm_agent.verification.report import Proof, Report, Violation
from fsm_agent.verification.scenario import play
from fsm_agent.verification.searches import Bounds
from fsm_agent.verification.verifier import verify_machine as verify_machine

__all__ = ["Bounds", "Proof", "Report", "Step", "Violation", "play"]
