"""One made-up run in every format and dialect.

A person says "go". The model calls a tool twice, first on "a", which gives "one", then on "b",
which gives "two". Then it says "done".
"""

import json

from fsm_agent.transcripts.sources import read_transcripts

STEPS = (("a", "one"), ("b", "two"))


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(folder, content, name="run.json"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_transcripts(folder / name))


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(value, kind="text"):
    return [{"type": kind, "text": value}]


def chat_call(id, command):
    arguments = json.dumps({"command": command})
    return {"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}}


def chat_result(id, content, **more):
    return {"role": "tool", "tool_call_id": id, "content": content, **more}


def story(first, step, last):
    return [first, *(item for command, answer in STEPS for item in step(command, answer)), last]


def chat_step(command, answer):
    return [assistant(None, tool_calls=[chat_call("c", command)]), chat_result("c", answer)]


def anthropic_step(command, answer):
    call = {"type": "tool_use", "id": command, "name": "bash", "input": {"command": command}}
    result = {"type": "tool_result", "tool_use_id": command, "content": text(answer)}
    return [assistant([call], id=f"m{command}"), user([result])]


def responses_step(command, answer):
    call = {"type": "function_call", "id": "fc", "call_id": command}
    return [
        {"type": "reasoning", "summary": []},
        call | chat_call("", command)["function"],
        {"type": "function_call_output", "call_id": command, "output": answer},
    ]


def claude_line(message, uuid, parent=None, **more):
    line = {"type": message["role"], "uuid": uuid, "parentUuid": parent, "sessionId": "s1"}
    return line | {"message": message, **more}


def codex_line(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def said(speaker, value):
    return {"from": speaker, "value": value}


def hermes_step(command, answer):
    call = json.dumps({"name": "bash", "arguments": {"command": command}})
    result = json.dumps({"tool_call_id": "x", "name": "bash", "content": answer})
    return [
        said("gpt", f"<think>hm</think>\n<tool_call>\n{call}\n</tool_call>"),
        said("tool", f"<tool_response>\n{result}\n</tool_response>"),
    ]


def sharegpt_step(command, answer):
    call = json.dumps({"name": "bash", "arguments": {"command": command}})
    return [said("function_call", call), said("observation", answer)]


def action(id, kind, source="agent", **args):
    return {"id": id, "source": source, "action": kind, "args": args}


def openhands_step(command, answer):
    response = {"id": command, "choices": [{"message": chat_step(command, answer)[0]}]}
    metadata = {"function_name": "bash", "tool_call_id": "c", "model_response": response}
    seen = {"source": "agent", "observation": "run", "content": answer, "cause": 1}
    return [each | {"tool_call_metadata": metadata} for each in (action(1, "run"), seen)]


def sdk_message(source, value):
    return {"kind": "MessageEvent", "source": source, "llm_message": {"content": text(value)}}


def sdk_step(command, answer):
    both = {"tool_name": "bash", "tool_call_id": command, "source": "agent"}
    done = {"command": command, "kind": "TerminalAction"}
    return [
        both | {"kind": "ActionEvent", "action": done, "llm_response_id": command},
        both | {"kind": "ObservationEvent", "observation": {"content": text(answer)}},
    ]


def atif_step(source, message="", **more):
    return {"step_id": 1, "source": source, "message": message, **more}


def atif_call(command):
    return {"tool_call_id": command, "function_name": "bash", "arguments": {"command": command}}


def atif_steps(command, answer):
    seen = {"results": [{"source_call_id": command, "content": answer}]}
    return [atif_step("agent", tool_calls=[atif_call(command)], observation=seen)]


def pi_step(command, answer):
    call = {"type": "toolCall", "id": command, "name": "bash", "arguments": {"command": command}}
    return [
        assistant([call]),
        {"role": "toolResult", "toolCallId": command, "content": text(answer)},
    ]


def parts(kind, part_kind, **part):
    return {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}


def pydantic_step(command, answer):
    both = {"tool_name": "bash", "tool_call_id": command}
    return [
        parts("response", "tool-call", args={"command": command}, **both),
        parts("request", "tool-return", content=answer, **both),
    ]


def langchain_step(command, answer):
    call = {"id": command, "name": "bash", "args": {"command": command}}
    return [
        {"type": "ai", "content": [{"type": "tool_use", **call}], "tool_calls": [call]},
        {"type": "tool", "content": answer, "tool_call_id": command},
    ]


def constructor(message):
    name = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}[message["type"]]
    fields = {key: value for key, value in message.items() if key != "type"}
    return {"lc": 1, "type": "constructor", "id": ["langchain", name], "kwargs": fields}


def mini(step):
    messages = story(user("go"), step, assistant("done"))
    return {"trajectory_format": "mini-swe-agent-1", "messages": messages}


def mini_responses_step(command, answer):
    *made, result = responses_step(command, answer)
    return [{"object": "response", "output": made}, result]


def swe(step):
    history = [user("demo", is_demo=True), *story(user("go"), step, assistant("done"))]
    return {"environment": "main", "trajectory": [], "history": history}


CHAT = story(user("go"), chat_step, assistant("done"))
ANTHROPIC = story(user("go"), anthropic_step, assistant(text("done")))
RESPONSES = story(user("go"), responses_step, assistant(text("done", "output_text")))
LANGCHAIN = story(
    {"type": "human", "content": "go"}, langchain_step, {"type": "ai", "content": "done"}
)
CLAUDE = [
    claude_line(message, f"u{at}", f"u{at - 1}" if at else None)
    for at, message in enumerate(ANTHROPIC)
]
CODEX = [codex_line("session_meta", id="s2")] + [
    codex_line("response_item", **item) for item in RESPONSES
]
PI = [{"type": "session", "id": "s3", "timestamp": "2026-01-01T00:00:00Z"}] + [
    {"type": "message", "message": message}
    for message in story(user("go"), pi_step, assistant(text("done")))
]

EXAMPLES = {
    "openai_chat": CHAT,
    "openai_chat/wrapped": {"stop_reason": "completed", "usage": {}, "messages": CHAT},
    "anthropic": {"messages": ANTHROPIC},
    "openai_responses": RESPONSES,
    "openai_responses/rollout": {
        "responses_create_params": {"input": "go"},
        "response": {"output": RESPONSES[1:]},
    },
    "claude_code": CLAUDE,
    "claude_code/sub-agent": [line | {"isSidechain": True} for line in CLAUDE],
    "claude_code/stream": [{"type": each["role"], "message": each} for each in ANTHROPIC],
    "codex": CODEX,
    "sharegpt_hermes": {
        "conversations": story(said("human", "go"), hermes_step, said("gpt", "done"))
    },
    "sharegpt_hermes/turns": {
        "conversations": story(said("human", "go"), sharegpt_step, said("gpt", "done"))
    },
    "swe_agent": swe(lambda command, answer: [assistant("", action=command), user(answer)]),
    "swe_agent/functions": swe(chat_step),
    "mini_swe_agent": mini(
        lambda command, answer: [assistant(f"```bash\n{command}\n```"), user(answer)]
    ),
    "mini_swe_agent/actions": mini(
        lambda command, out: [assistant("", extra={"actions": [{"command": command}]}), user(out)]
    ),
    "mini_swe_agent/native": mini(chat_step),
    "mini_swe_agent/responses": mini(mini_responses_step),
    "openhands": story(
        action(0, "message", "user", content="go"),
        openhands_step,
        action(9, "message", content="done"),
    ),
    "openhands/sdk": story(sdk_message("user", "go"), sdk_step, sdk_message("agent", "done")),
    "atif": {
        "schema_version": "ATIF-v1.4",
        "steps": story(atif_step("user", "go"), atif_steps, atif_step("agent", "done")),
    },
    "pi": PI,
    "pydantic_ai": story(
        parts("request", "user-prompt", content="go"),
        pydantic_step,
        parts("response", "text", content="done"),
    ),
    "langchain": {"values": {"messages": LANGCHAIN}},
    "langchain/constructor": [constructor(message) for message in LANGCHAIN],
    "langchain/data": [{"type": message["type"], "data": message} for message in LANGCHAIN],
}
