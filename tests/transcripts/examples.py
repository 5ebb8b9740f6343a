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


def gemini_call(command):
    return {"id": command, "name": "bash", "args": {"command": command}}


def gemini_result(command, answer):
    return {"functionResponse": {"id": command, "name": "bash", "response": {"output": answer}}}


def gemini_step(command, answer):
    call = gemini_call(command) | {"result": [gemini_result(command, answer)], "status": "success"}
    return [{"id": command, "type": "gemini", "content": "", "toolCalls": [call]}]


def gemini_stream_step(command, answer):
    call = {"tool_name": "bash", "tool_id": command, "parameters": {"command": command}}
    result = {"type": "tool_result", "tool_id": command, "output": answer}
    return [{"type": "tool_use", **call}, result]


def content(role, *parts):
    return {"role": role, "parts": list(parts)}


def content_step(command, answer):
    thought, call = {"text": "hm", "thought": True}, {"functionCall": gemini_call(command)}
    return [content("model", thought, call), content("user", gemini_result(command, answer))]


def qwen_line(message, uuid, **more):
    kind = "assistant" if message["role"] == "model" else "user"
    return claude_line(message, uuid, "u" if uuid != "u0" else None, type=kind, **more)


def opencode_tool(command, answer, status="completed"):
    state = {"status": status, "input": {"command": command}, "output": answer}
    return {"type": "tool", "callID": command, "tool": "bash", "state": state}


def opencode_message(role, *parts, **info):
    return {"info": {"role": role, **info}, "parts": list(parts)}


def opencode_line(message, part):
    return {"type": "text", "sessionID": "s4", "part": part | {"messageID": message}}


def droid_step(command, answer):
    call = {"id": command, "toolName": "bash", "parameters": {"command": command}}
    return [{"type": "tool_call", **call}, {"type": "tool_result", "id": command, "value": answer}]


def event(kind, **data):
    return {"type": kind, "data": data}


def copilot_step(command, answer):
    both = {"toolCallId": command, "arguments": {"command": command}}
    return [
        event("assistant.message", content="", toolRequests=[both | {"name": "bash"}]),
        event("tool.execution_start", toolName="bash", **both),
        event("tool.execution_complete", toolCallId=command, result={"content": answer}),
    ]


def cursor_line(message):
    return {"role": message["role"], "message": {"content": message["content"]}}


def grok_step(command, answer):
    call = {"id": command, **chat_call("", command)["function"]}
    return [
        {"type": "assistant", "content": "", "tool_calls": [call]},
        {"type": "tool_result", "tool_call_id": command, "content": answer},
    ]


def cline_xml_step(command, answer):
    call = f"<execute_command>\n<command>{command}</command>\n</execute_command>"
    result = text(f"[execute_command for '{command}'] Result:") + text(answer)
    details = text(f"<environment_details>at {command}</environment_details>")
    return [assistant(text(f"<thinking>hm</thinking>{call}")), user(result + details)]


def span(at, attributes, parent="", *, trace="t", seconds=0.5, events=(), name="span"):
    """A span as OTLP's JSON has it. Its id is the second at which it began."""

    def tagged(fields):
        return [
            {"key": key, "value": {"intValue": str(value)}}
            if isinstance(value, int)
            else {"key": key, "value": {"stringValue": value}}
            if isinstance(value, str)
            else {"key": key, "value": {"stringValue": json.dumps(value)}}
            for key, value in fields.items()
        ]

    return {
        "traceId": trace,
        "spanId": str(at),
        "parentSpanId": str(parent),
        "name": name,
        "startTimeUnixNano": str(int(at * 1e9)),
        "endTimeUnixNano": str(int((at + seconds) * 1e9)),
        "attributes": tagged(attributes),
        "events": [{"name": name, "attributes": tagged(fields)} for name, fields in events],
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def otel_step(command, answer):
    call = {"type": "tool_call", "id": command, "name": "bash", "arguments": {"command": command}}
    result = {"type": "tool_call_response", "id": command, "response": answer}
    return [content("assistant", call), content("tool", result)]


def chat_span(at, sent, reply, **more):
    messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [reply]}
    return span(at, {"gen_ai.operation.name": "chat", **messages}, **more)


CONTENTS = story(content("user", {"text": "go"}), content_step, content("model", {"text": "done"}))
GEMINI_HEADER = {"sessionId": "s5", "projectHash": "p"}
GEMINI = story(
    {"id": "u", "type": "user", "content": "go"},
    gemini_step,
    {"id": "d", "type": "gemini", "content": "done"},
)
OTEL = story(
    content("user", {"type": "text", "content": "go"}),
    otel_step,
    content("assistant", {"type": "text", "content": "done"}),
)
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
    "gemini_cli": GEMINI_HEADER | {"messages": GEMINI},
    "gemini_cli/lines": [GEMINI_HEADER, *GEMINI, {"$set": {"lastUpdated": "now"}}],
    "gemini_cli/saved": CONTENTS,
    "gemini_cli/stream": story(
        user("go", type="message"),
        gemini_stream_step,
        assistant("done", type="message", delta=True),
    ),
    "qwen_code": [qwen_line(message, f"u{at}") for at, message in enumerate(CONTENTS)],
    "opencode": {
        "info": {"id": "s4"},
        "messages": story(
            opencode_message("user", *text("go")),
            lambda *step: [opencode_message("assistant", opencode_tool(*step))],
            opencode_message("assistant", *text("done")),
        ),
    },
    "droid": [
        {"type": "session_start", "id": "s6", "title": "go"},
        *({"type": "message", "id": "m", "message": message} for message in ANTHROPIC),
    ],
    "droid/stream": story(
        {"type": "message", "role": "user", "text": "go"},
        droid_step,
        {"type": "completion", "finalText": "done"},
    ),
    "copilot": story(
        event("user.message", content="go"),
        copilot_step,
        event("assistant.message", content="done"),
    ),
    "cursor": [
        cursor_line(message)
        for message in [user(text("<user_query>\ngo\n</user_query>")), *ANTHROPIC[1:]]
    ],
    "grok": story(
        {"type": "user", "content": text("go"), "prompt_index": 0},
        grok_step,
        {"type": "assistant", "content": "done"},
    ),
    "cline": {"messages": [*ANTHROPIC[:-1], assistant("done", metrics={"inputTokens": 1})]},
    "cline/xml": story(user("go"), cline_xml_step, assistant("done")),
    "otel_genai": otlp(*(chat_span(at, OTEL[:at], OTEL[at]) for at in (5, 1, 3))),
}
