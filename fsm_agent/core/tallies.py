"""The tests that rules and policies make of earlier calls. Each keeps one number, from 0."""

from attrs import frozen


@frozen
class Succeeded:
    """One of the calls has succeeded."""

    def holds(self, count: int) -> bool:
        return count > 0

    def after(self, count: int) -> int:
        return 1


@frozen
class Fewer:
    """Fewer than `limit` of the calls have run."""

    limit: int

    def holds(self, count: int) -> bool:
        return count < self.limit

    def after(self, count: int) -> int:
        return count + 1


@frozen
class Never(Fewer):
    """None of the calls has run."""

    limit: int = 1

    def after(self, count: int) -> int:
        return 1


SUCCEEDED, NEVER = Succeeded(), Never()
