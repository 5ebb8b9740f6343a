"""A parsed configuration, and the arguments of `Agent` that it stands for."""

import functools
import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from attrs import evolve, field, frozen

from fsm_agent.config.section import errors_at
from fsm_agent.core import checks
from fsm_agent.core.rulebook import KEYS
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelOptions
from fsm_agent.providers.prices import Prices
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.models import same_provider
from fsm_agent.support.text import describe, suggestion
from fsm_agent.tools import BUILTIN_NAMES, Tool, ToolSource, builtin_tools, tool
from fsm_agent.tools.tool import DEFAULT_TIMEOUT


@frozen
class Named:
    """A tool, hook, server or variable that the file names, with its place for error messages."""

    name: str
    where: str
    entry: Any = field(default=None, repr=False)


@frozen(kw_only=True)
class Config:
    """The contents of a configuration file. None stands for a key that it does not set."""

    path: Path | None = None
    model: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    api_key_env: Named | None = None
    system: str | None = None
    spec: Path | None = None
    settings_given: Mapping[str, Any] = field(factory=dict)  # only those that the file sets
    options: ModelOptions | None = None
    prices: Prices | None = None
    tools: tuple[Named, ...] | None = None
    tool_timeout: float | None = None
    hooks: tuple[Named, ...] = ()
    hook_timeout: float | None = None
    max_concurrent_tools: int | None = None
    mcp_servers: tuple[Named, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        """The file's settings, with defaults for the rest."""
        return self.applied_to(Settings())

    def with_builtin_tools(self) -> Self:
        """A copy that has all the built-in tools, if the file has no `tools` key."""
        builtin = tuple(Named(name, name) for name in BUILTIN_NAMES)
        return evolve(self, tools=builtin) if self.tools is None else self

    def agent_arguments(
        self, overrides: Mapping[str, Any], *, mcp_approval: bool = False
    ) -> dict[str, Any]:
        """The arguments of `Agent`. This is the step that imports what the file names."""
        settings = self.settings
        arguments: dict[str, Any] = {
            "system": self.system,
            "spec": self.spec,
            "limits": settings.limits if self.settings_given.get("limits") else None,
            "loop_detection": settings.loop_detection,
            "retry": settings.retry,
            "parallel_tool_calls": settings.parallel_tool_calls,
            "policies": settings.policies,
            "fallback": settings.fallback or None,
            "compaction": settings.compaction,
            "prices": self.prices,
            **{key: getattr(book, key) for book in settings.rulebooks for key in KEYS},
            "hook_timeout": self.hook_timeout,
            "max_concurrent_tools": self.max_concurrent_tools,
            **self._model_arguments(overrides),
        }
        if "tools" not in overrides:
            servers = (self._server(each, mcp_approval) for each in self.mcp_servers)
            arguments["tools"] = [*map(self._tool, self.tools or ()), *servers]
        elif self.tool_timeout is not None:
            checks.arguments(checks.listed, tools=overrides["tools"])
            overrides = {**overrides, "tools": [*map(self._with_timeout, overrides["tools"])]}
        if "hooks" not in overrides:
            arguments["hooks"] = [*map(self._hook, self.hooks)]
        return {key: value for key, value in arguments.items() if value is not None} | {**overrides}

    def applied_to(self, base: Settings) -> Settings:
        """`base`, with the keys that the file sets. Its policies and rules replace those there."""
        changes = {
            name: evolve(getattr(base, name), **given) if isinstance(given, dict) else given
            for name, given in self.settings_given.items()
        }
        return evolve(base, **changes)

    def launch(self, base_url: str | None) -> Launch:
        """What a journal keeps so that `resume` can make the same agent."""
        path, limits = str(self.path) if self.path else None, self.settings.limits
        return Launch(config=path, folder=os.getcwd(), base_url=base_url, limits=limits)

    def _model_arguments(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The model's arguments. Another provider gets neither the address, key nor headers."""
        model = overrides.get("model") or self.model
        if not isinstance(model, str | None):
            return {}
        if self.model is not None and not same_provider(model, self.model):
            options = self.options and evolve(self.options, extra_headers={}, extra_body={})
            return {"options": options}
        key = self.api_key
        if self.api_key_env is not None and "api_key" not in overrides:
            key = os.environ.get(self.api_key_env.name)
            if not key:
                raise ConfigError(f"{self.api_key_env.where}: that variable is not set.")
        return {"model": model, "base_url": self.base_url, "api_key": key, "options": self.options}

    def _tool(self, named: Named) -> Tool | ToolSource:
        with errors_at(named.where):
            if named.name in BUILTIN_NAMES:
                return self._with_timeout(builtin_tools(named.name)[0])
            return self._with_timeout(self._load(named))

    def _with_timeout(self, given: Any) -> Tool | ToolSource:
        """The tool, with the file's `tool_timeout` unless it sets its own."""
        if isinstance(given, ToolSource):
            return given
        made = given if isinstance(given, Tool) else tool(given)
        if self.tool_timeout is None or made.timeout != DEFAULT_TIMEOUT:
            return made
        return evolve(made, timeout=self.tool_timeout)

    def _hook(self, named: Named) -> object:
        with errors_at(named.where):
            found = self._load(named)
            try:
                return found() if isinstance(found, type) else found
            except Exception as error:
                raise ConfigError(f"{named.name}() failed: {describe(error)}") from None

    def _server(self, named: Named, approval: bool) -> ToolSource:
        from fsm_agent.integrations.mcp import MCPServer

        with errors_at(named.where):
            server = MCPServer.from_config(named.name, named.entry, approval=approval)
        if self.tool_timeout is None or "timeout" in map(str.lower, named.entry):
            return server
        return evolve(server, timeout=self.tool_timeout)

    def _load(self, named: Named) -> Any:
        """Import `module:name`, looking first in the file's own folder."""
        name, _, attribute = named.name.partition(":")
        folder = str(self.path.parent) if self.path else ""
        if added := folder and folder not in sys.path:
            sys.path.insert(0, folder)
        try:
            importlib.invalidate_caches()
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == name.split(".")[0]
            advice = " Put it beside the configuration file, or on PYTHONPATH." if missing else ""
            raise ConfigError(f"{name!r} cannot be imported ({describe(error)}).{advice}") from None
        finally:
            if added:  # it stays for the module's own later imports
                sys.path.remove(folder)
                sys.path.append(folder)
        try:
            return functools.reduce(getattr, attribute.split("."), module)
        except AttributeError:
            public = [each for each in vars(module) if not each.startswith("_")]
            raise ConfigError(
                f"{name} has no {attribute!r}.{suggestion(attribute, public)}"
            ) from None
