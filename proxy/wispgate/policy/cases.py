"""Tries a policy on hypothetical calls, for a policy file's test cases and for `wispgate policy explain`."""

from typing import Any, Literal

from msgspec import Struct

from wispgate.core.caller import Caller, Grant
from wispgate.core.tool import Tier
from wispgate.policy import leak_guard
from wispgate.policy.conditions import ConditionError
from wispgate.policy.facts import Facts, Label
from wispgate.policy.rules import Decision, Policy, Rule, Verdict


class CaseUser(Struct, frozen=True):
    id: str | None = None
    claims: dict[str, Any] = {}


class CaseKey(Struct, frozen=True):
    id: str = "key_test"
    kind: Literal["key", "token", "jwt"] = "key"


class CaseRun(Struct, frozen=True):
    labels: list[Label] = []
    executed: list[str] = []


class CaseCounts(Struct, frozen=True):
    """The number of calls that each cap has counted already."""

    run: int = 0
    day: int = 0


class CaseCall(Struct, frozen=True, kw_only=True):
    """A hypothetical call, as a test case or the command line describes it."""

    tool: str
    tier: Tier | None = None
    client: bool = False
    labels: list[Label] | None = None
    args: dict[str, Any] = {}
    user: CaseUser = CaseUser()
    key: CaseKey = CaseKey()
    run: CaseRun = CaseRun()
    said: list[str] = []
    earlier: CaseCounts = CaseCounts()
    approver: CaseUser | None = None

    def __post_init__(self) -> None:
        if self.client == (self.tier is not None):
            raise ValueError("give either the tool's `tier` (read, write or destructive) or `client: true`")

    def facts(self, policy: Policy) -> Facts:
        default_labels = policy.labels_of_client_tool(self.tool) if self.client else frozenset()
        return Facts(
            caller=self._caller(self.user),
            tool=self.tool,
            tier=self.tier or "client",
            arguments=self.args,
            tool_labels=default_labels if self.labels is None else frozenset(self.labels),
            run_labels=frozenset(self.run.labels),
            executed=self.run.executed,
            said=self.said,
        )

    def decision(self, policy: Policy, *, as_if_enforced: bool = True) -> Decision:
        """Decide the call as the gate would, caps included."""
        decision = policy.decide(self.facts(policy), as_if_enforced=as_if_enforced)
        refusals = (cap.refusal for cap in decision.caps if getattr(self.earlier, cap.per) >= cap.limit)
        return next(refusals, decision)

    def approver_may_decide(self, policy: Policy) -> bool:
        decision = self.decision(policy)
        approver = self.approver
        if approver is None or decision.verdict != "approve" or (approver.id and approver.id == self.user.id):
            return False
        return not decision.approvers or decision.approvers.admits(self._caller(approver), self.facts(policy))

    def _caller(self, person: CaseUser) -> Caller:
        return Caller(self.key.kind, self.key.id, Grant(), person.id, person.claims)


class Case(CaseCall, frozen=True, kw_only=True):
    """A test case in a policy file: a call, and the decision that it should get."""

    expect: Verdict
    name: str = ""
    rule: int | None = None
    may_decide: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.approver is None) != (self.may_decide is None):
            raise ValueError("`approver` and `may_decide` go together; add the other")

    def failure(self, policy: Policy) -> str | None:
        """Return why the case fails, or None. Report-only rules count, since a case states the intent."""
        decision = self.decision(policy)
        decided_by = f"rule {decision.rule}" if decision.rule else "its tier"
        if decision.verdict != self.expect:
            return f"expected {self.expect}, but {decided_by} says {decision.verdict}: {decision.reason}"
        if self.rule not in (None, decision.rule):
            return f"expected rule {self.rule} to decide, but {decided_by} does: {decision.reason}"
        if self.may_decide not in (None, self.approver_may_decide(policy)):
            return f"expected that the approver {'may' if self.may_decide else 'may not'} decide"
        return None


def explain_decision(policy: Policy, call: CaseCall) -> dict[str, Any]:
    """Describe how a policy came to its decision, rule by rule."""
    facts = call.facts(policy)
    decision = policy.decide(facts)
    enforced = policy.decide(facts, as_if_enforced=True)
    would_differ = enforced.verdict != decision.verdict
    return {
        "verdict": decision.verdict,
        "decided_by": _decided_by(decision, facts),
        "reason": decision.reason,
        "approvers": decision.approvers.source if decision.approvers else None,
        "caps": ", ".join(f"{cap.limit} a {cap.per} (rule {cap.rule})" for cap in decision.caps) or None,
        "if_enforced": f"{enforced.verdict}: {enforced.reason}" if would_differ else None,
        "rules": [
            {"rule": rule.number, "place": rule.place, "outcome": _rule_outcome(rule, facts, decision)}
            for rule in policy.rules
        ],
    }


def _decided_by(decision: Decision, facts: Facts) -> str:
    if decision.rule:
        return f"rule {decision.rule}"
    return "the leak guard" if decision.reason == leak_guard.REASON else f"the tier {facts.tier}"


def _rule_outcome(rule: Rule, facts: Facts, decision: Decision) -> str:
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
