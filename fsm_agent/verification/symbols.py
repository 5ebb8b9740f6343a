"""Numbers that stand for every value at once, so that ordinary code can be run on all of them.

Arithmetic builds a term. Asking for a term's truth forks the run: the code is run again for each
answer that z3 finds possible. Any other use raises, except `is` and `isinstance`, which Python
does not let an object see.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from fsm_agent.support.extras import require

T = TypeVar("T")
Term = Any  # a number, a variable's name, or a tuple of an operator's name and its operands
Path = tuple[tuple[Term, bool], ...]  # each condition that forked, and the answer taken
# On one path, each condition's only possible answer, or else what is known after either answer.
_Known = dict[Term, "bool | tuple[_Known, _Known]"]

MAX_QUESTIONS = 500  # on one path: more means a loop over a symbol
SOLVER_MILLISECONDS = 10_000


class Undecided(BaseException):
    """The proof cannot go on. It is no `Exception`, so the code under proof cannot catch it."""


class Symbol:
    """A number whose value is left open."""

    __slots__ = ("_forks", "term")
    __hash__ = None  # type: ignore[assignment]  # or `x in {7}` would be false without a fork

    def __init__(self, term: Term, forks: "Forks") -> None:
        self.term, self._forks = term, forks

    def __bool__(self) -> bool:
        if isinstance(self.term, tuple) and self.term[0] == "ne" and self.term[1] == self.term[2]:
            return False  # by far the commonest question, and one that needs no solver
        compares = isinstance(self.term, tuple) and self.term[0] in _COMPARISONS
        return self._forks.decide(self.term if compares else ("ne", self.term, 0))

    def __str__(self) -> str:
        raise Undecided("a guard or action turns a number into text")

    __repr__ = __str__

    def _combine(self, name: str, other: object, flipped: bool) -> "Symbol":
        if not isinstance(other, Symbol | int | float):
            raise Undecided(f"a number meets a {type(other).__name__}")
        term = other.term if isinstance(other, Symbol) else +other
        if name in _DIVISIONS and (flipped or type(term) is not int or term <= 0):
            raise Undecided("a number is divided by something that is not a positive constant")
        return Symbol((name, term, self.term) if flipped else (name, self.term, term), self._forks)


def _method(name: str, flipped: bool = False) -> Callable[[Symbol, object], Symbol]:
    return lambda self, other: self._combine(name, other, flipped)


_COMPARISONS = ("lt", "le", "eq", "ne", "ge", "gt", "and_")
_DIVISIONS = ("truediv", "floordiv", "mod")
_ARITHMETIC = ("add", "sub", "mul", *_DIVISIONS)
for _name in (*_COMPARISONS, *_ARITHMETIC):
    setattr(Symbol, f"__{_name.rstrip('_')}__", _method(_name))
for _name in _ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", _method(_name, flipped=True))


def _joined(name: str, terms: list[Term]) -> Term:
    return functools.reduce(lambda left, right: (name, left, right), terms)


@functools.lru_cache(maxsize=4096)
def _variables(term: Term) -> frozenset[str]:
    if isinstance(term, tuple):
        return _variables(term[1]) | _variables(term[2])
    return frozenset([term] if isinstance(term, str) else [])


class Forks:
    """Runs a function once for each way that its conditions on symbols can come out."""

    def __init__(self) -> None:
        self._z3 = require("z3", extra="prove", purpose="The proof")
        self._context = self._z3.Context()  # z3's shared one is not safe across threads
        self._solver = self._z3.Solver(ctx=self._context)
        self._solver.set(timeout=SOLVER_MILLISECONDS)
        self._formulas: dict[Term, Any] = {}
        self._answers: dict[Term, list[bool]] = {}
        self._path: Path = ()
        self._script: tuple[bool, ...] = ()
        self._taken: tuple[bool, ...] = ()  # at each fork so far
        self._root: _Known = {}
        self._known = self._root
        self._pending: list[tuple[bool, ...]] = []
        self._assumed: list[frozenset[str]] = []
        self._questions = 0

    def variable(self, name: str, *, real: bool = False) -> Any:
        """A new symbol for any number that is 0 or more."""
        self._formulas[name] = (self._z3.Real if real else self._z3.Int)(name, self._context)
        self._solver.add(self._formulas[name] >= 0)
        return Symbol(name, self)

    def assume(self, condition: Symbol) -> None:
        """Restrict the variables. Call it before `paths`."""
        self._solver.add(self._formula(condition.term))
        self._assumed.append(_variables(condition.term))

    def paths(self, function: Callable[[], T]) -> Iterator[T]:
        """The function's result on every path that some values of the variables take."""
        self._pending = [()]
        while self._pending:
            self._script, self._path, self._questions = self._pending.pop(), (), 0
            self._taken, self._known = (), self._root
            yield function()

    def decide(self, condition: Term) -> bool:
        self._questions += 1
        if self._questions > MAX_QUESTIONS:
            raise Undecided("a guard or action loops over a number")
        if (known := self._known.get(condition)) is None:
            answer, *others = self._possible_answers(condition)
            known = self._known[condition] = ({}, {}) if others else answer
        if isinstance(known, bool):
            return known
        answer = self._fork()
        self._path, self._known = (*self._path, (condition, answer)), known[answer]
        return answer

    def choose(self, options: Sequence[T]) -> T:
        """Each of the options, on a path of its own."""
        for option in options[:-1]:
            if self._fork():
                return option
        return options[-1]

    def at_once(self, test: Callable[[Any], object], argument: object) -> bool:
        """Whether a test that changes nothing holds, with one fork however many it has itself."""
        saved = dict(vars(self))
        ways = [self._path for holds in self.paths(lambda: bool(test(argument))) if holds]
        vars(self).update(saved)
        if not ways or ways == [()]:
            return bool(ways)
        terms = (_joined("and_", [("holds", *each) for each in way]) for way in ways)
        return self.decide(_joined("or_", list(terms)))

    def example(self) -> str:
        """Values that take the current path, as the end of a sentence. Zeros are left out."""
        self._holds_together(self._path)
        model = self._solver.model()
        names = sorted({name for each, _ in self._path for name in _variables(each)})
        values = {name: model.eval(self._formulas[name], model_completion=True) for name in names}
        shown = [f"{name} = {value}" for name, value in values.items() if str(value) != "0"]
        return f", as when {', '.join(shown)}" if shown else ""

    def _fork(self) -> bool:
        answer = False
        if len(self._taken) < len(self._script):
            answer = self._script[len(self._taken)]
        else:
            self._pending.append((*self._taken, True))
        self._taken += (answer,)
        return answer

    def _possible_answers(self, condition: Term) -> list[bool]:
        related = self._related(condition)
        if (related, condition) not in self._answers:
            self._answers[related, condition] = [
                answer
                for answer in (False, True)
                if self._holds_together((*related, (condition, answer)))
            ]
        return self._answers[related, condition]

    def _related(self, condition: Term) -> Path:
        """The conditions on the path that share variables with this one, even indirectly."""
        linked = [*self._assumed, *(_variables(each) for each, _ in self._path)]
        names, known = set(_variables(condition)), 0
        while len(names) > known:
            known = len(names)
            names.update(*(each for each in linked if each & names))
        return tuple(each for each in self._path if _variables(each[0]) & names)

    def _holds_together(self, path: Path) -> bool:
        verdict = self._solver.check(*(self._formula(("holds", *each)) for each in path))
        if verdict == self._z3.unknown:
            raise Undecided(f"z3 gave up ({self._solver.reason_unknown()})")
        return bool(verdict == self._z3.sat)

    def _formula(self, term: Term) -> Any:
        if not isinstance(term, tuple | str):
            return term
        if term not in self._formulas:
            self._formulas[term] = self._apply(term[0], *map(self._formula, term[1:]))
        return self._formulas[term]

    def _apply(self, name: str, left: Any, right: Any) -> Any:
        if name == "holds":
            return left if right else self._z3.Not(left)
        # z3 would cut these to integers.
        if name == "truediv" or isinstance(left, float) or isinstance(right, float):
            left, right = (self._as_real(each) for each in (left, right))
        if name in ("floordiv", "mod") and not self._z3.is_int(left):
            raise Undecided("a fraction is rounded")
        return left / right if name == "floordiv" else getattr(operator, name)(left, right)

    def _as_real(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return self._z3.RealVal(value, self._context)
        return self._z3.ToReal(value) if self._z3.is_int(value) else value
