"""How a policy came to its decision, rule by rule."""

from typing import Any

from wispgate.policy import leak_guard
from wispgate.policy.cases import Call
from wispgate.policy.conditions import ConditionError
from wispgate.policy.decision import Decision
from wispgate.policy.facts import Facts
from wispgate.policy.rules import Policy, Rule


def explanation(policy: Policy, call: Call) -> dict[str, Any]:
    facts = call.facts(policy)
    decision, would = policy.decide(facts), policy.decide(facts, as_if_enforced=True)
    return {
        "verdict": decision.verdict,
        "decided_by": _decided_by(decision, facts),
        "reason": decision.reason,
        "approvers": decision.approvers.source if decision.approvers else None,
        "caps": ", ".join(f"{cap.most} a {cap.per} (rule {cap.rule})" for cap in decision.caps) or None,
        "if_enforced": f"{would.verdict}: {would.reason}" if would.verdict != decision.verdict else None,
        "rules": [
            {"rule": rule.number, "place": rule.place, "outcome": _outcome(rule, facts, decision)}
            for rule in policy.rules
        ],
    }


def _decided_by(decision: Decision, facts: Facts) -> str:
    if decision.rule:
        return f"rule {decision.rule}"
    return "the leak guard" if decision.reason == leak_guard.REASON else f"the tier {facts.tier}"


def _outcome(rule: Rule, facts: Facts, decision: Decision) -> str:
    if rule.client != (facts.tier == "client"):
        return f"is for {'client' if rule.client else 'server'} tools"
    if not rule.covers(facts):
        return f"is for {', '.join(rule.tools)}"
    if decision.rule and rule.number > decision.rule and (rule.then or decision.verdict == "deny"):
        return "is not reached"
    try:
        if rule.when and not rule.when.holds(facts):
            return f"doesn't match, since this is false: {' '.join(rule.when.source.split())}"
    except ConditionError as error:
        effect = f"can't be evaluated ({error}), and says deny"
    else:
        effect = f"matches, and says {rule.then}" if rule.then else "matches, and counts the call"
    return f"{effect} (report only)" if rule.report_only else effect
