"""What a model is told about tools when its chat template cannot tell it.

The default model is sensitive to every word here: run the slow tests after a change.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from fsm_agent.conversation.messages import ToolSchema

GUIDE = """\
You can call these tools:
{tools}

A call is a reply that consists only of this:
<tool_call>[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]</tool_call>
Its result comes in the next message. Then give the user the answer, in plain words.
If no tool fits the request, reply in plain words at once, as here.
User: Who wrote Hamlet?
Assistant: Shakespeare wrote Hamlet.
User: Hi!
Assistant: Hello! How can I help?"""
# Without the last sentence the default model repeats its call. After an error, it should call.
RESULT = "The result of {name}:\n{content}\n\nIf that is enough, answer me now in plain words."
FAILURE = "The result of {name}:\n{content}"


def guide(tools: Sequence[ToolSchema], escape: Callable[[str], str]) -> str:
    return GUIDE.format(tools=escape("\n".join(map(_signature, tools))))


def _signature(tool: ToolSchema) -> str:
    """A small model that is shown JSON Schema copies it into its arguments. This is shorter too."""
    rest = dict(tool.parameters)
    properties, required = rest.pop("properties", {}), rest.pop("required", ())
    parameters = [_parameter(name, each, name in required) for name, each in properties.items()]
    lines = [f"- {tool.name}({', '.join(parameters)}): {tool.description}"]
    for name, each in properties.items():
        if isinstance(each, dict) and each.get("description"):
            lines.append(f"  {name}: {each['description']}")
    if rest := {key: each for key, each in rest.items() if key != "type"}:
        lines.append(f"  Further JSON Schema: {_json(rest)}")
    return "\n".join(lines)


def _parameter(name: str, schema: Any, required: bool) -> str:
    rest = dict(schema) if isinstance(schema, dict) else {}
    rest.pop("description", None)
    default = f" = {_json(rest.pop('default'))}" if "default" in rest else ""
    kind = rest.pop("type") if isinstance(rest.get("type"), str) else ""
    shape = f"{kind} {_json(rest)}".strip() if rest else kind or "any"
    return f"{name}{'' if required or default else '?'}: {shape}{default}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
