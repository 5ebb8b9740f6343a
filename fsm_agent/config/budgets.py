"""The budgets of a run, as the configuration and the command line name and describe them."""

from attrs import frozen

from fsm_agent.core.control import StopReason


@frozen
class Budget:
    field: str  # of `Limits`
    key: str  # in a configuration
    stop_reason: StopReason
    help: str
    note: str = ""  # added to the advice when the budget ends a run
    is_duration: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")


BUDGETS = (
    Budget("iterations", "max_iterations", StopReason.MAX_ITERATIONS, "Model replies"),
    Budget(
        "tokens",
        "max_token_budget",
        StopReason.TOKEN_BUDGET_EXCEEDED,
        "Input and output tokens",
        "The whole history is sent to the model each turn, and is counted again each turn.",
    ),
    Budget(
        "seconds",
        "max_duration",
        StopReason.MAX_DURATION_EXCEEDED,
        "Running time, such as 90s or 5m",
        "Give a unit, as in 90s or 10m: a bare number is milliseconds.",
        is_duration=True,
    ),
)
