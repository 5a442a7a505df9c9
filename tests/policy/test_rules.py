import subprocess
import sys

import pytest

from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import SetupError
from wispgate.policy import Facts

ADA = Caller("token", "key_1", Grant(), "ada", {"plan": "pro"})


def facts(arguments=None, **more):
    return Facts(**{"caller": ADA, "tool": "pay", "tier": "write", "arguments": arguments or {}} | more)


def test_the_first_matching_rule_decides_and_failing_that_the_tier(policy_from):
    policy = policy_from("""
        rules:
          - {tool: [other, "p*"], when: "args.n > ${LIMIT}", then: approve, reason: Large.}
          - {tool: pay, when: args.n > 1, then: allow}
          - {tool: pay, client: true, then: deny}
    """)
    decisions = [policy.decide(facts({"n": n})) for n in (7.5, 7, 1)]
    assert [(each.verdict, each.rule) for each in decisions] == [
        ("approve", 1),
        ("allow", 2),
        ("confirm", None),
    ]
    assert decisions[0].reason == "Large."


@pytest.mark.parametrize(
    "condition",
    [
        "tool.name == 'pay' && tool.tier == 'write' && tool.labels == ['outbound']",
        "user.id == 'ada' && user.claims.plan == 'pro'",
        "key.id == 'key_1' && key.kind == 'token'",
        "run.labels == ['private'] && run.executed == ['look']",
        "args.path.lowerAscii().endsWith('.env') && args.?absent.orValue(1) == 1",
    ],
)
def test_conditions_see_the_call_the_caller_and_the_run(policy_from, condition):
    policy = policy_from(f'rules: [{{when: "{condition}", then: allow}}]')
    about = {
        "tool_labels": frozenset({"outbound"}),
        "run_labels": frozenset({"private"}),
        "executed": ["look"],
    }
    assert policy.decide(facts({"path": "A.ENV"}, **about)).verdict == "allow"


@pytest.mark.parametrize("then", ["allow", "deny"])
@pytest.mark.parametrize(
    ("condition", "arguments", "cause"),
    [
        ("args.n > 1", {}, "not found"),
        ("args.n > 1", {"n": "500"}, "overload"),
        ("args.n > 1", {"n": 10**30}, "out of range"),
        ("args.n", {"n": 1}, "not true or false"),
        ("args.n", {"n": "true"}, "not true or false"),
        ("args.n", {"n": None}, "not true or false"),
        ("args.n == 'ok'", {"n": "ok\0../.env"}, "NUL"),
        ("args.n.ok", {"n": {"ok\0": True}}, "NUL"),
        ("args.n.all(a, args.n.all(b, a == b))", {"n": [1] * 500}, "budget"),
        ("!from_user(args.n)", {"n": "a"}, "too much to search"),
    ],
)
def test_a_condition_without_an_answer_denies(policy_from, then, condition, arguments, cause):
    policy = policy_from(f'{{tiers: {{write: allow}}, rules: [{{when: "{condition}", then: {then}}}]}}')
    decision = policy.decide(facts(arguments, said=["a" * 100_000]))
    assert (decision.verdict, decision.rule) == ("deny", 1)
    assert cause in decision.reason


def test_no_rule_lets_a_write_follow_an_unknown_outcome_unasked(policy_from):
    decision = policy_from("rules: [{then: allow, per_day: 1}]").decide(facts(after_unknown_outcome=True))
    assert (decision.verdict, len(decision.caps)) == ("confirm", 1)


def test_a_cap_without_a_verdict_counts_wherever_it_stands_and_keeps_its_count(policy_from):
    last = policy_from("rules: [{then: allow}, {then: allow, per_run: 1}, {tool: pay, per_day: 5}]")
    first = policy_from("rules: [{tool: pay, per_day: 9}, {then: allow}]")
    [before], [after] = last.decide(facts()).caps, first.decide(facts()).caps
    assert (before.counter, before.limit, after.limit) == (after.counter, 5, 9)


def test_a_report_only_rule_changes_nothing_even_when_it_fails(policy_from):
    policy = policy_from("rules: [{when: args.n > 1, then: allow, report_only: true}]")
    assert [policy.decide(facts(each)).verdict for each in ({}, {"n": 2})] == ["confirm", "confirm"]
    assert policy.decide(facts({"n": 2}), as_if_enforced=True).verdict == "allow"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{when: arg.n > 1, then: deny}", "when: arg.n is unknown; did you mean args?"),
        ("{when: tool.nme == 'a', then: deny}", "did you mean tool.name?"),
        ("{when: args.a and args.b, then: deny}", "(character 8); CEL writes ==, &&"),
        ("{when: args.n\u00a0> 1, then: deny}", "CEL has no NO-BREAK SPACE"),
        ("{when: size(args), then: deny}", "gives int, not true or false"),
        ("""{when: "'untrustd' in run.labels", then: deny}""", "'untrustd' would never match"),
        ("{when: tool.tier == 'writes', then: deny}", "'writes' would never match"),
        ("{when: has(user.id), then: deny}", "an absent id is null"),
        ("{when: approver.id == 'a', then: deny}", "approver.id is unknown"),
        ("{then: approve, approvers: from_user(args.a)}", "approvers: from_user is unknown"),
        ("{then: confirm, approvers: 'true'}", "needs `then: approve`"),
        ("{when: , then: allow}", "when: this is empty"),
        ("{tool: [], then: allow}", "tool: this is empty"),
        ("{tool: 'a, b', then: deny}", "write several as a list"),
        ("{tools: a, then: deny}", "did you mean tool?"),
        ("{tool: a}", "then: set this to"),
        ("{then: deny, per_run: 1}", "remove `then: deny`"),
        ("{per_day: 0}", "above zero"),
        ("{client: true, then: confirm}", "use allow or deny"),
    ],
)
def test_a_mistake_is_found_at_load_with_its_line_and_fix(policy_from, rule, message):
    with pytest.raises(SetupError) as caught:
        policy_from(f"rules:\n  - then: allow\n  - {rule}")
    assert "p.yaml:3: rules[1]." in str(caught.value)
    assert message in str(caught.value)


def test_cel_is_loaded_only_when_a_policy_in_use_has_a_condition(tmp_path):
    (tmp_path / "wispgate.yaml").write_text("models: {demo: {provider: mock}}")
    script = """if True:
        import pathlib, sys, wispgate.app, wispgate.config
        policies = wispgate.config.load_config(pathlib.Path("wispgate.yaml")).policies
        policies["default"], list(policies), "contain-injection" in policies
        print("cel_expr_python" in sys.modules)
        policies["contain-injection"]
        print("cel_expr_python" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [
        b"False",
        b"True",
    ]


def test_a_client_tool_with_brackets_in_its_name_is_matched_by_that_name(policy_from):
    policy = policy_from("""
        client_labels: {"cart[add]": [private]}
        rules: [{tool: "cart[add]", client: true, then: deny}]
    """)
    assert policy.decide(facts(tool="cart[add]", tier="client")).verdict == "deny"
    assert policy.labels_of_client_tool("cart[add]") == {"private"}
