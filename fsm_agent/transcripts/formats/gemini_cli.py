"""Gemini CLI's sessions, as one value or as lines, its saved chats and its `stream-json` output."""

from attrs import evolve

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats import gemini_parts
from fsm_agent.transcripts.formats.gemini_parts import GeminiParts, parts_of, results_in

_HARNESS_MARKS = ("<session_context>", "This is the Gemini CLI.", "System: Please continue.")


class GeminiCli(GeminiParts):
    name = "gemini_cli"
    bookkeeping = r"header|info|warning|error|result|\$(set|patch|rewindTo)"

    @staticmethod
    def owns(item: Fields) -> bool:
        kind = item.peek("type")
        return (
            _is_header(item)
            or (kind == "gemini" and "content" in item)
            or (kind == "tool_use" and "tool_id" in item and "tool_name" in item)
            or (kind == "message" and item.peek("delta") is True and "content" in item)
            or (item.peek("role") == "model" and isinstance(item.peek("parts"), list))
        )

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        return record.objects("messages") if _is_header(record) and "messages" in record else None

    @staticmethod
    def session(item: Fields) -> str | None:
        if item.peek("type") == "init" and "session_id" in item:
            return str(item.peek("session_id"))
        return str(item.peek("sessionId")) if _is_header(item) else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        # A message is written again whenever it changes, alone or with all the others.
        latest: dict[object, Fields] = {}
        for item in items:
            rewritten = isinstance(item.peek("$set", "messages"), list)
            for each in item.object("$set").objects("messages") if rewritten else [item]:
                key = str(each.peek("id")) if "id" in each else len(latest)
                if not (rewritten and key in latest):  # that copy may be shortened for the model
                    kept = latest.get(key)
                    latest[key] = evolve(each, data=kept.data | each.data) if kept else each
        self._merged = list(latest.values())  # kept, since `losses` knows objects by identity
        super().read(self._merged, wrapper)

    def read_item(self, item: Fields) -> None:
        self.id = self.id or item.text("sessionId") or item.text("session_id")
        parts, turn = parts_of(item, "parts" if "parts" in item else "content"), self.turn_key
        match item.text("role") or item.text("type"):
            case "user":
                self._read_input(parts)
            case "gemini" | "model":
                self.reply(self.parts_text(parts), _usage(item.object("tokens")))
                self.add_part_calls([] if item.peek("toolCalls") else parts)
                self._add_calls(item.objects("toolCalls"))
            case "assistant":
                self.reply(self.parts_text(parts), key=turn, delta=item.flag("delta"))
            case "tool_use":
                self.reply("", key=turn)
                self.call(item.id("tool_id"), item.required("tool_name"), item.json("parameters"))
            case "tool_result":
                text = item.json("output") or item.json("error")
                self.result(item.id("tool_id"), text, is_error=item.text("status") == "error")
            case kind:
                self.note("rewinds, whose abandoned turns ran and are kept", "$rewindTo" in item)
                is_header = kind == "init" or _is_header(item)
                self.skip("header" if is_header else kind or next(iter(item.data), ""))

    def _read_input(self, parts: list[Fields]) -> None:
        if self.awaited:  # otherwise the calls have their results already
            self.add_part_results(parts)
        if text := self.parts_text(parts):
            is_typed = not (results_in(parts) or text.lstrip().startswith(_HARNESS_MARKS))
            (self.person if is_typed else self.harness)(text)

    def _add_calls(self, calls: list[Fields]) -> None:
        for call in calls:
            self.call(call.id("id"), call.required("name"), call.json("args"))
            parts, failed = parts_of(call, "result"), call.text("status") in ("error", "cancelled")
            if parts or failed:
                self.now, results = call.time("timestamp") or self.now, results_in(parts)
                texts = [*map(gemini_parts.answer, results), self.parts_text(parts)]
                failed = failed or any(map(gemini_parts.has_failed, results))
                text = "\n".join(filter(None, texts))
                self.result(call.id("id"), text, is_error=failed, name=call.text("name"))


def _is_header(item: Fields) -> bool:
    return "sessionId" in item and "projectHash" in item


def _usage(tokens: Fields) -> Usage | None:
    given, thoughts = tokens.count("input") + tokens.count("tool"), tokens.count("thoughts")
    made, cached = tokens.count("output") + thoughts, tokens.count("cached")
    return Usage(given, made, cached, reasoning_tokens=thoughts) if tokens else None
