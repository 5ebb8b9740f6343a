"""Decodes and measures payloads as Temporal's SDK does, with their workflow or activity context."""

from typing import Any

from temporalio.api.common.v1 import Payloads
from temporalio.client import Client
from temporalio.converter import (
    ActivitySerializationContext,
    SerializationContext,
    StorageDriverSelectContext,
    StorageDriverWorkflowInfo,
    WorkflowSerializationContext,
)

from fsm_agent.errors import InputError
from fsm_agent.integrations.temporal import wire

MAX_PAYLOAD_BYTES = 1_500_000  # Temporal takes 2 MB, and steps or a checkpoint may have to fit too


class Converter:
    """The client's data converter for a workflow's input, signals and result.

    With `activity` (its id, type and task queue), it is for that activity's input and result.
    """

    def __init__(
        self, client: Client, workflow_id: str, activity: tuple[str, str, str] | None = None
    ) -> None:
        context: SerializationContext = WorkflowSerializationContext(client.namespace, workflow_id)
        if activity is not None:
            context = ActivitySerializationContext(
                namespace=client.namespace,
                workflow_id=workflow_id,
                workflow_type=wire.WORKFLOW,
                activity_id=activity[0],
                activity_type=activity[1],
                activity_task_queue=activity[2],
                is_local=False,
            )
        self._converter = client.data_converter.with_context(context)
        self._workflow = StorageDriverWorkflowInfo(
            namespace=client.namespace, id=workflow_id, type=wire.WORKFLOW
        )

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

    async def check_size(self, value: object, subject: str) -> None:
        if not await self.fits(value):
            raise InputError(too_large(subject))


def too_large(subject: str) -> str:
    return f"{subject} is larger than the {MAX_PAYLOAD_BYTES:,} bytes that fit a Temporal payload."
