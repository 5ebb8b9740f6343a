"""Seeded changes of the surface: the checker refuses each break, and allows each addition."""

import pytest

from tests.release.compatibility import breaks

RELEASED = """\
fsm_agent.Agent(model, tools=(), *, system=None)
fsm_agent.Agent.run(self, prompt=None, **options)
fsm_agent.Context(call=Call(id=''))
fsm_agent.Reason.DONE = 'done'
fsm_agent.Run
fsm_agent.Run.done
fsm_agent.Run.approve(self, *calls)
fsm_agent.call(name, /, **arguments)
fsm_agent.hooks.Agent is fsm_agent.Agent
fsm_agent.hooks.Hooks
fsm_agent.hooks.Hooks.on_error(self, context)
run(..., signal=)
fsm-agent run --model
"""


def after(old, new):
    assert old in RELEASED
    return breaks(RELEASED.splitlines(), RELEASED.replace(old, new).splitlines())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("fsm_agent.Run.done\n", "", "gone"),
        ("Hooks.on_error", "Hooks.on_failure", "gone"),
        ("signal=", "token=", "gone"),
        ("--model", "--llm", "gone"),
        ("fsm_agent.hooks.Agent is fsm_agent.Agent\n", "", "gone"),
        (" is fsm_agent.Agent", "(model)", "two objects"),
        ("'done'", "'finished'", "has become"),
        ("Run.done", "Run.done(self)", "has become"),
        ("on_error(self, context)", "on_error", "has become"),
        ("(model, tools=()", "(llm, tools=()", "model= is not accepted"),
        ("(model, tools=()", "(model, name='', tools=()", "positional"),
        ("tools=(), *,", "*, tools=(),", "positional"),
        ("tools=(), *,", "tools=(), /, *,", "tools= is not accepted"),
        (", *, system=None", "", "system= is not accepted"),
        ("system=None", "system=None, key", "key is required"),
        ("system=None", "system", "system is required"),
        ("system=None", "system=''", "another default"),
        ("Call(id='')", "Call(id='1')", "another default"),
        (", **options", "", "lost its"),
        ("*calls", "calls=()", "lost its"),
        ("*calls", "reason='', *calls", "positional"),
        ("name, /, ", "name, ", "name= has another meaning"),
        ("name, /, ", "name, /, *, id='', ", "id= has another meaning"),
    ],
)
def test_a_break_is_found(old, new, cause):
    assert cause in "\n".join(after(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("fsm_agent.Run\n", "fsm_agent.Run\nfsm_agent.Run.pause(self)\nfsm_agent.Store(path)\n"),
        ("--model\n", "--model\nfsm-agent run --quiet\nrun(..., store=)\n"),
        ("tools=(), *,", "tools=(), name='', *,"),
        ("*, system=None", "*, store=None, system=None"),
        ("*, system=None", "system=None"),
        ("(model,", "(model=None,"),
        ("prompt=None,", "prompt=None, *, store=None,"),
        ("*calls", "*calls, reason=''"),
        ("Call(id='')", "Call(id='', index=0)"),
        ("fsm_agent.Run\n", "fsm_agent.Run(state=None)\n"),
        (
            "fsm_agent.hooks.Hooks\nfsm_agent.hooks.Hooks.",
            "fsm_agent.Hooks\nfsm_agent.hooks.Hooks is fsm_agent.Hooks\nfsm_agent.Hooks.",
        ),
    ],
)
def test_an_addition_is_allowed(old, new):
    assert after(old, new) == []
