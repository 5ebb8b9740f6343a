import sys

import pytest

from fsm_agent import Agent, Rule
from fsm_agent.errors import ConfigError, MissingExtraError
from fsm_agent.rules import conditions
from fsm_agent.testing import ScriptedModel, call
from tests import needs

GOOD = """\
agent:
  failed_when:
    tests: text.contains("failed")
  remember:
    orders: {from: order, key: args.id}
  phases:
    build:
      tools: [edit, tests]
      limits: {iterations: 3}
      when_spent: ship
      next:
        - {after: tests, to: ship}
    ship:
  rules:
    - name: paid
      tool: refund
      check: args.amount <= orders[args.id].paid
      requires: {tool: read, when: args.path.matches("a+")}
      otherwise: ask
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("  rules:", "  rule:", 14, "Did you mean 'rules'?"),
        ("  phases:", "  phase:", 6, "Did you mean 'phases'?"),
        ("  remember:", "  remembers:", 4, "Did you mean 'remember'?"),
        ("  remember:", "  memories:", 4, "under remember"),
        ("  failed_when:", "  fail_when:", 2, "Did you mean 'failed_when'?"),
        ("\n  rules:", "\nrules:", 14, "Indent it under agent"),
        ("check:", "chek:", 17, "Did you mean 'check'?"),
        ("{from:", "{form:", 5, "Did you mean 'from'?"),
        ("{after:", "{afer:", 12, "Did you mean 'after'?"),
        ("{iterations", "{iteration", 9, "Did you mean 'iterations'?"),
        ("iterations: 3", "iterations: -3", 9, "a whole number"),
        ("read, when", "read, wen", 18, "Did you mean 'when'?"),
        (": ask", ": asks", 19, "Did you mean 'ask'?"),
        ("to: ship", "to: shop", 12, "Did you mean 'ship'?"),
        ("to: ship", "to: finish", 12, "Did you mean '$finish'?"),
        ("spent: ship", "spent: shop", 10, "Did you mean 'ship'?"),
        ("tool: refund", "tool: refnud", 16, "Did you mean 'refund'?"),
        ("tool: refund", "tool: refund_*", 16, "matches no tool"),
        ("tool: refund", "tool: []", 16, "has no value"),
        ("[edit,", "[edti,", 8, "Did you mean 'edit'?"),
        ("from: order", "from: ordr", 5, "Did you mean 'order'?"),
        ("    tests: text", "    test: text", 3, "Did you mean 'tests'?"),
        ("args.amount <=", "arg.amount <=", 17, "Did you mean 'args'?"),
        ("args.amount <=", "args.amuont <=", 17, "Did you mean 'amount'?"),
        ("orders[args", "order[args", 17, "Did you mean 'orders'?"),
        ("contains", "contians", 3, "Did you mean 'contains'?"),
        ("<= orders", "=< orders", 17, "not valid CEL"),
        ("args.amount <=", "result.amount <=", 17, "only once it has run"),
        ('"a+"', '"(a"', 18, "no RE2 pattern"),
        ("check: args.amount <= orders[args.id].paid", "check:", 17, "has no value"),
        ("args.amount <=", "1 + " * 3_000 + "1 <=", 17, "at most 10,000 characters"),
        ("args.amount <=", "(" * 500 + "1" + ")" * 500 + " <=", 17, "not valid CEL"),
        ("- name: paid\n      tool", "- tool", 15, "'name' is missing"),
        ("name: paid", "name: phase", 15, "is kept for"),
        ("  rules:\n", "  rules:\n    - {name: paid}\n", 16, "two rules are named"),
        ("  rules:\n", "  rules:\n    - just words\n", 15, "expected a mapping"),
        ("  rules:\n", "  rules:\n    - {name: x, per: args.id}\n", 15, "has no effect"),
        ("    orders:", "    args:", 5, "another name"),
        ("    orders:", "    my orders:", 5, "only letters"),
        ("after: tests, ", "", 12, "needs either"),
        ("check: args", "check: ! args", 17, "in single quotes"),
        ("check: args", "check: !args", 17, "in single quotes"),
        ("check: args", "check: true ? true : args", 17, "in single quotes"),
        ("tool: refund", "tool: *", 16, "in single quotes"),
        ("check: args", "check: False || args", 17, "Did you mean 'false'?"),
        ("check: args", "check: phase == 'shop' || args", 17, "Did you mean 'ship'?"),
        ("check: args", "check: tool in ['edit', 'refnd'] || args", 17, "Did you mean 'refund'?"),
        ("  rules:", "  extra_body:\n   rules:", 14, "a rule on line 16"),
        ("  rules:", "  compaction:\n   rules:", 14, "a rule on line 16"),
        ("  rules:", "  constraints:", 14, "a rule on line 15"),
        ("      otherwise", "  otherwise", 19, "Indent it under its rule"),
        ("    ship:\n", "    ship: {model: nobody/x}\n", 13, "nobody"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_mistake_names_its_file_its_line_and_the_way_out(
    shop, tmp_path, old, new, line, words
):
    assert GOOD.count(old) == 1
    (path := tmp_path / "agent.yaml").write_text(GOOD.replace(old, new))
    with pytest.raises(ConfigError) as caught:
        await Agent.from_config(path, model=ScriptedModel([]), tools=shop.tools).run("Go")
    assert f"agent.yaml, line {line}" in str(caught.value)
    assert words in str(caught.value)


async def test_the_file_without_mistakes_is_enforced(shop, tmp_path):
    (path := tmp_path / "agent.yaml").write_text(GOOD)
    model = ScriptedModel([[call("refund"), call("tests"), call("refund")]])
    result = await Agent.from_config(path, model=model, tools=shop.tools).run("Go")
    assert (shop.ran, result.phase, len(result.pending)) == (["tests"], "ship", 1)


async def never(args):
    return False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rules": {"name": "x"}}, "rules: this must be a list"),
        ({"rules": [{"name": "x", "at_most": True}]}, r"rules\[0\].at_most: at_most must be"),
        ({"rules": [Rule("x", check=lambda arg: True)]}, "Did you mean 'args'"),
        ({"rules": [Rule("x", check=never)]}, "cannot be async"),
        ({"rules": [{"name": str(each)} for each in range(1_001)]}, "at most 1,000"),
        ({"rules": [{"name": "x", "requires": [{"tool": iter(())}]}]}, "names no tool"),
        ({"phases": ["plan"]}, "must map the name of each phase"),
        ({"phases": {"a": {"model": 3}}}, "a model must be"),
        ({"failed_when": {"tests": None}}, "must be a condition"),
    ],
)
def test_a_mistake_in_python_is_named(arguments, words):
    with pytest.raises(ConfigError, match=words):
        Agent(ScriptedModel([]), **arguments)


async def test_only_expressions_need_the_extra(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python.cel", None)
    conditions._environment.cache_clear()
    rules = [Rule("x", "read", check=lambda: True, at_most=1)]
    await shop.agent([call("read"), call("read", path="b")], rules=rules).run("Go")
    assert shop.ran == ["read a"]
    with pytest.raises(MissingExtraError, match='"cel" extra'):
        shop.agent(rules=[Rule("x", check="size(args) == 731")])


async def test_a_spec_without_the_rows_refuses_rules(shop):
    spec = needs.ROOT / "tests/release/format-1/spec.yaml"
    with pytest.raises(ConfigError, match="cannot enforce rules and phases"):
        await shop.agent(spec=spec, rules=[Rule("x")]).run("Go")
