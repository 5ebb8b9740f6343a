"""Items of OpenAI's Responses. Nothing marks a turn: model-made items in a row are one."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, blocks_of, usage_of

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_HOSTED = (
    "web_search",
    "file_search",
    "tool_search",
    "x_search",
    "code_interpreter",
    "image_generation",
)
_BUILT_IN = ("local_shell", "shell", "apply_patch", "computer", "mcp")  # act outside the provider


class ResponsesItems(Reader):
    """The base of every format that holds such items."""

    bookkeeping = "tool_search_output|mcp_list_tools|mcp_approval_re(quest|sponse)|item_reference"

    def read_responses_item(self, item: Fields) -> None:
        kind, turn = item.text("type") or "message", self.turn_key
        if kind == "message" and "role" in item:
            self._read_responses_message(item)
        elif kind in _CALLS:
            self.reply("", key=turn)
            arguments = item.json("arguments") or item.json("input")
            self.call(item.id("call_id") or item.id("id"), item.required("name"), arguments)
        elif kind in (*_RESULTS, *(f"{tool}_call_output" for tool in _BUILT_IN)):
            self.result(item.id("call_id"), self.result_of(item, "output"), name=item.json("name"))
        elif kind == "reasoning":
            self.reply("", key=turn)
            self.note("blocks of reasoning, left out")
        elif kind.removesuffix("_call") in _HOSTED:
            self.reply(f"[{kind}]", key=turn)
            self.skip_hosted(item)
        elif (tool := kind.removesuffix("_call")) in _BUILT_IN:
            self.reply("", key=turn)
            self._read_built_in(item, tool)
        elif kind == "agent_message":
            self.harness(self.text_of(item, "content"))
        elif kind == "compaction":
            self.compacted()
        else:
            self.inputs += kind.endswith("_output")
            self.skip(kind)

    def _read_built_in(self, item: Fields, tool: str) -> None:
        call_id = item.id("call_id") or item.id("id")
        given = map(item.json, ("arguments", "action", "actions", "operation"))
        self.call(call_id, item.text("name") or tool, next(filter(None, given), ""))
        self.explain(item)
        if "output" in item or "error" in item:
            text = item.json("error") or item.json("output")
            self.result(call_id, text, is_error="error" in item)

    def _read_responses_message(self, item: Fields) -> None:
        text = self.text_of(item, "content")
        match item.speaker("role"):
            case "assistant":
                self.reply(text, key=self.turn_key)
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
        kind = item.peek("type")
        if kind in _CALLS:
            return "name" in item and any(key in item for key in ("call_id", "arguments", "input"))
        if kind in _RESULTS or kind in [f"{tool}_call" for tool in _BUILT_IN]:
            return "call_id" in item or "server_label" in item
        if kind == "reasoning":
            return isinstance(item.peek("summary"), list)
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
            self.dollars = usage.dollars
            self.note("usage figures that belong to no one reply, left out")


def _halves(record: Fields) -> tuple[Fields, Fields]:
    """The request and the response, which are both the record itself unless it holds them."""
    request = record.object("responses_create_params") or record
    has_response = isinstance(record.peek("response", "output"), list)
    return request, record.object("response") if has_response or request is not record else record
