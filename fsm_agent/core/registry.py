"""The registry of the guards and the actions, which a spec refers to by name."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from fsm_agent.core.cursor import Cursor
from fsm_agent.core.events import Event
from fsm_agent.spec.table import Word

R = TypeVar("R")
E = TypeVar("E", bound=Event)


class Registry(Generic[R]):
    """Functions by the name that a spec uses. Their docstrings are shown to users."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[[Cursor], R]] = {}
        self.words: dict[str, Word] = {}

    def __call__(self, function: Callable[[Cursor], R]) -> Callable[[Cursor], R]:
        self.add(function.__name__, function, Word(function.__doc__ or ""))
        return function

    def on(self, event: type[E]) -> Callable[[Callable[[Cursor, E], R]], Callable[[Cursor, E], R]]:
        """Register a function that reads the facts of one kind of event."""

        def register(function: Callable[[Cursor, Any], R]) -> Callable[[Cursor, E], R]:
            word = Word(function.__doc__ or "", event.name)
            self.add(function.__name__, lambda run: function(run, run.event), word)
            return function

        return register

    def add(self, name: str, function: Callable[[Cursor], R], word: Word) -> None:
        self.functions[name], self.words[name] = function, word
