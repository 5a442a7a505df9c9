"""Taint tracking: the labels of what has flowed into a conversation, and the text that its user typed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from wispgate.core.caller import Caller
from wispgate.core.messages import TEXT_TAINT_LABELS, Message, extract_text
from wispgate.core.tool import Tier
from wispgate.policy import LABELS, Facts, Policy
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.tools.catalogue import Catalogue

_TEXT_PARTS = ("text", "input_text", "output_text")
# These only name the client's own tools.
_TOOL_PARTS = ("tool_reference", "tool_addition", "tool_removal")


@dataclass(frozen=True, slots=True)
class TaintTracker:
    """Works out the labels for what reaches a run without passing its gate."""

    catalogue: Catalogue
    policies: Mapping[str, Policy]

    def labels_for_client_tools(self, caller: Caller, names: Iterable[str]) -> frozenset[str]:
        policy = self.policies.get(caller.grant.policy)
        labels = (policy.labels_of_client_tool(name) if policy else LABELS for name in names)
        return frozenset().union(*labels)

    def labels_for_unmatched(
        self, caller: Caller, client_tools: Iterable[str], visible: Sequence[Message]
    ) -> frozenset[str]:
        """Return the labels for history with no record, which any of the caller's tools may have shaped."""
        called = {call.name for message in visible for call in message.calls}
        called |= {str(message.opaque.get("name")) for message in visible if message.role == "function"}
        not_ours = (name for name in called.union(client_tools) if not self.catalogue.claims(caller, name))
        labels = self.catalogue.possible_labels(caller) | self.labels_for_client_tools(caller, not_ours)
        return labels & TEXT_TAINT_LABELS


def facts_for(
    run: Run,
    call: Call,
    caller: Caller,
    tier: Tier | Literal["client"],
    labels: frozenset[str],
    arguments: dict[str, Any],
    typed: Sequence[str] = (),
) -> Facts:
    """Build the facts that a policy judges a call by, at the gate and in a replay alike."""
    return Facts(
        caller=caller,
        tool=call.tool_call.name,
        tier=tier,
        arguments=arguments,
        tool_labels=labels,
        run_labels=run.labels_before(call),
        executed=[other.tool_call.name for other in run.calls.values() if other.status == "executed"],
        said=typed,
        after_unknown_outcome=any(other.status == "unknown" for other in run.calls.values()),
    )


def labels_in(messages: Iterable[Message]) -> frozenset[str]:
    """Return the labels that these messages bring. A stranger may have written any attachment."""
    labels: set[str] = set()
    for message in messages:
        labels |= message.labels
        if _has_attachment(message):
            labels.add("untrusted")
    return frozenset(labels)


def user_texts(messages: Iterable[Message]) -> list[str]:
    """Return the texts that the user typed, without those of their attachments."""
    texts: list[str | None] = []
    for message in messages:
        if message.role != "user" or message.origin != "client":
            continue
        if isinstance(message.content, list):
            # Part by part, or the end of one and the start of the next would make a word that nobody typed.
            texts += (extract_text([part]) for part in message.content if _is_text(part))
        else:
            texts.append(message.content)
    return list(filter(None, texts))


def last_user_text(messages: Sequence[Message]) -> str:
    """Return what the user typed in their latest message that has any text."""
    texts = ("\n".join(user_texts([message])) for message in reversed(messages))
    return next(filter(None, texts), "")


def _has_attachment(message: Message) -> bool:
    """Return True if the client sent anything but plain text: a file, an image, audio or a new kind."""
    if message.origin != "client" or message.role == "assistant":
        return False
    parts = message.content if isinstance(message.content, list) else []
    # Responses has a computer's screenshot in an item of its own.
    has_screenshot = any(block.get("type") == "computer_call_output" for block in message.blocks)
    return has_screenshot or not all(_is_text(part) or _part_type(part) in _TOOL_PARTS for part in parts)


def _is_text(part: Any) -> bool:
    return _part_type(part) in _TEXT_PARTS


def _part_type(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None
