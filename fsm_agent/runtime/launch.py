"""How a run's agent was made, so that a resume can make the same one or say that it cannot."""

from attrs import field, frozen

from fsm_agent.core.budgets import Limits

WITHHELD = "withheld"


def _shareable(base_url: str | None) -> str | None:
    """The address, unless it has credentials or a query, which can be secret."""
    return WITHHELD if base_url and ("@" in base_url or "?" in base_url) else base_url


@frozen(kw_only=True)
class Launch:
    """Stored in the first line of a journal."""

    config: str | None = None
    folder: str | None = None  # the working directory, which the built-in tools stay inside
    base_url: str | None = field(default=None, converter=_shareable)  # unless the config gives it
    builtin: bool = False  # the command line added the built-in tools
    in_code: tuple[str, ...] = ()  # which of model, tools, hooks and output were Python objects
    model_chosen: bool = False  # the run named a model in place of the agent's
    approver_chosen: bool = False  # the run had an approver in place of the agent's
    limits: Limits | None = None  # the agent's, which the run may have replaced; None if unknown
