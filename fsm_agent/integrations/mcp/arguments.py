"""Checks a call's arguments against a server's JSON Schema, and fills in the schema's defaults."""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from fsm_agent.integrations.mcp.entries import folded
from fsm_agent.support.text import clip
from fsm_agent.tools.schemas import Schema
from fsm_agent.tools.signatures import MAX_REASONS


class Validator:
    """A tool's `validate`: returns the arguments with their defaults, or raises a `ValueError`.

    A keyword that cannot be applied, such as a remote `$ref`, gives a warning and is left to the
    server. All the others still apply.
    """

    def __init__(self, schema: Schema, tool: str) -> None:
        self._tool, self._skipped = tool, set[str]()
        kind = Draft202012Validator
        if isinstance(schema.get("$schema"), str):
            kind = validators.validator_for(schema, default=kind)
        keywords = {name: self._tolerant(name, check) for name, check in kind.VALIDATORS.items()}
        self._schema = {key: schema[key] for key in schema if key != "$schema"}
        registry = Registry[Any]()  # an empty one, which fetches nothing
        self._checker = validators.extend(kind, keywords)(self._schema, registry=registry)
        self._resolver = registry.resolver_with_root(DRAFT202012.create_resource(self._schema))

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        reasons = [*itertools.islice(self._reasons(arguments), MAX_REASONS)]
        if reasons:
            raise ValueError("; ".join(reasons))
        completed: dict[str, Any] = self._completed(arguments, self._schema, ())
        return completed

    def _reasons(self, arguments: dict[str, Any]) -> Iterator[str]:
        for error in self._checker.iter_errors(arguments):
            # A skipped keyword counts as met, which can make these two fail wrongly.
            if not (self._skipped and error.validator in ("oneOf", "not")):
                place = f" - at `{error.json_path}`" if error.path else ""
                yield clip(error.message, 300) + place
        # Some servers take `Path` for `path`, which would get past a policy on `path`.
        parts = self._parts(self._schema, arguments)
        names = [name for part in parts for name in _properties(part)]
        spelling = {folded(name): name for name in names}
        for name in arguments:
            if name not in names and folded(name) in spelling:
                yield f"{name!r} must be written {spelling[folded(name)]!r}"

    def _tolerant(self, keyword: str, check: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        """A keyword's check that passes, with one warning, where the original would raise."""

        def apply(*given: Any) -> Iterator[Any]:
            try:
                yield from check(*given) or ()
            except RecursionError:
                raise
            except Exception:
                if keyword not in self._skipped:
                    self._skipped.add(keyword)
                    subject = f"A {keyword!r} in the schema of the MCP tool {self._tool!r}"
                    warnings.warn(f"{subject} can be checked only by its server.", stacklevel=1)

        return apply

    def _completed(self, value: Any, schema: object, defaulted: tuple[int, ...]) -> Any:
        """A copy of `value` with its defaults. `defaulted` ends a default that holds itself."""
        parts = list(self._parts(schema, value))
        if isinstance(value, float) and any(_takes_integers_only(part) for part in parts):
            return int(value) if value.is_integer() else value  # a policy on 5 must catch 5.0
        if isinstance(value, list):
            for part in parts:
                pairs = zip(value, _item_schemas(part), strict=False)
                value = [self._completed(each, inner, defaulted) for each, inner in pairs]
        elif isinstance(value, dict):
            value = dict(value)
            for part in parts:
                declared = _properties(part)
                for name in value:
                    inner = declared.get(name, part.get("additionalProperties"))
                    value[name] = self._completed(value[name], inner, defaulted)
                for name, inner in declared.items():
                    found = [each for each in self._parts(inner) if "default" in each]
                    if found and name not in value and id(inner) not in defaulted:
                        default = copy.deepcopy(found[0]["default"])
                        default = self._completed(default, inner, (*defaulted, id(inner)))
                        # Servers publish defaults that they would refuse, such as null for a text.
                        if self._fits(value | {name: default}, schema):
                            value[name] = default
        return value

    def _parts(self, schema: object, value: object = ...) -> Iterator[Schema]:
        """The schema, and those that it refers to or combines, as far as they apply to `value`."""
        if not isinstance(schema, dict):
            return
        yield schema
        inner = [*_listed(schema.get("allOf"))]
        if isinstance(schema.get("$ref"), str):
            with contextlib.suppress(Unresolvable):
                inner.append(self._resolver.lookup(schema["$ref"]).contents)
        if value is not ...:
            for key in ("anyOf", "oneOf"):
                inner += [each for each in _listed(schema.get(key)) if self._fits(value, each)][:1]
            if "if" in schema:
                inner.append(schema.get("then" if self._fits(value, schema["if"]) else "else"))
        for each in inner:
            yield from self._parts(each, value)

    def _fits(self, value: object, schema: object) -> bool:
        if not isinstance(schema, dict):
            return schema is True
        return bool(self._checker.evolve(schema=schema).is_valid(value))


def _properties(schema: Schema) -> Schema:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def _item_schemas(schema: Schema) -> Iterator[object]:
    """One for each place in an array. Older drafts have a list in `items` for `prefixItems`."""
    first = _listed(schema.get("prefixItems", schema.get("items")))
    return itertools.chain(first, itertools.repeat(schema.get("items")))


def _takes_integers_only(schema: Schema) -> bool:
    types = _listed(schema.get("type")) or [schema.get("type")]
    return "integer" in types and "number" not in types


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
