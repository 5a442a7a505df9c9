"""A policy: the first rule that matches a call decides it, and failing that its tier does."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core import globs
from wispgate.core.ids import digest
from wispgate.policy import leak_guard
from wispgate.policy.conditions import Condition, ConditionError
from wispgate.policy.decision import Cap, Decision, Verdict
from wispgate.policy.facts import LABELS, Facts

_PHRASES: dict[Verdict, str] = {
    "allow": "lets {} run",
    "confirm": "asks the user before {} can run",
    "approve": "asks an operator before {} can run",
    "deny": "refuses {}",
}


class Tiers(Struct, frozen=True):
    read: Verdict = "allow"
    write: Verdict = "confirm"
    destructive: Verdict = "confirm"

    @property
    def allow_everything(self) -> bool:
        return self.read == self.write == self.destructive == "allow"


class Rule(Struct, frozen=True, kw_only=True):
    number: int
    place: str = ""
    """Its file and line."""
    tools: tuple[str, ...] = ("*",)
    client: bool = False
    when: Condition | None = None
    then: Verdict | None = None
    """Without one, the rule only counts calls, wherever it stands."""
    reason: str = ""
    approvers: Condition | None = None
    per_run: int | None = None
    per_day: int | None = None
    report_only: bool = False

    def covers(self, facts: Facts) -> bool:
        return self.client == (facts.tier == "client") and globs.matches(facts.tool, self.tools)

    def matches(self, facts: Facts) -> bool:
        return self.covers(facts) and (self.when is None or self.when.holds(facts))


class Policy(Struct, frozen=True, kw_only=True):
    name: str = ""
    tiers: Tiers = Tiers()
    rules: tuple[Rule, ...] = ()
    client_labels: dict[str, frozenset[str]] = {}

    @property
    def governs_clients(self) -> bool:
        return any(rule.client for rule in self.rules)

    @property
    def only_watches_clients(self) -> bool:
        return all(rule.report_only for rule in self.rules if rule.client)

    @property
    def is_on_trial(self) -> bool:
        return any(rule.report_only for rule in self.rules)

    def reads_messages(self, facts: Facts) -> bool:
        """True if deciding this call may need the user's messages, which are costly to load."""
        conditions = (rule.when for rule in self.rules if rule.when and rule.covers(facts))
        return self._guards(facts) or any(condition.reads_messages for condition in conditions)

    def labels_of_client_tool(self, name: str) -> frozenset[str]:
        """One that the operator hasn't described may do anything."""
        described = (labels for glob, labels in self.client_labels.items() if globs.matches(name, [glob]))
        return next(described, LABELS)

    def decide(self, facts: Facts, *, as_if_enforced: bool = False) -> Decision:
        """Caps are named, not applied. Report-only rules count only `as_if_enforced`."""
        decision: Decision | None = None
        caps: list[Cap] = []
        for rule in self.rules:
            if (rule.report_only and not as_if_enforced) or (decision and rule.then):
                continue
            try:
                if not rule.matches(facts):
                    continue
            except ConditionError as error:
                reason = f"Rule {rule.number} of the policy can't judge this call, so it is refused: {error}."
                return Decision("deny", reason, rule.number)
            caps += self._caps(rule)
            if rule.then:
                reason = rule.reason or f"The policy {_PHRASES[rule.then].format('this call')}."
                decision = Decision(rule.then, reason, rule.number, rule.approvers)
            if rule.then == "deny":
                break
        decision = decision or self._by_tier(facts)
        if (
            decision.verdict == "allow"
            and facts.after_unknown_outcome
            and facts.tier not in ("read", "client")
        ):
            # The model may be about to repeat a write that did take effect.
            decision = Decision("confirm", "An earlier write in this run has an unknown outcome.")
        return decision if decision.verdict == "deny" else replace(decision, caps=tuple(caps))

    def _guards(self, facts: Facts) -> bool:
        """True if the leak guard checks this call, should no rule decide it."""
        is_allowed_read = facts.tier == "read" and self.tiers.read == "allow"
        return is_allowed_read and not self.tiers.allow_everything and leak_guard.is_exposed(facts)

    def _by_tier(self, facts: Facts) -> Decision:
        if self._guards(facts) and leak_guard.may_leak(facts):
            return Decision("confirm", leak_guard.REASON)
        verdict: Verdict = "allow" if facts.tier == "client" else getattr(self.tiers, facts.tier)
        return Decision(verdict, f"The policy {_PHRASES[verdict].format(f'{facts.tier} tools')}.")

    def _caps(self, rule: Rule) -> Iterator[Cap]:
        # Named by what is counted, so that moving a rule or changing its number keeps the count.
        counted = (self.name, rule.tools, rule.client, rule.when and rule.when.source, rule.then)
        if rule.per_run:
            yield Cap(digest(*counted), "run", rule.per_run, rule.number)
        if rule.per_day:
            yield Cap(digest(*counted), "day", rule.per_day, rule.number)
