"""Anthropic's Messages. Tool results come in user messages, which no person wrote."""

from fsm_agent.conversation.messages import HARNESS
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, blocks_of, usage_of


class Anthropic(Reader):
    name = "anthropic"

    @staticmethod
    def owns(item: Fields) -> bool:
        calls = any("input" in each for each in blocks_of(item, "tool_use", "mcp_tool_use"))
        results = any("tool_use_id" in each for each in blocks_of(item, "tool_result"))
        return "role" in item and (calls or results)

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        if system := self.text_of(wrapper, "system"):
            self.system(system)
        super().read(items, wrapper)

    def read_item(self, message: Fields) -> None:
        match message.speaker("role"):
            case "assistant":
                self.read_reply(message)
            case "user":
                self.read_input(message)
            case "system":
                self.system(self.text_of(message, "content"))
            case role:
                self.skip(role)

    def read_reply(self, message: Fields, key: str = "") -> None:
        self.reply(self.text_of(message, "content"), usage_of(message.object("usage")), key)
        self.add_tool_uses(message)

    def add_tool_uses(self, message: Fields) -> None:
        for block in blocks_of(message, "tool_use", "mcp_tool_use"):
            self.call(block.id("id"), block.required("name"), block.json("input"))
        self.add_results(blocks_of(message, "mcp_tool_result"))

    def add_results(self, blocks: list[Fields]) -> None:
        for block in blocks:
            self.add_chat_result(block, "tool_use_id")

    def read_input(self, message: Fields, marks: tuple[str, ...] = ()) -> None:
        """Read a user message. Text beside results, or after one of `marks`, is the harness's."""
        results = blocks_of(message, "tool_result")
        self.add_results(results)
        text = self.text_of(message, "content")
        blocks = [block.text("text") for block in blocks_of(message, "text")] or [text]
        marked = all(block.lstrip().startswith(marks) for block in blocks)
        if not (results or marked or message.text("name") == HARNESS):
            self.person(text)
        elif text:
            self.harness(text)


def is_plain_request(record: Fields, items: list[Fields]) -> bool:
    """Whether a request without calls is Anthropic's: only its `system` field shows that."""
    return "system" in record and not any("tool_calls" in item for item in items)
