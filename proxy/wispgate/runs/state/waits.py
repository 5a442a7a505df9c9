"""The things that a call can wait for, as a tagged union.

To add a kind, add a class here and to `Wait`, and a case in `gate/suspension.py` if tools ask for it.
"""

from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.units import iso_time


class BaseWait(Struct, frozen=True, tag_field="kind", omit_defaults=True):
    """Says why a call can't go on yet. The defaults suit a wait that nobody outside can end."""

    call_id: str
    until: float
    """The latest that the run will look at the call again."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def needs_action(self) -> bool:
        """True if someone has to end it, with a decision or a signal."""
        return isinstance(self, ApprovalWait | SignalledWait)

    @property
    def asks_user(self) -> bool:
        """True if the user's next message answers it, so the reply must end first."""
        return False

    def sentence(self) -> str | None:
        """Return what the run's notice says of it, if anything."""
        return None

    def to_json(self, tool: str) -> dict[str, Any]:
        """Return the public form, for the API and webhooks."""
        common = {"kind": self.kind, "call_id": self.call_id, "tool": tool, "until": iso_time(self.until)}
        return common | {name: value for name, value in self._details().items() if value}

    def _details(self) -> dict[str, Any]:
        return {}


class ApprovalWait(BaseWait, frozen=True):
    """The base of the waits that a decision on an approval ends."""

    approval_id: str

    def _details(self) -> dict[str, Any]:
        return {"approval_id": self.approval_id}


class ConfirmWait(ApprovalWait, frozen=True, tag="confirm"):
    """Waits for the user who made the request to confirm the call."""


class ApproveWait(ApprovalWait, frozen=True, tag="approve"):
    """Waits for an operator, or another approver, to approve the call."""


class SignalledWait(BaseWait, frozen=True):
    """The base of the waits that a signal of a given name ends."""

    signal: str


class SignalWait(SignalledWait, frozen=True, tag="signal"):
    """Waits for a signal that a tool named."""

    def sentence(self) -> str:
        return f"Waiting for the signal `{self.signal}`."

    def _details(self) -> dict[str, Any]:
        return {"signal": self.signal}


class QuestionWait(SignalledWait, frozen=True, tag="question"):
    """Waits for the user to answer a question from the model or from an MCP server."""

    question: str
    server: str | None = None
    """The MCP server that asks, if the model doesn't."""
    schema: bytes | None = None
    """The schema of the answer to that server. It is encoded, because a wait must be hashable."""

    @property
    def asks_user(self) -> bool:
        return bool(self.question)

    def sentence(self) -> str | None:
        asker = f"The MCP server {self.server}" if self.server else "The assistant"
        return f"{asker} asks: {self.question}" if self.question else None

    def _details(self) -> dict[str, Any]:
        schema = self.schema and msgspec.json.decode(self.schema)
        return {"signal": self.signal, "question": self.question, "server": self.server, "schema": schema}


class ConsentWait(SignalledWait, frozen=True, tag="consent"):
    """Waits for the user to connect an account with OAuth. Only the gateway sends its signal."""

    server: str
    link: str

    @property
    def asks_user(self) -> bool:
        return True

    def sentence(self) -> str:
        return f"To connect {self.server}, sign in at {self.link} and reply with the code that you get."

    def _details(self) -> dict[str, Any]:
        return {"server": self.server, "link": self.link}


class TimerWait(BaseWait, frozen=True, tag="timer"):
    """Waits until its time."""

    def sentence(self) -> str:
        return f"Waiting until {iso_time(self.until)}."


class ClientWait(BaseWait, frozen=True, tag="client"):
    """Waits for the client to run one of its own tools and send the result."""


class OutcomeWait(BaseWait, frozen=True, tag="outcome"):
    """Waits for the result of a duplicate call, which has used the approval that the two share."""


class NestedWait(BaseWait, frozen=True, tag="nested"):
    """Waits for the call's subagent, or for a call that its code made. The run goes on meanwhile."""


Wait = (
    ConfirmWait
    | ApproveWait
    | SignalWait
    | QuestionWait
    | ConsentWait
    | TimerWait
    | ClientWait
    | OutcomeWait
    | NestedWait
)
