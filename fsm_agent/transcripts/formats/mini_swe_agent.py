"""mini-swe-agent: a fenced command answered by a user message or, from version 2, native calls."""

import re

from attrs import evolve

from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.openai_chat import OpenAIChat
from fsm_agent.transcripts.formats.openai_responses import ResponsesItems
from fsm_agent.transcripts.formats.reader import spans, usage_of

_FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]{0,20}\n")
_PERSON_MARKS = ("The user added a new task", "Interrupted by user")


class MiniSweAgent(OpenAIChat, ResponsesItems):
    name = "mini_swe_agent"
    reads_text = True

    @staticmethod
    def owns(item: Fields) -> bool:
        content = item.peek("content")
        is_unnamed_user = item.peek("role") == "user" and "name" not in item
        return is_unnamed_user and isinstance(content, str) and content.startswith("<returncode>")

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        version = record.peek("trajectory_format")
        is_ours = isinstance(version, str) and version.startswith("mini-swe-agent")
        return record.objects("messages") if is_ours else None

    def read_item(self, message: Fields) -> None:
        extra = message.object("extra")
        self.now = self.now or extra.time("timestamp") or extra.object("response").time("created")
        match message.text("role"):
            case "assistant":
                self._read_reply(message, extra)
            case "user" | "exit":
                self._read_input(self.text_of(message, "content"))
            case "" if message.text("object") == "response":
                self.inputs += 1  # each response is a turn of its own
                for item in message.objects("output"):
                    self.read_responses_item(item)
                self.charge(usage_of(message.object("usage")))
            case "" if "type" in message:
                self.read_responses_item(message)
            case _:
                super().read_item(message)

    def _read_reply(self, message: Fields, extra: Fields) -> None:
        text = self.text_of(message, "content")
        usage = usage_of(extra.object("response").object("usage"))
        self.reply(text, usage and evolve(usage, dollars=extra.amount("cost") or usage.dollars))
        self.add_chat_calls(message)
        if self.awaited:
            return
        commands = [action.text("command") for action in extra.objects("actions")]
        self.explain(extra)
        if "actions" not in extra:
            commands = [body.strip() for _, _, body in spans(text, _FENCE, "\n```")]
            if len(commands) != 1:
                self.note("replies without exactly one command, which ran nothing")
                return
        for command in commands:
            self.call("", "bash", dumps({"command": command}))

    def _read_input(self, text: str) -> None:
        if text.startswith(_PERSON_MARKS) or not self.turns:
            self.person(text)
        elif self.awaited:
            self.result("", text)
        else:
            self.harness(text)
