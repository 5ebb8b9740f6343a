"""opencode's exports, which are messages with parts, and its JSON stream, a part a line."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader


class Opencode(Reader):
    name = "opencode"
    bookkeeping = "step-start|snapshot|patch|file|agent|retry|subtask|error"

    @staticmethod
    def owns(item: Fields) -> bool:
        if "part" in item:
            return "sessionID" in item and item.peek("part", "type") is not None
        return item.peek("info", "role") in ("user", "assistant") and "parts" in item

    @staticmethod
    def session(item: Fields) -> str | None:
        return str(item.peek("sessionID")) if "part" in item and "sessionID" in item else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        self.id = self.id or wrapper.object("info").id("id")
        self._called, self._used = set[tuple[str, str]](), dict[str, Usage]()
        super().read(items, wrapper)

    def read_item(self, item: Fields) -> None:
        info, part = item.object("info"), item.object("part")
        self.id = self.id or item.text("sessionID") or info.text("sessionID")
        self.now = self.now or info.object("time").time("created")
        if part:
            self._read_part(part, part.id("messageID") or "unnamed")
        elif info.text("role") == "assistant":
            message = info.id("id") or f"turn {self.turns}"
            self.reply("", _usage(info), message)
            for part in item.objects("parts"):
                self._read_part(part, message)
        elif info.text("role") == "user":
            self._read_input(item.objects("parts"))
        else:
            self.skip(info.text("role") or item.text("type"))

    def _read_input(self, parts: list[Fields]) -> None:
        texts = [part for part in parts if part.text("type") == "text"]
        if any(part.text("type") == "compaction" for part in parts):
            self.compacted()
        elif typed := [part.text("text") for part in texts if not part.flag("synthetic")]:
            self.person("\n".join(typed))
        elif not texts:
            self.person("")  # only an attachment
        if added := [part.text("text") for part in texts if part.flag("synthetic")]:
            self.harness("\n".join(added))

    def _read_part(self, part: Fields, message: str) -> None:
        match part.required("type"):
            case "text":
                self.reply(part.text("text"), key=message)
            case "tool":
                self.reply("", key=message)
                self._read_tool(part, part.object("state"), message)
            case "step-finish":
                if usage := _usage(part):
                    self._used[message] = self._used.get(message, Usage()) + usage
                self.reply("", self._used.get(message), message)
            case "reasoning":
                self.note("blocks of reasoning, left out")
            case kind:
                self.skip(kind, part)

    def _read_tool(self, part: Fields, state: Fields, message: str) -> None:
        call_id, status = part.id("callID"), state.text("status")
        if status == "pending" and not state.peek("input"):  # its arguments are still to come
            return self.explain(part)
        if not call_id or (message, call_id) not in self._called:
            self._called.add((message, call_id))
            self.call(call_id, part.required("tool"), state.json("input"))
        if status in ("completed", "error"):
            self.now = state.object("time").time("end") or self.now
            failed = status == "error" or bool(state.peek("metadata", "exit"))
            text = state.json("error") or state.json("output")
            self.result(call_id, text, is_error=failed, name=part.text("tool"))


def _usage(holder: Fields) -> Usage | None:
    if not (tokens := holder.object("tokens")):
        return None
    read, written = map(tokens.object("cache").count, ("read", "write"))
    given = tokens.count("input") + read + written
    made, thought = tokens.count("output"), tokens.count("reasoning")
    # Some versions count reasoning as output too, which the total shows.
    made += 0 if tokens.count("total") == given + made else thought
    return Usage(given, made, read, False, thought, written, holder.amount("cost"))
