"""Policies and their decisions. The first rule that matches a call decides it, or else the tool's tier."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core import globs
from wispgate.core.ids import digest
from wispgate.policy import leak_guard
from wispgate.policy.conditions import Condition, ConditionError
from wispgate.policy.facts import LABELS, Facts

Verdict = Literal["allow", "confirm", "approve", "deny"]

_PHRASES: dict[Verdict, str] = {
    "allow": "lets {} run",
    "confirm": "asks the user before {} can run",
    "approve": "asks an operator before {} can run",
    "deny": "refuses {}",
}
_STRICTNESS: tuple[Verdict, ...] = ("allow", "confirm", "approve", "deny")


class Cap(Struct, frozen=True):
    """A limit on matching calls, which this call counts towards. The store keeps the count."""

    counter: str
    per: Literal["run", "day"]
    limit: int
    rule: int

    @property
    def refusal(self) -> "Decision":
        """The decision for a call that finds the cap used up."""
        span = "in one run" if self.per == "run" else "for one user in a day (UTC)"
        calls = "1 such call" if self.limit == 1 else f"{self.limit} such calls"
        return Decision("deny", f"The policy allows {calls} {span}, and no more are left.", self.rule)


class Decision(Struct, frozen=True):
    """What a policy says about one call."""

    verdict: Verdict
    reason: str
    rule: int | None = None
    """The number of the rule that decided, from 1. None if the tool's tier decided."""
    approvers: Condition | None = None
    caps: tuple[Cap, ...] = ()

    def stricter_than(self, verdict: Verdict) -> bool:
        return _STRICTNESS.index(self.verdict) > _STRICTNESS.index(verdict)


class Tiers(Struct, frozen=True):
    """The verdict for each tier of tool, when no rule decides."""

    read: Verdict = "allow"
    write: Verdict = "confirm"
    destructive: Verdict = "confirm"

    @property
    def allow_everything(self) -> bool:
        return self.read == self.write == self.destructive == "allow"


class Rule(Struct, frozen=True, kw_only=True):
    number: int
    place: str = ""
    """The file and line that define the rule."""
    tools: tuple[str, ...] = ("*",)
    client: bool = False
    when: Condition | None = None
    then: Verdict | None = None
    """The verdict. Without one, the rule only counts calls, wherever it stands."""
    reason: str = ""
    approvers: Condition | None = None
    per_run: int | None = None
    per_day: int | None = None
    report_only: bool = False

    def covers(self, facts: Facts) -> bool:
        """True if the rule is about this tool, whatever its condition says."""
        return self.client == (facts.tier == "client") and globs.matches(facts.tool, self.tools)


class Policy(Struct, frozen=True, kw_only=True):
    name: str = ""
    tiers: Tiers = Tiers()
    rules: tuple[Rule, ...] = ()
    client_labels: dict[str, frozenset[str]] = {}

    @property
    def governs_clients(self) -> bool:
        return any(rule.client for rule in self.rules)

    @property
    def only_reports_on_clients(self) -> bool:
        return all(rule.report_only for rule in self.rules if rule.client)

    @property
    def has_report_only_rules(self) -> bool:
        return any(rule.report_only for rule in self.rules)

    def reads_messages(self, facts: Facts) -> bool:
        """True if deciding this call may need the user's messages, which are costly to load."""
        conditions = (rule.when for rule in self.rules if rule.when and rule.covers(facts))
        return self._is_leak_guarded(facts) or any(condition.reads_messages for condition in conditions)

    def labels_of_client_tool(self, name: str) -> frozenset[str]:
        """Return a client tool's labels. One that the operator hasn't described gets them all."""
        described = (labels for glob, labels in self.client_labels.items() if globs.matches(name, [glob]))
        return next(described, LABELS)

    def decide(self, facts: Facts, *, as_if_enforced: bool = False) -> Decision:
        """Decide a call. Caps are listed for the caller to apply. Report-only rules need `as_if_enforced`."""
        decision: Decision | None = None
        caps: list[Cap] = []
        for rule in self.rules:
            if (rule.report_only and not as_if_enforced) or (decision and rule.then):
                continue
            try:
                if not rule.covers(facts) or (rule.when and not rule.when.holds(facts)):
                    continue
            except ConditionError as error:
                reason = f"Rule {rule.number} of the policy can't judge this call, so it is refused: {error}."
                return Decision("deny", reason, rule.number)
            caps += self._caps_for(rule)
            if rule.then:
                reason = rule.reason or f"The policy {_PHRASES[rule.then].format('this call')}."
                decision = Decision(rule.then, reason, rule.number, rule.approvers)
            if rule.then == "deny":
                break
        decision = decision or self._decide_by_tier(facts)
        is_server_write = facts.tier not in ("read", "client")
        if decision.verdict == "allow" and facts.after_unknown_outcome and is_server_write:
            # The model may be about to repeat a write that did take effect.
            decision = Decision("confirm", "An earlier write in this run has an unknown outcome.")
        return decision if decision.verdict == "deny" else replace(decision, caps=tuple(caps))

    def _is_leak_guarded(self, facts: Facts) -> bool:
        """True if the leak guard checks this call, should no rule decide it."""
        is_allowed_read = facts.tier == "read" and self.tiers.read == "allow"
        return is_allowed_read and not self.tiers.allow_everything and leak_guard.is_exposed(facts)

    def _decide_by_tier(self, facts: Facts) -> Decision:
        if self._is_leak_guarded(facts) and leak_guard.may_leak(facts):
            return Decision("confirm", leak_guard.REASON)
        verdict: Verdict = "allow" if facts.tier == "client" else getattr(self.tiers, facts.tier)
        return Decision(verdict, f"The policy {_PHRASES[verdict].format(f'{facts.tier} tools')}.")

    def _caps_for(self, rule: Rule) -> Iterator[Cap]:
        # Named by what is counted, so that moving a rule or changing its number keeps the count.
        counted = (self.name, rule.tools, rule.client, rule.when and rule.when.source, rule.then)
        if rule.per_run:
            yield Cap(digest(*counted), "run", rule.per_run, rule.number)
        if rule.per_day:
            yield Cap(digest(*counted), "day", rule.per_day, rule.number)
