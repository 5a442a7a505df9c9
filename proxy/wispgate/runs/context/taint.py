"""What has flowed into a conversation: its labels, and the user's own words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from wispgate.core.caller import Caller
from wispgate.core.messages import CARRIED_BY_TEXT, Message, text_of
from wispgate.core.tool import Tier
from wispgate.policy import LABELS, Facts, Policy
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.tools.catalogue import Catalogue

_TEXT_PARTS = ("text", "input_text", "output_text")
# These only name the client's own tools.
_TOOL_PARTS = ("tool_reference", "tool_addition", "tool_removal")


@dataclass(frozen=True, slots=True)
class Flow:
    catalogue: Catalogue
    policies: Mapping[str, Policy]

    def of_client_tools(self, caller: Caller, names: Iterable[str]) -> frozenset[str]:
        policy = self.policies.get(caller.grant.policy)
        return _union(policy.labels_of_client_tool(name) if policy else LABELS for name in names)

    def of_unmatched(
        self, caller: Caller, client_tools: Iterable[str], visible: Sequence[Message]
    ) -> frozenset[str]:
        """For history that we have no record of, which any of the caller's tools may have shaped."""
        called = {call.name for message in visible for call in message.calls}
        called |= {str(message.opaque.get("name")) for message in visible if message.role == "function"}
        not_ours = (name for name in called.union(client_tools) if not self.catalogue.claims(caller, name))
        labels = self.catalogue.possible_labels(caller) | self.of_client_tools(caller, not_ours)
        return labels & CARRIED_BY_TEXT


def facts_of(
    run: Run,
    call: Call,
    caller: Caller,
    tier: Tier | Literal["client"],
    labels: frozenset[str],
    arguments: dict[str, Any],
    said: Sequence[str] = (),
) -> Facts:
    """What a policy is told of a call, at the gate and in a replay alike."""
    return Facts(
        caller=caller,
        tool=call.asked.name,
        tier=tier,
        arguments=arguments,
        tool_labels=labels,
        run_labels=run.labels_before(call),
        executed=[each.asked.name for each in run.calls.values() if each.status == "executed"],
        said=said,
        after_unknown_outcome=run.has_unknown_outcome,
    )


def labels_of(messages: Iterable[Message]) -> frozenset[str]:
    """Returns the labels that these messages bring. A stranger may have written any attachment."""
    labels: set[str] = set()
    for message in messages:
        labels |= message.labels
        if _has_attachment(message):
            labels.add("untrusted")
    return frozenset(labels)


def user_words(messages: Iterable[Message]) -> list[str]:
    """Returns the texts that the user typed, without those of their attachments."""
    own = (each.content for each in messages if each.role == "user" and each.origin == "client")
    # Part by part, or the end of one and the start of the next would make a word that nobody typed.
    return [
        text
        for content in own
        for text in (
            [text_of([part]) for part in content if _is_text(part)]
            if isinstance(content, list)
            else [content]
        )
        if text
    ]


def last_words(messages: Sequence[Message]) -> str:
    return next((text for each in reversed(messages) if (text := "\n".join(user_words([each])))), "")


def _has_attachment(message: Message) -> bool:
    """True if the client put anything but plain text in a message: a file, an image, audio or a new kind."""
    if message.origin != "client" or message.role == "assistant":
        return False
    parts = message.content if isinstance(message.content, list) else []
    # Responses has a computer's screenshot in an item of its own.
    has_screenshot = any(block.get("type") == "computer_call_output" for block in message.blocks)
    return has_screenshot or not all(_is_text(part) or _kind(part) in _TOOL_PARTS for part in parts)


def _is_text(part: Any) -> bool:
    return _kind(part) in _TEXT_PARTS


def _kind(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)
