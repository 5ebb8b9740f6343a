"""Temporal histories that the release made on a real server replay, and a client reads them."""

import json
from types import SimpleNamespace

from tests import needs
from tests.release import observations as observe
from tests.release.expectations import each, expected_of, narrowed
from tests.release.observations import SAVED

needs.module("temporalio")

from temporalio.api.enums.v1 import HistoryEventFilterType  # noqa: E402
from temporalio.api.workflowservice import v1 as service  # noqa: E402
from temporalio.client import Client, WorkflowHistory  # noqa: E402

from fsm_agent.integrations import temporal  # noqa: E402


def histories_in(path):
    name = path.name.partition(".")[0]
    return [WorkflowHistory.from_json(name, one) for one in json.loads(observe.content_of(path))]


class SavedService:
    """Answers a client's questions about a finished run from its histories, as a server would."""

    def __init__(self, histories):
        self._histories = {one.run_id: one for one in histories} | {"": histories[-1]}

    async def describe_workflow_execution(self, request, **_):
        history = self._histories[request.execution.run_id]
        execution = {"workflow_id": history.workflow_id, "run_id": history.run_id}
        return service.DescribeWorkflowExecutionResponse(
            workflow_execution_info={"execution": execution}
        )

    async def get_workflow_execution_history(self, request, **_):
        events = self._histories[request.execution.run_id].events
        closing = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
        wanted = events[-1:] if request.history_event_filter_type == closing else events
        return service.GetWorkflowExecutionHistoryResponse(history={"events": wanted})


@each("temporal/*.gz")
async def test_a_worker_can_take_over_a_saved_run(path):
    for history in histories_in(path):
        assert (await temporal.replayer().replay_workflow(history)).replay_failure is None


@each("temporal/*.gz")
async def test_a_client_reads_a_saved_run(path, tmp_path):
    histories, expected = histories_in(path), expected_of(path)
    client = Client(SimpleNamespace(workflow_service=SavedService(histories)))
    run = temporal.attach(client, histories[0].workflow_id)
    found = {
        "result": observe.result_data(await run.result()),
        "report": observe.replayed(await run.export_journal(tmp_path / "run.jsonl"))["report"],
    }
    assert narrowed(found, expected) == expected


async def test_the_handover_came_during_a_pause():
    _, second = histories_in(SAVED / "temporal/handover_in_a_pause.histories.json.gz")
    started = second.events[0].workflow_execution_started_event_attributes
    assert json.loads(started.input.payloads[1].data)["control"]["state"] == "Paused"
