"""Runs as Temporal workflows, on any number of workers (extra `temporal`)."""

from fsm_agent.support.extras import require

require("temporalio", extra="temporal", purpose="Running on Temporal")

from fsm_agent.integrations.temporal.client import RemoteRun, attach, start  # noqa: E402
from fsm_agent.integrations.temporal.wire import Status  # noqa: E402
from fsm_agent.integrations.temporal.worker import replayer, serve  # noqa: E402

__all__ = ["RemoteRun", "Status", "attach", "replayer", "serve", "start"]
