"""Decides whether a tool call may run, needs a person's approval or is denied, and says why.

It does no I/O: `Facts` go in, and a `Decision` comes out. Start at `rules.py`.
"""

from wispgate.policy.conditions import Condition
from wispgate.policy.facts import LABELS, Facts, Label
from wispgate.policy.rules import Cap, Decision, Policy, Rule, Tiers, Verdict

__all__ = ["LABELS", "Cap", "Condition", "Decision", "Facts", "Label", "Policy", "Rule", "Tiers", "Verdict"]
