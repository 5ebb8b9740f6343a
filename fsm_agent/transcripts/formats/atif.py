"""The Agent Trajectory Interchange Format. Each agent step is a turn, with its own results."""

from fsm_agent.support.text import preview
from fsm_agent.transcripts.draft import Draft
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import result_of, text_of, usage_of


def _unwrap(record: Fields) -> list[Fields] | None:
    version = record.peek("schema_version")
    is_ours = isinstance(version, str) and version.upper().startswith("ATIF")
    return record.objects("steps") if is_ours or ("steps" in record and "agent" in record) else None


def _read(items: list[Fields], wrapper: Fields, draft: Draft) -> None:
    draft.each(items, _read_step)
    if continuation := wrapper.text("continued_trajectory_ref"):
        draft.note(f"continuations in another file ({preview(continuation)!r}), not followed")


def _read_step(step: Fields, draft: Draft) -> None:
    text = text_of(step, "message", draft)
    match step.required("source"):
        case "agent":
            draft.reply(text, usage_of(step.object("metrics")))
            for call in step.objects("tool_calls"):
                name = call.required("function_name")
                draft.call(call.id("tool_call_id"), name, call.json("arguments"))
        case "user":
            is_aside = step.peek("extra", "is_sidechain") is True
            (draft.harness if is_aside else draft.person)(text)
        case "system":
            (draft.harness if draft.turns else draft.system)(text)
            if step.peek("extra", "context_management", "type") == "compaction":
                draft.compacted()
        case source:
            draft.skip(source)
    _read_observation(step, draft)


def _read_observation(step: Fields, draft: Draft) -> None:
    failed = step.peek("extra", "tool_result_is_error") is True
    unclaimed = []
    for result in step.object("observation").objects("results"):
        if references := result.objects("subagent_trajectory_ref"):
            draft.note("sub-agents' trajectories, not followed", len(references))
        text = result_of(result, "content", draft)
        if call_id := result.id("source_call_id"):
            draft.result(call_id, text, is_error=failed)
        elif "content" in result:
            unclaimed.append(text)
    if len(unclaimed) == draft.awaited:
        for text in unclaimed:
            draft.result("", text, is_error=failed)
    elif unclaimed and draft.awaited:
        draft.shared_result("\n".join(unclaimed), is_error=failed)
    elif unclaimed:
        draft.harness("\n".join(unclaimed))
        draft.note("observations without a recorded call, kept as text from the harness")


FORMAT = Format("atif", lambda item: "step_id" in item and "source" in item, _read, _unwrap)
