"""Items of OpenAI's Responses. Nothing marks a turn: model-made items in a row are one."""

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import blocks_of, result_of, text_of, usage_of

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


def read_item(item: Fields, builder: Builder) -> None:
    kind, turn = item.text("type") or "message", ("after", builder.inputs)
    if kind == "message" and "role" in item:
        _read_message(item, builder)
    elif kind in _CALLS:
        builder.reply("", key=turn)
        arguments = item.json("arguments") or item.json("input")
        builder.call(item.id("call_id") or item.id("id"), item.required("name"), arguments)
    elif kind in _RESULTS:
        builder.result(item.id("call_id"), result_of(item, "output", builder))
    elif kind == "reasoning":
        builder.reply("", key=turn)
        builder.note("blocks of reasoning, left out")
    elif kind.endswith("_call"):
        builder.reply(f"[{kind}]", key=turn)
        builder.note("calls of the provider's own tools, not counted as tool calls")
    elif kind == "agent_message":
        builder.harness(text_of(item, "content", builder))
    elif kind == "compaction":
        builder.compacted()
    else:
        builder.inputs += kind.endswith("_output")
        builder.skip(kind)


def _read_message(item: Fields, builder: Builder) -> None:
    text = text_of(item, "content", builder)
    match item.speaker("role"):
        case "assistant":
            builder.reply(text, key=("after", builder.inputs))
        case "user":
            builder.user(text, item.text("name"))
        case "system" | "developer":
            builder.system(text)
        case role:
            builder.skip(role)


def _halves(record: Fields) -> tuple[Fields, Fields]:
    """The request and the response, which are both the record itself unless it holds them."""
    request = record.object("responses_create_params") or record
    has_response = isinstance(record.peek("response", "output"), list)
    return request, record.object("response") if has_response or request is not record else record


def _unwrap(record: Fields) -> list[Fields] | None:
    lists = (record.peek("input"), record.peek("output"), record.peek("response", "output"))
    is_bare = any(isinstance(each, list) for each in lists) and not (
        "type" in record or "role" in record or "messages" in record
    )
    if not (is_bare or "responses_create_params" in record):
        return None
    request, response = _halves(record)
    if isinstance(prompt := request.peek("input"), str):
        items = [Fields({"role": "user", "content": prompt}, line=record.line)]
    else:
        items = request.objects("input")
    items += response.objects("output")
    return items if any(_owns(item) or "role" in item for item in items) else None


def _read(items: list[Fields], wrapper: Fields, builder: Builder) -> None:
    request, response = _halves(wrapper)
    if instructions := text_of(request, "instructions", builder):
        builder.system(instructions)
    builder.id = builder.id or response.id("id")
    builder.each(items, read_item)
    usage = usage_of(response.object("usage"))
    if builder.turns == 1:
        builder.charge(usage)
    elif usage:
        builder.note("usage figures that belong to no one reply, left out")


def _owns(item: Fields) -> bool:
    if item.peek("type") in (*_CALLS, *_RESULTS, "reasoning"):
        return True
    return "role" in item and bool(blocks_of(item, "input_text", "output_text"))


FORMAT = Format("openai_responses", _owns, _read, _unwrap)
