"""The budgets of a run. Guards, actions, flags, keys, labels and checks all come from `BUDGETS`."""

from attrs import field, frozen

from fsm_agent.core import checks
from fsm_agent.core.control import Counters, StopReason


@frozen(kw_only=True)
class Limits:
    """The budgets of a run. 0 means unlimited."""

    iterations: int = field(default=50, validator=checks.count)
    tokens: int = field(default=500_000, validator=checks.count)
    seconds: float = field(default=300, validator=checks.seconds)
    dollars: float = field(default=0, validator=checks.dollars)


@frozen(kw_only=True)
class Budget:
    """One budget. A new one is unlimited by default, so that older specs need no row for it."""

    field: str  # of `Limits`
    counter: str  # of `Control`
    fact: str = ""  # the field of an event that reports use; without one, replies are counted
    is_duration: bool = False  # events report the total so far, and not what they add
    guard: str
    meaning: str  # of the guard
    action: str
    reason: StopReason
    event: str = ""  # that interrupts the work under way when the budget runs out
    key: str  # in a configuration
    label: str  # in diagrams and reports
    help: str  # for its flag
    note: str = ""  # added to the advice when the budget ends a run

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def stay_guard(self) -> str:
        return f"stay_{self.guard}"

    @property
    def optional(self) -> bool:
        """Whether a spec may lack its guard, as long as no limit is set."""
        return not self.limit(Limits())

    def limit(self, limits: Limits) -> float:
        value: float = getattr(limits, self.field)
        return value

    def is_spent(self, limits: Limits, run: Counters) -> bool:
        spent: bool = 0 < getattr(limits, self.field) <= getattr(run, self.counter)
        return spent

    def is_spent_in_stay(self, limits: Limits, run: Counters) -> bool:
        before = run.entered[BUDGETS.index(self)] if run.entered else 0
        spent: bool = 0 < getattr(limits, self.field) <= getattr(run, self.counter) - before
        return spent


BUDGETS = (
    Budget(
        field="iterations",
        counter="iterations",
        guard="iterations_spent",
        meaning="The model has replied as often as the budget allows.",
        action="finish_max_iterations",
        reason=StopReason.MAX_ITERATIONS,
        key="max_iterations",
        label="Iterations",
        help="Model replies",
    ),
    Budget(
        field="tokens",
        counter="tokens",
        fact="tokens",
        guard="tokens_spent",
        meaning="The token budget is used up.",
        action="finish_token_budget",
        reason=StopReason.TOKEN_BUDGET_EXCEEDED,
        event="overspent",
        key="max_token_budget",
        label="Tokens",
        help="Input and output tokens",
        note="The whole history is sent to the model each turn, and is counted again each turn.",
    ),
    Budget(
        field="seconds",
        counter="elapsed",
        fact="elapsed",
        is_duration=True,
        guard="time_spent",
        meaning="The duration budget is used up.",
        action="finish_max_duration",
        reason=StopReason.MAX_DURATION_EXCEEDED,
        event="deadline",
        key="max_duration",
        label="Duration",
        help="Running time, such as 90s or 5m",
        note="Give a unit, as in 90s or 10m: a bare number is milliseconds.",
    ),
    Budget(
        field="dollars",
        counter="dollars",
        fact="dollars",
        guard="dollars_spent",
        meaning="The dollar budget is used up.",
        action="finish_cost_budget",
        reason=StopReason.COST_BUDGET_EXCEEDED,
        event="overspent",
        key="max_cost",
        label="Cost",
        help="Dollars, such as 0.50",
    ),
)
