"""One call's request, and its revisions after the server has refused it."""

import logging

from attrs import evolve

from fsm_agent.providers.dialects import PHASE_GUESSES, PHASE_REMEDIES, REMEDIES, Dialect, Remedy
from fsm_agent.providers.http.routes import Form, Route, Routes
from fsm_agent.providers.model import ModelError, Request
from fsm_agent.providers.protocols import failures

_log = logging.getLogger(__name__)


class Draft:
    """The `route` and `content` to send next. Each remedy is applied at most once."""

    def __init__(self, name: str, routes: Routes, request: Request) -> None:
        self._name, self._routes, self._request = name, routes, request
        self._dialect = routes.dialect
        self._applied: list[Remedy] = []
        self._refused: dict[Form, ModelError] = {}
        self.route, self.content = self._encode(self._dialect)

    def revise(self, error: ModelError) -> None:
        """Change the request as the refusal calls for, or raise the error if nothing would help."""
        if error.usage or error.kind == "context_overflow":
            raise error
        sent, words = self.route.form(self.content), str(error).removeprefix(self._name)
        remedies: tuple[Remedy, ...] = REMEDIES
        if self._request.all_tools or self._request.must_call:
            remedies = PHASE_REMEDIES + remedies + (PHASE_GUESSES if error.kind == "fatal" else ())
        for remedy in remedies:
            if remedy in self._applied or not remedy.answers(words):
                continue
            dialect = evolve(self._dialect, **remedy.changes)
            route, content = self._encode(dialect)
            if earlier := self._refused.get(route.form(content)):
                raise _both(earlier, error) from None
            if route.form(content) != sent:
                self._refused[sent] = error
                self._applied.append(remedy)
                self._dialect, self.route, self.content = dialect, route, content
                return
        raise error

    def accept(self) -> None:
        """Keep the remedies that led to a reply for the model's later calls."""
        for remedy in self._applied:
            before = self._routes.dialect  # which other calls may have changed meanwhile
            self._routes.dialect = evolve(before, **remedy.changes)
            if remedy.warning and before != self._routes.dialect:
                _log.warning("%s %s", self._name, remedy.warning)

    def _encode(self, dialect: Dialect) -> tuple[Route, bytes]:
        tools, phases = len(self._request.tools), bool(self._request.all_tools)
        route = self._routes.get(dialect, has_tools=phases or tools > 0, has_phases=phases)
        if (limit := route.encoder.dialect.max_tools) and tools > limit:
            raise ModelError(
                f"{self._name} takes at most {limit} tools, and was given {tools}. "
                + failures.FEWER_TOOLS
            )
        return route, route.encoder.encode(self._request)


def _both(first: ModelError, second: ModelError) -> ModelError:
    """One error for two forms of a request. It is fatal only if both are."""
    chosen = second if first.kind == "fatal" and second.kind != "fatal" else first
    chosen.args = (f"{first} Sent in another form: {second}",)
    return chosen
