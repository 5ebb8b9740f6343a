"""A guard in the file is applied or refused, and other programs' keys are only warned of."""

import pytest

from fsm_agent import Limits
from fsm_agent.config import read_config
from fsm_agent.errors import ConfigError


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "agent.yaml").write_text(text)
        return read_config(tmp_path / "agent.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("polices: [{tool: bash, at_most: 0}]", "Did you mean 'policies'"),
        ("agent: {maxIteration: 3}", "Did you mean 'max_iterations'"),
        ("limit: {iterations: 3}", "The budgets are max_iterations"),
        ("aproval: [deploy]", "Approval is set on a tool"),
        ("requireApproval: true", "looks like a guard"),
        ("max_tokens: 100", "max_token_budget for a whole run"),
        ("max_steps: 3", "looks like a guard"),
        ("timeout: 5m", "looks like a guard"),
        ("tool: [read_file]", "Did you mean 'tools'"),
        ("disabled_tools: [bash]", "looks like a guard"),
        ("hook: ['ops:Censor']", "Did you mean 'hooks'"),
        ("permissions: {rules: [{tool: bash}]}", "as rules"),
        ("agnet: {system: Hello}", "Did you mean 'agent'"),
        ("settings: {run: {maxIterations: 3}}", "settings: unknown key"),
        ("shared: &p [{tool: a, at_most: 1}]\npolices: *p", "Did you mean 'policies'"),
        ("agent: {system: Hello}\nmax_turns: 3", "Indent it under agent"),
        ("loop_detection: {max_repeats: 3}", "unknown key"),
        ("loop_detection: {enabled: 'no'}", "true or false"),
        ("parallel_tool_calls: 'false'", "true or false"),
        ("tools: {builtin: 'true'}", "true or false"),
        ("tools: {builtin: true, bash: {enabled: false}}", "List the tools"),
        ("max_iterations: .nan", "whole number"),
        ("max_token_budget: -1", "whole number"),
        ("max_duration: .inf", "a duration"),
        ("max_duration: 1:30", "a duration"),
        ("policies: [{tool: a, requires: [], at_most: 1}]", "names no tool"),
        ("policies: [{tool: a, requires: b, reset_by: no}]", "must be a list"),
        ("tools: {builtin: true, overrides: {Write: {rootDir: src}}}", "List the tools"),
        ("tools: {builtin: true, Bash: false}", "List the tools"),
        ("tools: {builtin: true, deny: [Bash]}", "looks like a guard"),
        ("builtinTools: false", "looks like a guard"),
        ("allow_shell: false", "looks like a guard"),
        ("paralel_tool_calls: false", "Did you mean 'parallel_tool_calls'"),
        ("run_budget_seconds: 60", "looks like a guard"),
        ("max_tool_calls: 0", "looks like a guard"),
        ("budget: 5", "looks like a guard"),
        ("disabled_toolsets: [terminal]", "looks like a guard"),
        (
            "mcp_servers: {a: {command: x, approval: true}}\n"
            "agent: {mcp_servers: {a: {command: x}}}",
            "defined twice",
        ),
    ],
)
def test_a_guard_that_would_have_no_effect_is_an_error(read, text, complaint):
    with pytest.raises(ConfigError, match=rf"agent.yaml, line \d.*{complaint}"):
        read(text)


@pytest.mark.parametrize(
    "line",
    [
        *("name: a", "description: a", "task: a", "thinking: high", "verbose: true"),
        *("maxToolResponseSize: 9", "thinkingBudgetCap: 9", "compaction: {maxTokens: 9}"),
        *("middleware: {afterModelResponse: [a.ts]}", "skillDirs: [a]", "permissions: {}"),
        *("gateway_timeout: 9", "api_max_retries: 9", "tool_use_enforcement: auto"),
        *("max_retry_delay_ms: 9", "tool_execution: parallel", "context_window: 9"),
        *("tools: {builtin: true, Agent: {maxDepth: 2}}", "permissions: {no_rules_rules: true}"),
        *("tools: {builtin: true, overrides: {WebFetch: {enabled: false}}}", "builtinTools: true"),
        *("max_verify_nudges: 3", "stall_guards: true", "empty_response_guard: {enabled: true}"),
        *("parallel_tool_call_guidance: true", "fast_auto_seconds: 9", "budget_warning_ratio: 1"),
        *("turn_liveness: {poll_s: 9}", "restart_after_turn_timeout: 9", "max_live_sessions: 9"),
        *("delegation: {max_iterations: 9}", "require_approval: false", "dry_run: false"),
        *("runtime: node", "webhooks: [a]", "required_env: [A]", "agent_id: 9"),
    ],
)
def test_other_keys_are_warnings(read, line):
    (warning,) = read(f"agent:\n  {line}").warnings
    assert "line 2" in warning


@pytest.mark.parametrize(
    ("key", "meant"), [("aproval", "approval"), ("disabeld", "disabled"), ("exclud", "exclude")]
)
def test_a_misspelt_guard_of_a_server_is_an_error(read, key, meant):
    with pytest.raises(ConfigError, match=f"agent.yaml, line 1.*Did you mean '{meant}'"):
        read(f"mcp_servers: {{a: {{command: x, {key}: true}}}}").agent_arguments({})


def test_a_server_may_exclude_tools_under_another_programs_key(read):
    config = read("mcp_servers: {a: {command: x, excludeTools: [rm]}}")
    assert config.agent_arguments({})["tools"][0].exclude == ("rm",)


def test_guards_may_be_defined_elsewhere_and_used_through_an_alias(read):
    text = "limits: &base {tokenBudget: 9}\nx: {max_turns: &n 3}\nagent: {<<: *base, max_turns: *n}"
    assert read(text).settings.limits == Limits(iterations=3, tokens=9)


@pytest.mark.parametrize("key", ["max_duration", "maxDuration"])
def test_a_small_duration_with_no_unit_is_warned_of(read, key):
    (warning,) = read(f"{key}: 300").warnings
    assert warning.endswith("For seconds, write 300s.")
    assert [read(f"{key}: {value}").warnings for value in ("0", "300ms", "60000")] == [()] * 3


def test_the_tool_timeout_holds_for_servers_and_for_tools_given_in_code(read):
    def deploy() -> None: ...

    config = read("tool_timeout: 2s\nmcp_servers: {a: {command: x}, b: {command: x, timeout: 9s}}")
    assert [each.timeout for each in config.agent_arguments({})["tools"]] == [2, 9]
    assert config.agent_arguments({"tools": [deploy]})["tools"][0].timeout == 2


def test_limits_are_passed_on_only_if_the_file_sets_one(read):
    assert "limits" not in read("system: Hello").agent_arguments({})
