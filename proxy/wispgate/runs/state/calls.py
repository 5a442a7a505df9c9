"""A run's rounds and their calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from wispgate.core.messages import Message, ToolCall, Turn
from wispgate.core.picks import Pick
from wispgate.core.tool import Subagent, Tier
from wispgate.runs.state import events as ev
from wispgate.runs.state.waits import ConsentWait, Wait
from wispgate.wire import json

CallStatus = Literal["new", "waiting", "started"] | ev.Outcome

WITHHELD = "[Only the model was shown this.]"
_NO_RESULT_YET = {
    "new": {"error": "This call has not run."},
    "waiting": {"status": "This call is still waiting and has not finished. Don't make it again."},
    "started": {"status": "This call is under way. Don't make it again."},
}


@dataclass(slots=True)
class Call:
    id: str
    """Ours. The provider's is in `asked`, and keys nothing."""
    asked: ToolCall
    for_client: bool
    status: CallStatus = "new"
    tier: Tier | None = None
    """Known once it has started."""
    approval_id: str | None = None
    suspended: ev.CallSuspended | None = None
    answer: Any = None
    consent: ConsentWait | None = None
    """Set while it waits for its user to sign in."""
    consents: int = 0
    handed_at: int | None = None
    """The number of the event that handed it to the client."""
    result: str | list[Any] | None = None
    given: Message | None = None
    """The client's own message with the result."""
    images: tuple[str, ...] = ()
    labels: frozenset[str] = frozenset()
    cleared: bool = False
    is_withheld: bool = False
    amended: str | None = None
    parent: "Call | None" = field(default=None, repr=False, compare=False)
    picks: tuple[Pick, ...] = ()
    """Those under which the model made it, whatever a later request says."""
    round: int = 0
    """Shared by the calls of one turn, and by no others."""
    rounds: "list[Round]" = field(default_factory=list)
    """Its subagent's, or one for each call that its code made."""

    @property
    def arguments(self) -> str:
        return self.amended or self.asked.arguments

    @property
    def subagent(self) -> Subagent | None:
        return self.suspended.subagent if self.suspended else None

    @property
    def is_made_by_code(self) -> bool:
        return self.parent is not None and not self.parent.subagent

    @property
    def shown_result(self) -> str | list[Any] | None:
        return WITHHELD if self.is_withheld else self.result

    @property
    def has_work_inside(self) -> bool:
        return bool(self.awaited and self.awaited.kind == "nested")

    def lineage(self) -> Iterator["Call"]:
        """Itself, then each call that it is inside."""
        call: Call | None = self
        while call:
            yield call
            call = call.parent

    def lets_use(self, tool: str) -> bool:
        """Whether a call made inside it may."""
        return all(tool in (each.subagent.tools or ()) for each in self.lineage() if each.subagent)

    @property
    def is_new(self) -> bool:
        return self.status == "new" and not self.cleared

    @property
    def awaited(self) -> Wait | None:
        """What it waits for, approvals aside."""
        return self.consent or (self.suspended.wait if self.suspended and not self.answer else None)

    @property
    def was_let_through(self) -> bool:
        return self.cleared or self.tier is not None

    def message(self) -> Message:
        if self.given:
            return replace(self.given, content=self.result, call_id=self.asked.id)
        content = json.encode(_NO_RESULT_YET[self.status]).decode() if self.result is None else self.result
        message = Message("tool", content, call_id=self.asked.id, is_withheld=self.is_withheld)
        if self.subagent and self.rounds and content == self.rounds[-1].text:
            message = replace(message, written=self.rounds[-1].turn.written)
        return replace(message, origin="client" if self.for_client else "tool")

    def illustration(self) -> Message:
        """Few providers take images in a tool's own message."""
        caption = {"type": "text", "text": f"The images in the result of {self.asked.name}:"}
        parts = ({"type": "image_url", "image_url": {"url": url}} for url in self.images)
        return Message("user", [caption, *parts], origin="tool")


@dataclass(slots=True)
class Round:
    text: str
    calls: list[Call]
    turn: Turn
    after: tuple[Message, ...] = ()

    @property
    def is_answer(self) -> bool:
        return not self.calls and not self.after

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.result is None]

    def messages(self) -> list[Message]:
        turn = self.turn
        kept: dict[str, Any] = {"api": turn.api, "reasoning": turn.reasoning, "blocks": turn.blocks}
        kept |= {"signer": turn.signer, "written": turn.written}
        message = Message("assistant", self.text or None, turn.calls, origin="model", **kept)
        said = [message] if self.text or turn.calls or turn.blocks else []
        images = (call.illustration() for call in self.calls if call.images)
        return [*said, *(call.message() for call in self.calls), *images, *self.after]
