"""The Agent Trajectory Interchange Format. Each agent step is a turn, with its own results."""

from fsm_agent.support.text import preview
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, usage_of


class Atif(Reader):
    name = "atif"

    @staticmethod
    def owns(item: Fields) -> bool:
        return "step_id" in item and "source" in item

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        version = record.peek("schema_version")
        is_ours = isinstance(version, str) and version.upper().startswith("ATIF")
        if not (is_ours or ("agent" in record and isinstance(record.peek("steps"), list))):
            return None
        steps = record.objects("steps")
        return steps if is_ours or any(map(Atif.owns, steps)) else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        super().read(items, wrapper)
        if continuation := wrapper.text("continued_trajectory_ref"):
            self.note(f"continuations in another file ({preview(continuation)!r}), not followed")
            self.hidden["the continuation in another file"] += 1

    def read_item(self, step: Fields) -> None:
        text = self.text_of(step, "message")
        match step.required("source"):
            case "agent":
                self.reply(text, usage_of(step.object("metrics")))
                for call in step.objects("tool_calls"):
                    name = call.required("function_name")
                    self.call(call.id("tool_call_id"), name, call.json("arguments"))
            case "user":
                is_aside = step.peek("extra", "is_sidechain") is True
                (self.harness if is_aside else self.person)(text)
            case "system":
                (self.harness if self.turns else self.system)(text)
                if step.peek("extra", "context_management", "type") == "compaction":
                    self.compacted()
            case source:
                self.skip(source)
        self._read_observation(step)

    def _read_observation(self, step: Fields) -> None:
        failed = step.peek("extra", "tool_result_is_error") is True
        unclaimed = []
        for result in step.object("observation").objects("results"):
            if references := result.objects("subagent_trajectory_ref"):
                self.note("sub-agents' trajectories, not followed", len(references))
                self.hidden["the trajectories of sub-agents"] += len(references)
            text = self.result_of(result, "content")
            if call_id := result.id("source_call_id"):
                self.result(call_id, text, is_error=failed)
            elif "content" in result:
                unclaimed.append(text)
        if len(unclaimed) == self.awaited:
            for text in unclaimed:
                self.result("", text, is_error=failed)
        elif unclaimed and self.awaited:
            self.shared_result("\n".join(unclaimed), is_error=failed)
        elif unclaimed:
            self.harness("\n".join(unclaimed))
            self.note("observations without a recorded call, kept as text from the harness")
            self.strays += [step.line] * (step.peek("source") == "agent")
