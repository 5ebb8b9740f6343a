"""The real core, a host and the monitor, moved together one event at a time."""

from typing import NamedTuple

from attrs import evolve

from fsm_agent.core.control import Control
from fsm_agent.core.events import Event, Report
from fsm_agent.core.machine import EndlessStepError, Machine, Step
from fsm_agent.core.settings import Settings
from fsm_agent.errors import IllegalEventError
from fsm_agent.support.text import describe
from fsm_agent.verification.host_model import Host
from fsm_agent.verification.monitor import Monitor, MonitorState, new_monitor
from fsm_agent.verification.properties import Broken


class System(NamedTuple):
    control: Control
    host: Host
    monitor: MonitorState


def new_system(machine: Machine, settings: Settings) -> System:
    return System(machine.start(settings), Host(), new_monitor(settings, machine.spec).state)


def numbered(event: Event, control: Control) -> Event:
    """An event of the current operation (0), or of the one before it, with its real id."""
    if isinstance(event, Report):
        return evolve(event, operation=control.operation + event.operation)
    return event


def take(machine: Machine, settings: Settings, control: Control, event: Event) -> Step:
    """The core's step. Any error that it raises becomes `Broken`."""
    try:
        return machine.step(settings, control, event)
    except EndlessStepError as error:
        raise Broken("termination", str(error)) from None
    except IllegalEventError:
        if (control.state, event.name) in machine.spec.illegal:
            raise Broken(
                "illegal_event",
                f"{event.name} is declared illegal in {control.state}, but a host can raise it.",
            ) from None
        raise Broken(
            "undeclared_event",
            f"no row takes {event.name} in {control.state}, and it is not declared ignored.",
        ) from None
    except Exception as error:
        raise Broken("host_protocol", f"a guard or action raises {describe(error)}.") from None


def judged(settings: Settings, system: System, event: Event, step: Step) -> System:
    """The system after a step. Raises `Broken` if the step breaks a property."""
    if event.is_late(system.control):
        if step.effects or step.control != system.control:
            raise Broken("host_protocol", f"a late {event.name} changes the run.")
        return system
    monitor = Monitor(settings, *system.monitor)
    monitor.watch(system.control, event, step, system.host)
    return System(step.control, system.host.after(event, step.effects), monitor.state)
