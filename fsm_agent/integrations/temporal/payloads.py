"""Decodes and measures payloads as Temporal's SDK does, with their workflow or activity context."""

from typing import Any

from attrs import frozen
from temporalio import activity
from temporalio.api.common.v1 import Payloads
from temporalio.client import Client
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    SerializationContext,
    StorageDriverSelectContext,
    StorageDriverWorkflowInfo,
    WorkflowSerializationContext,
)

from fsm_agent.integrations.temporal import wire

MAX_PAYLOAD_BYTES = 1_500_000  # Temporal takes 2 MB, and steps or a checkpoint may have to fit too


@frozen
class Converter:
    """The client's data converter for the payloads of one workflow, or of one of its activities."""

    _converter: DataConverter
    _workflow: StorageDriverWorkflowInfo

    async def decode(self, payloads: Payloads) -> list[Any]:
        return await self._converter.decode(payloads.payloads)

    async def fits(self, value: object) -> bool:
        """Whether Temporal takes this as one payload, after any codec and external storage."""
        codec, storage = self._converter.payload_codec, self._converter.external_storage
        payload = self._converter.payload_converter.to_payload(value)
        if payload.ByteSize() > MAX_PAYLOAD_BYTES and codec is not None:
            [payload] = await codec.encode([payload])
        if payload.ByteSize() <= MAX_PAYLOAD_BYTES:
            return True
        # The converter's own `encode` would tell too, but would leave a spare copy in the storage.
        if storage is None or payload.ByteSize() < storage.payload_size_threshold:
            return False
        select, context = storage.driver_selector, StorageDriverSelectContext(target=self._workflow)
        return select is None or select(context, payload) is not None


def of_workflow(client: Client, workflow_id: str) -> Converter:
    """For a workflow's input, signals and result."""
    context = WorkflowSerializationContext(client.namespace, workflow_id)
    return _converter(client, workflow_id, context)


def of_activity(client: Client, workflow_id: str, id: str, name: str, task_queue: str) -> Converter:
    """For an activity's input and result."""
    context = ActivitySerializationContext(
        namespace=client.namespace,
        workflow_id=workflow_id,
        workflow_type=wire.WORKFLOW,
        activity_id=id,
        activity_type=name,
        activity_task_queue=task_queue,
        is_local=False,
    )
    return _converter(client, workflow_id, context)


def of_current_activity(client: Client) -> Converter:
    info = activity.info()
    workflow_id = info.workflow_id or ""
    return of_activity(client, workflow_id, info.activity_id, info.activity_type, info.task_queue)


def too_large(subject: str) -> str:
    return f"{subject} is larger than the {MAX_PAYLOAD_BYTES:,} bytes that fit a Temporal payload."


def _converter(client: Client, workflow_id: str, context: SerializationContext) -> Converter:
    workflow = StorageDriverWorkflowInfo(
        namespace=client.namespace, id=workflow_id, type=wire.WORKFLOW
    )
    return Converter(client.data_converter.with_context(context), workflow)
