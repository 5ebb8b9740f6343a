"""The Agent Trajectory Interchange Format. Each agent step is a turn, with its own results."""

from fsm_agent.support.text import preview
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import result_of, text_of, usage_of


def _unwrap(record: Fields) -> list[Fields] | None:
    version = record.peek("schema_version")
    is_ours = isinstance(version, str) and version.upper().startswith("ATIF")
    return record.objects("steps") if is_ours or ("steps" in record and "agent" in record) else None


def _read(items: list[Fields], wrapper: Fields, builder: Builder) -> None:
    builder.each(items, _read_step)
    if continuation := wrapper.text("continued_trajectory_ref"):
        builder.note(f"continuations in another file ({preview(continuation)!r}), not followed")


def _read_step(step: Fields, builder: Builder) -> None:
    text = text_of(step, "message", builder)
    match step.required("source"):
        case "agent":
            builder.reply(text, usage_of(step.object("metrics")))
            for call in step.objects("tool_calls"):
                name = call.required("function_name")
                builder.call(call.id("tool_call_id"), name, call.json("arguments"))
        case "user":
            is_aside = step.peek("extra", "is_sidechain") is True
            (builder.harness if is_aside else builder.person)(text)
        case "system":
            (builder.harness if builder.turns else builder.system)(text)
            if step.peek("extra", "context_management", "type") == "compaction":
                builder.compacted()
        case source:
            builder.skip(source)
    _read_observation(step, builder)


def _read_observation(step: Fields, builder: Builder) -> None:
    failed = step.peek("extra", "tool_result_is_error") is True
    unclaimed = []
    for result in step.object("observation").objects("results"):
        if references := result.objects("subagent_trajectory_ref"):
            builder.note("sub-agents' trajectories, not followed", len(references))
        text = result_of(result, "content", builder)
        if call_id := result.id("source_call_id"):
            builder.result(call_id, text, is_error=failed)
        elif "content" in result:
            unclaimed.append(text)
    if len(unclaimed) == builder.awaited:
        for text in unclaimed:
            builder.result("", text, is_error=failed)
    elif unclaimed and builder.awaited:
        builder.shared_result("\n".join(unclaimed), is_error=failed)
    elif unclaimed:
        builder.harness("\n".join(unclaimed))
        builder.note("observations without a recorded call, kept as text from the harness")


FORMAT = Format("atif", lambda item: "step_id" in item and "source" in item, _read, _unwrap)
