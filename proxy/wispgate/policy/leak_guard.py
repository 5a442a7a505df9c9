"""The leak guard, against exfiltration: once a run is tainted, an outbound read may send only typed text.

"Typed" means that it is in the user's own messages. The guard is plain Python, so that a policy without
conditions never loads the CEL library.
"""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from wispgate.policy.facts import Facts
from wispgate.policy.provenance import UserWords

REASON = "The model has read untrusted text, and this call sends out something that the user didn't type."

_MAX_VALUES = 5_000
# In characters: one pass over the largest request. It is low, since running out only asks the user.
_SEARCH_BUDGET = 40_000_000
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def is_exposed(facts: Facts) -> bool:
    """True if untrusted text may have asked for this call, and others can read its arguments."""
    return "untrusted" in facts.run_labels and "outbound" in facts.tool_labels


def may_leak(facts: Facts) -> bool:
    """True if the call sends anything that the user didn't type, or too much to check."""
    sent = {name: value for name, value in facts.arguments.items() if name not in facts.unsent_arguments}
    values = list(islice(_sent_values(sent, facts.undeclared_names), _MAX_VALUES + 1))
    if len(values) > _MAX_VALUES:
        return True
    try:
        return not UserWords(facts.said, _SEARCH_BUDGET).include(values)
    except ValueError:
        return True


def undeclared_names(arguments: dict[str, Any], schema: dict[str, Any]) -> frozenset[str]:
    """Return the keys, at any depth, that the model made up: no property in the schema has that name."""
    declared: set[str] = set()
    for mapping in _nested_dicts(schema):
        if isinstance(properties := mapping.get("properties"), dict):
            declared.update(properties)
    return frozenset(name for mapping in _nested_dicts(arguments) for name in mapping if name not in declared)


def _sent_values(value: Any, undeclared: Collection[str]) -> Iterator[Any]:
    """Yield each piece of data in a value. A declared field that is left empty holds none."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name in undeclared:
                yield name
            if item not in _EMPTY:
                yield from _sent_values(item, undeclared)
    elif isinstance(value, list):
        for item in value:
            # A row of empty items can encode a message. None never counts as typed by the user.
            yield from [None] if item in _EMPTY else _sent_values(item, undeclared)
    else:
        yield value


def _nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack += item.values()
        elif isinstance(item, list):
            stack += item
