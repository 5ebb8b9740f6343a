"""Items of OpenAI's Responses. Nothing marks a turn: model-made items in a row are one."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, blocks_of, usage_of

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


class ResponsesItems(Reader):
    """The base of every format that holds such items."""

    def read_responses_item(self, item: Fields) -> None:
        kind, turn = item.text("type") or "message", ("after", self.inputs)
        if kind == "message" and "role" in item:
            self._read_responses_message(item)
        elif kind in _CALLS:
            self.reply("", key=turn)
            arguments = item.json("arguments") or item.json("input")
            self.call(item.id("call_id") or item.id("id"), item.required("name"), arguments)
        elif kind in _RESULTS:
            self.result(item.id("call_id"), self.result_of(item, "output"))
        elif kind == "reasoning":
            self.reply("", key=turn)
            self.note("blocks of reasoning, left out")
        elif kind.endswith("_call"):
            self.reply(f"[{kind}]", key=turn)
            self.note("calls of the provider's own tools, not counted as tool calls")
        elif kind == "agent_message":
            self.harness(self.text_of(item, "content"))
        elif kind == "compaction":
            self.compacted()
        else:
            self.inputs += kind.endswith("_output")
            self.skip(kind)

    def _read_responses_message(self, item: Fields) -> None:
        text = self.text_of(item, "content")
        match item.speaker("role"):
            case "assistant":
                self.reply(text, key=("after", self.inputs))
            case "user":
                self.user(text, item.text("name"))
            case "system" | "developer":
                self.system(text)
            case role:
                self.skip(role)


class OpenAIResponses(ResponsesItems):
    name = "openai_responses"
    read_item = ResponsesItems.read_responses_item

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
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
        return (
            items if any(OpenAIResponses.owns(item) or "role" in item for item in items) else None
        )

    @staticmethod
    def owns(item: Fields) -> bool:
        if item.peek("type") in (*_CALLS, *_RESULTS, "reasoning"):
            return True
        return "role" in item and bool(blocks_of(item, "input_text", "output_text"))

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        request, response = _halves(wrapper)
        if instructions := self.text_of(request, "instructions"):
            self.system(instructions)
        self.id = self.id or response.id("id")
        super().read(items, wrapper)
        usage = usage_of(response.object("usage"))
        if self.turns == 1:
            self.charge(usage)
        elif usage:
            self.note("usage figures that belong to no one reply, left out")


def _halves(record: Fields) -> tuple[Fields, Fields]:
    """The request and the response, which are both the record itself unless it holds them."""
    request = record.object("responses_create_params") or record
    has_response = isinstance(record.peek("response", "output"), list)
    return request, record.object("response") if has_response or request is not record else record
