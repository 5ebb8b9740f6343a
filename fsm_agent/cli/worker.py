"""`fsm-agent worker`: serve the configured agent to a Temporal server."""

import asyncio
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fsm_agent.cli import common, launch
from fsm_agent.errors import ConfigError, FsmAgentError
from fsm_agent.support.blocking import block_on
from fsm_agent.support.extras import require
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import preview, redact

if TYPE_CHECKING:
    from temporalio.client import Client

CONNECT_SECONDS = 20


@click.command()
@common.config_option
@click.option(
    "--address",
    metavar="HOST:PORT",
    help="The Temporal server. Default: TEMPORAL_ADDRESS, or localhost:7233.",
)
@click.option("--namespace", metavar="NAME", help="Default: TEMPORAL_NAMESPACE, or default.")
@click.option("--task-queue", metavar="NAME", default="fsm-agent", show_default=True)
@click.option(
    "--heartbeat-timeout",
    metavar="TIME",
    default="15s",
    callback=common.parse_duration,
    show_default=True,
    help="A worker that is silent for this long counts as lost.",
)
@launch.model_option
@launch.base_url_option
def worker(
    config: Path | None,
    address: str | None,
    namespace: str | None,
    task_queue: str,
    heartbeat_timeout: float,
    model: str | None,
    base_url: str | None,
) -> None:
    """Run the configured agent's workflows for a Temporal server, until told to quit.

    It has only the tools that the configuration names. Temporal's own variables, such as
    TEMPORAL_API_KEY and TEMPORAL_TLS, apply.
    """
    require("temporalio", extra="temporal", purpose="fsm-agent worker")
    from fsm_agent.integrations.temporal.worker import SHUTDOWN_SECONDS, serve

    if not task_queue.strip():
        raise ConfigError("--task-queue must not be empty.")
    configured = common.load_config(config)
    agent = launch.build_agent(
        configured, builtin=False, model=launch.chosen_model(model), base_url=base_url
    )

    async def work() -> None:
        client, stop = await _connect(address, namespace), CancelSignal()
        serving = serve(client, agent, task_queue=task_queue, heartbeat_timeout=heartbeat_timeout)
        with common.on_interrupt(stop.cancel):
            async with serving:
                common.say(f"Working on the task queue {task_queue} of {client.namespace}.")
                await stop.wait()
                common.say(f"Stopping. Work that is under way gets {SHUTDOWN_SECONDS} s to finish.")

    block_on(work)


async def _connect(address: str | None, namespace: str | None) -> "Client":
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError

    options: dict[str, Any] = {}
    try:
        options.update(ClientConfig.load_client_connect_config())
        options["target_host"] = address or options.get("target_host") or "localhost:7233"
        options["namespace"] = namespace or options.get("namespace") or "default"
        client = await asyncio.wait_for(Client.connect(**options), CONNECT_SECONDS)
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace),
            timeout=timedelta(seconds=CONNECT_SECONDS),
        )
    except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
        cause = preview(redact(str(error), [options.get("api_key") or ""]), 300) or "no answer"
        server = options.get("target_host", "").rpartition("@")[2]
        raise FsmAgentError(
            f"The Temporal server {server} cannot be used: {cause}\n"
            "Check --address and --namespace, or start one with: temporal server start-dev"
        ) from None
    return client
