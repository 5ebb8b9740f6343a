"""Gemini's content parts, which Gemini CLI and Qwen Code both record."""

from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.reader import Reader


class GeminiParts(Reader):
    """The base of the formats that hold such parts."""

    def parts_text(self, parts: list[Fields]) -> str:
        """What was said, without reasoning, calls and results."""
        texts = []
        for part in parts:
            if part.peek("thought"):
                self.note("blocks of reasoning, left out")
            elif "text" in part:
                texts.append(part.text("text"))
            elif "inlineData" in part or "fileData" in part:
                texts.append(self.digest("file", part))
        return "\n".join(filter(None, texts))

    def add_part_calls(self, parts: list[Fields]) -> None:
        for call in filter(None, (part.object("functionCall") for part in parts)):
            self.call(call.id("id"), call.required("name"), call.json("args"))

    def add_part_results(self, parts: list[Fields], failed: bool = False) -> None:
        for result in results_in(parts):
            is_error = failed or has_failed(result)
            self.result(
                result.id("id"), answer(result), is_error=is_error, name=result.json("name")
            )


def parts_of(item: Fields, key: str) -> list[Fields]:
    """The parts under a key, which may also hold one part, or bare text."""
    value = item.peek(key)
    return [
        Fields(each if isinstance(each, dict) else {"text": each}, f"{item.place(key)}[{index}]")
        for index, each in enumerate(value if isinstance(value, list) else [value])
        if each is not None
    ]


def results_in(parts: list[Fields]) -> list[Fields]:
    return [part.object("functionResponse") for part in parts if "functionResponse" in part]


def answer(result: Fields) -> str:
    response = result.object("response")
    key = next((key for key in ("error", "output") if key in response), None)
    return response.json(key) if key else dumps(response.data)


def has_failed(result: Fields) -> bool:
    return result.peek("response", "error") is not None
