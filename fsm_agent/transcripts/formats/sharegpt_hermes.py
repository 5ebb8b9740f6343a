"""ShareGPT conversations, with calls in Hermes tags or in turns of their own."""

import re

from fsm_agent.transcripts.fields import Fields, parsed
from fsm_agent.transcripts.formats.reader import Reader, spans

_SPEAKERS = ("system", "human", "user", "gpt", "assistant", "function_call")
_THINK = re.compile("<think>")
_CALL = re.compile("<tool_call>")
_RESPONSE = re.compile("<tool_response>")
_NAME = re.compile(r"""["']name["']\s{0,9}:\s{0,9}["']([^"']{1,200})["']""")


class ShareGPT(Reader):
    name = "sharegpt_hermes"

    @staticmethod
    def owns(item: Fields) -> bool:
        return str(item.peek("from")).strip().lower() in _SPEAKERS and "value" in item.data

    def read_item(self, turn: Fields) -> None:
        match turn.speaker("from"):
            case "system":
                self.system(turn.text("value"))
            case "human" | "user" if self.awaited and _RESPONSE.match(turn.text("value").lstrip()):
                self._read_results(turn.text("value"))
            case "human" | "user":
                self.person(turn.text("value"))
            case "gpt" | "assistant":
                text, calls = _split(
                    self._without_reasoning(turn.text("value")), _CALL, "</tool_call>"
                )
                self._add_reply(text, calls)
            case "function_call":
                text, calls = _split(
                    self._without_reasoning(turn.json("value")), _CALL, "</tool_call>"
                )
                self._add_reply(text if calls else "", calls or [text])
            case "tool" | "observation" | "function_response":
                self._read_results(turn.json("value"))
            case speaker:
                self.skip(speaker)

    def _without_reasoning(self, text: str) -> str:
        """The text without its leading reasoning, which may quote calls that were never made."""
        text = text.lstrip()
        if _THINK.match(text) and "</think>" in text:
            self.note("blocks of reasoning, left out")
            return text.partition("</think>")[2]
        return text

    def _add_reply(self, text: str, bodies: list[str]) -> None:
        self.reply(text)
        for body in bodies:
            value = parsed(body)
            for call in value if isinstance(value, list) else [value]:
                if isinstance(call, dict) and isinstance(call.get("name"), str):
                    fields = Fields(call)
                    self.call(
                        "", call["name"], fields.json("arguments") or fields.json("parameters")
                    )
                else:
                    # It still takes its place, or every later result would go to the wrong call.
                    name = _NAME.search(body) if call is value else None
                    self.call("", name[1] if name else "unknown", body if call is value else "")
                    self.note("calls that are not valid JSON")

    def _read_results(self, text: str) -> None:
        bodies = _split(text, _RESPONSE, "</tool_response>")[1]
        for body in bodies:
            value = parsed(body)
            is_wrapped = isinstance(value, dict) and "content" in value and "name" in value
            if is_wrapped:
                self.result("", Fields(value).json("content"), name=Fields(value).json("name"))
            else:
                self.result("", body)
        if not bodies:
            self.shared_result(text)


def _split(text: str, opener: re.Pattern[str], closer: str) -> tuple[str, list[str]]:
    outside, inside, at = [], [], 0
    for start, end, body in spans(text, opener, closer):
        outside.append(text[at:start])
        inside.append(body.strip())
        at = end
    # Servers also run a call whose closing tag is missing.
    if (last := opener.search(text, at)) and parsed(body := text[last.end() :].strip()):
        text, inside = text[: last.start()], [*inside, body]
    return "".join([*outside, text[at:]]).strip(), inside
