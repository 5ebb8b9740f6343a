"""An agent as far as it is known without starting a server or a model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from attrs import evolve, frozen

from fsm_agent.agent import Agent
from fsm_agent.config import Config, read_config
from fsm_agent.config.record import Named
from fsm_agent.core import checks
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.policies import unknown_names
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.rules.names import check_names
from fsm_agent.support.files import StrPath
from fsm_agent.tools import Tool, ToolSource, builtin_tools, tool
from fsm_agent.tools.tool import FunctionTool
from fsm_agent.verification.agent.outline import Outline, Source, ToolFacts

# The keys of a server's entry that may need variables which only a real run has.
_CONNECTION = ("command", "args", "cwd", "env", "headers", "url", "type", "transport")


@frozen
class Subject:
    """`tools` are those that could be loaded."""

    machine: Machine
    outline: Outline
    tools: Sequence[Tool] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, agent: Agent[Any] | StrPath) -> Self:
        if isinstance(agent, str | os.PathLike):
            return cls.of_config(read_config(agent))
        if not isinstance(agent, Agent):
            raise checks.refuse("what is verified", "an Agent or a configuration file", agent)
        builder = agent._builder
        tools = list(builder.toolbox.tools.values())
        outline = _outline(builder.settings, tools, builder.tool_sources, lists_tools=bool(tools))
        _check_rules(outline)
        return cls(builder.machine, outline, tools)

    @classmethod
    def of_config(
        cls, config: Config, spec: StrPath | None = None, *, mcp_approval: bool = False
    ) -> Self:
        """This imports the file's tools. One that cannot be loaded is taken to be plain."""
        machine, settings = load_machine(spec or config.spec), config.settings
        servers = Config(path=config.path, mcp_servers=tuple(map(_unconnected, config.mcp_servers)))
        loaded = servers.agent_arguments({}, mcp_approval=mcp_approval)["tools"]
        if config.tools is None:  # a program may supply a tool of that name, which asks nobody
            named = {name for each in settings.policies for name in each.tools}
            loaded += [tool(each, approval=False) for each in builtin_tools() if each.name in named]
        missing: dict[str, str] = {}
        for each in config.tools or ():
            try:
                loaded += Config(path=config.path, tools=(each,)).agent_arguments({})["tools"]
            except ConfigError as error:
                missing[each.name.replace(":", ".").rpartition(".")[2]] = str(error)
        tools = [each for each in loaded if isinstance(each, Tool)]
        sources = [each for each in loaded if not isinstance(each, Tool)]
        outline = _outline(settings, tools, sources, lists_tools=config.tools is not None)
        if missing:  # its real name may be any that the file uses
            known = {name: ToolFacts(name) for name in missing}
            known |= evolve(outline, lists_tools=False, sources=()).tools()
            own = (each for name, each in known.items() if name not in outline.book.choices)
            outline = evolve(outline, known=tuple(own))
        elif outline.lists_tools and not sources:
            for complaint in unknown_names(settings.policies, (each.name for each in tools)):
                raise ConfigError(f"{config.path}: {complaint}")
            _check_rules(outline)
        notes = [f"A tool was not loaded: {error}" for error in missing.values()]
        return cls(machine, outline, tools, notes)


def _outline(
    settings: Settings, tools: Sequence[Tool], sources: Sequence[ToolSource], *, lists_tools: bool
) -> Outline:
    enabled = (each for each in sources if not getattr(each, "disabled", False))
    return Outline(settings, tuple(map(_facts, tools)), tuple(map(_source, enabled)), lists_tools)


def _facts(tool: Tool) -> ToolFacts:
    closed = {"additionalProperties": False} if isinstance(tool, FunctionTool) else {}
    return ToolFacts(
        tool.name,
        approval=tool.approval,
        idempotent=tool.idempotent,
        source=tool.source,
        once=tool.once,
        parameters=closed | dict(tool.schema.parameters),
        reaches=tool.reaches,
    )


def _source(source: ToolSource) -> Source:
    """What an MCP server declares. Of any other source only the name is known."""
    allow = getattr(source, "allow", ())
    return Source(
        str(getattr(source, "name", type(source).__name__)),
        only=_names(getattr(source, "tools", None)),
        exclude=_names(getattr(source, "exclude", None)) or (),
        approval=getattr(source, "approval", False) is True and allow is not True,
        allow=_names(allow) or (),
    )


def _names(value: object) -> tuple[str, ...] | None:
    if isinstance(value, list | tuple | set) and all(isinstance(each, str) for each in value):
        return tuple(sorted(value))
    return None


def _unconnected(server: Named) -> Named:
    if not isinstance(server.entry, Mapping):
        return server
    kept = {k: x for k, x in server.entry.items() if not str(k).lower().endswith(_CONNECTION)}
    return evolve(server, entry={**kept, "command": "never started"})


def _check_rules(outline: Outline) -> None:
    """Raise `ConfigError` for a misspelt tool or argument, as starting a run would."""
    if not outline.lists_tools or outline.sources:
        return
    arguments: dict[str, Any] = dict.fromkeys(outline.book.choices)
    for each in outline.known:
        schema = each.parameters or {}
        names = None if schema.get("additionalProperties") else schema.get("properties")
        arguments[each.name] = names
    reached = dict.fromkeys(name for each in outline.known for name in each.reaches)
    check_names(outline.book, arguments | reached)
