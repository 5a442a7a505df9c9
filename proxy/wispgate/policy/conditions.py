"""Compiles and evaluates rules' CEL conditions. One is true or false, or raises, so a policy fails closed."""

import re
import unicodedata
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal, get_args

from wispgate.core.caller import Caller
from wispgate.core.tool import Tier
from wispgate.policy.facts import LABELS, Facts
from wispgate.policy.provenance import UserWords

ConditionKind = Literal["when", "approvers"]

_CALL_VARIABLES = {
    "args": "map",
    "tool.name": "string",
    "tool.tier": "string",
    "tool.labels": "list",
    "user.id": "any",
    "user.claims": "map",
    "key.id": "string",
    "key.kind": "string",
}
# Declared with their dots, so that a misspelt field is a mistake at load and not a denial later.
_VARIABLES: dict[ConditionKind, dict[str, str]] = {
    "when": _CALL_VARIABLES | {"run.labels": "list", "run.executed": "list"},
    "approvers": _CALL_VARIABLES | {"approver.id": "any", "approver.claims": "map"},
}
# A misspelt word would compile, and its rule would never match.
_KNOWN_LITERALS = {
    re.compile(r"""['"]([^'"]*)['"]\s+in\s+(?:run|tool)\.labels"""): sorted(LABELS),
    re.compile(r"""\btool\.tier\s*[=!]=\s*['"]([^'"]*)"""): [*get_args(Tier), "client"],
}
_HAS_FIELD = re.compile(r"\bhas\(\s*((?:tool|user|key|run|approver)\.\w+)\s*\)")
_QUOTED = re.compile(r"""(['"]).*?\1""")
_UNDECLARED = re.compile(r"undeclared reference to '([^']*)'")


class ConditionError(Exception):
    """A condition could not be evaluated for this call."""


class Condition:
    """A rule's `when` or `approvers` expression."""

    def __init__(self, source: str, kind: ConditionKind = "when") -> None:
        """Compile the expression, or raise a `ValueError` that says how to fix it."""
        # The library is large, and a gateway whose policies have no conditions never loads it.
        from wispgate.policy.cel import Program

        self.source = source
        self.reads_messages = "from_user" in source
        try:
            self._program = Program(source, _VARIABLES[kind], with_from_user=kind == "when")
        except ValueError as error:
            raise ValueError(_with_fix(str(error), source, kind)) from None
        _reject_typos(source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    def holds(self, facts: Facts) -> bool:
        run_variables = {"run.labels": sorted(facts.run_labels), "run.executed": list(facts.executed)}
        return self._evaluate(facts, run_variables, UserWords(facts.said))

    def admits(self, approver: Caller, facts: Facts) -> bool:
        """Evaluate an `approvers` condition. An approver who lacks a claim that it reads is not admitted."""
        approver_variables = {"approver.id": approver.user_id, "approver.claims": approver.claims}
        try:
            return self._evaluate(facts, approver_variables, UserWords(()))
        except ConditionError:
            return False

    def _evaluate(self, facts: Facts, own_variables: dict[str, Any], words: UserWords) -> bool:
        values = own_variables | {
            "args": facts.arguments,
            "tool.name": facts.tool,
            "tool.tier": facts.tier,
            "tool.labels": sorted(facts.tool_labels),
            "user.id": facts.caller.user_id,
            "user.claims": facts.caller.claims,
            "key.id": facts.caller.key_id,
            "key.kind": facts.caller.kind,
        }
        used = {name: value for name, value in values.items() if name.partition(".")[0] in self.source}
        try:
            return self._program.run(used, words.include)
        except ValueError as error:
            raise ConditionError(str(error)[:200]) from None


@lru_cache(maxsize=256)
def approvers_condition(source: str) -> Condition:
    """Compile the condition that an approval has stored as text."""
    return Condition(source, "approvers")


def _with_fix(message: str, source: str, kind: ConditionKind) -> str:
    """Add advice to a compile error."""
    if unknown := _UNDECLARED.search(message):
        names = [*_VARIABLES[kind], *(["from_user"] if kind == "when" else [])]
        close = get_close_matches(unknown[1], names, n=1, cutoff=0.5)
        fix = f"did you mean {close[0]}? " if close else ""
        return f"{unknown[1]} is unknown; {fix}`{kind}` can use {', '.join(names)}, and text needs 'quotes'"
    if "Syntax error" in message and (non_ascii := re.search(r"[^\0-\x7f]", _QUOTED.sub("", source))):
        # Pasted text brings no-break spaces and curly quotes, which look like the plain ones.
        return f"{message}; outside 'quotes', CEL has no {unicodedata.name(non_ascii[0], 'such character')}"
    if "Syntax error" in message:
        return f"{message}; CEL writes ==, &&, || and !, and text in straight 'quotes'"
    return message


def _reject_typos(source: str) -> None:
    """Reject mistakes that compile, but would make a rule never match."""
    for pattern, known in _KNOWN_LITERALS.items():
        for word in pattern.findall(source):
            if word not in known:
                raise ValueError(f"{word!r} would never match; use one of: {', '.join(known)}")
    if field := _HAS_FIELD.search(source):
        raise ValueError(f"{field[1]} is always there, so has() can't test it; an absent id is null")
