"""SWE-agent's `.traj`. `history` and `trajectory` hold the same run, so only one is read."""

from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.reader import Reader


class SweAgent(Reader):
    name = "swe_agent"
    reads_text = True

    @staticmethod
    def owns(item: Fields) -> bool:
        if "role" in item:
            return "agent" in item and any(
                key in item for key in ("action", "message_type", "is_demo")
            )
        is_step = isinstance(item.peek("action"), str) and "observation" in item.data
        return is_step and ("thought" in item or "response" in item) and "source" not in item

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        if not ("environment" in record and "trajectory" in record):
            return None
        items = record.objects("history") or record.objects("trajectory")
        return items if not items or any("role" in x or SweAgent.owns(x) for x in items) else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        super().read(items, wrapper)
        if "history" in wrapper and self.made:
            self.explained.update(id(step.data) for step in wrapper.objects("trajectory"))
        # The history stops short of the last result.
        if self.awaited and len(steps := wrapper.objects("trajectory")) == self.turns:
            self.result("", steps[-1].text("observation"))

    def read_item(self, item: Fields) -> None:
        if item.flag("is_demo"):
            self.note("messages of a demonstration, left out")
            self.explain(item)
        elif "role" in item:
            self._read_message(item)
        else:
            self.reply(item.text("thought") or item.text("response"))
            self._add_action(item)
            (self.shared_result if self.awaited else self.harness)(item.text("observation"))

    def _read_message(self, message: Fields) -> None:
        match message.speaker("role"):
            case "system":
                self.system(self.text_of(message, "content"))
            case "assistant":
                self.reply(self.text_of(message, "content"))
                self.add_chat_calls(message)
                if not self.awaited:
                    self._add_action(message)
            case "tool":
                # The ids repeat, and a reply has one call, so order is the safer guide.
                self.result("", self.result_of(message, "content"))
            case "user" if self.awaited:
                self.result("", self.text_of(message, "content"))
            case "user":
                (self.harness if self.turns else self.person)(self.text_of(message, "content"))
            case role:
                self.skip(role)

    def _add_action(self, item: Fields) -> None:
        if action := item.text("action").strip():
            self.call("", action.split(maxsplit=1)[0], dumps({"command": action}))
