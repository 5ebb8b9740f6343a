"""Qwen Code's session logs: Gemini's parts, in lines like Claude Code's."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.gemini_parts import GeminiParts, parts_of, results_in


class QwenCode(GeminiParts):
    name = "qwen_code"
    bookkeeping = "system"

    @staticmethod
    def owns(item: Fields) -> bool:
        is_line = item.peek("type") in ("user", "assistant", "tool_result") and "uuid" in item
        return is_line and isinstance(item.peek("message", "parts"), list)

    @staticmethod
    def names_own_session(item: Fields) -> bool:
        return not item.peek("isSidechain")

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        self._has_main = any(QwenCode.owns(item) and not item.peek("isSidechain") for item in items)
        super().read(items, wrapper)

    def read_item(self, item: Fields) -> None:
        self.id = self.id or item.text("sessionId")
        parts, subtype = parts_of(item.object("message"), "parts"), item.text("subtype")
        match item.required("type"):
            case _ if self._has_main and item.flag("isSidechain"):
                self.skip_sub_agent()
            case "assistant":
                usage = _usage(item.object("usageMetadata"))
                self.reply(self.parts_text(parts), usage, item.text("uuid"))
                self.add_part_calls(parts)
            case "user" | "tool_result" if results_in(parts):
                failed = item.peek("toolCallResult", "status") in ("error", "cancelled")
                self.add_part_results(parts, failed)
            case "user" if subtype in ("", "mid_turn_user_message", "agent_launch_prompt"):
                typed = [each for each in parts if not each.text("text").startswith("<qwen:")]
                self.person(self.parts_text(typed))
            case "user":
                self.harness(self.parts_text(parts))
            case "system" if subtype == "chat_compression":
                self.compacted()
                self.explain(item)
            case kind:
                self.skip(kind)


def _usage(usage: Fields) -> Usage | None:
    given, cached = usage.count("promptTokenCount"), usage.count("cachedContentTokenCount")
    # Only some providers count reasoning among the candidates' tokens. The total always has it.
    made = max(usage.count("totalTokenCount") - given, usage.count("candidatesTokenCount"))
    thoughts = usage.count("thoughtsTokenCount")
    return Usage(given, made, cached, reasoning_tokens=thoughts) if usage else None
