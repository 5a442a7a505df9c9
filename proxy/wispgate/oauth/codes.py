"""Makes the single-use codes that confirm a grant, and finds them in what a user pasted into a chat."""

import re
import secrets
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message, extract_text
from wispgate.core.units import MINUTE

STEP_TTL = 10 * MINUTE
"""How long each step of a sign-in stays valid, the code included."""
CODE_MASK = "[sign-in code, taken by the gateway]"

# Wider than a code, so that one which was cut short is reported, and not passed to a model.
_CODE_PATTERN = r"wgc_[0-9a-f]{16,64}"


class _Message(Struct):
    role: str = ""
    content: str | list[Any] | None = None


class _Request(Struct):
    """The parts of a request, in any client API, in which a code may have been pasted."""

    messages: list[_Message] = []
    input: str | list[_Message] = []

    @property
    def conversation(self) -> list[_Message]:
        inputs = [_Message("user", self.input)] if isinstance(self.input, str) else self.input
        return self.messages or inputs


def new_code() -> str:
    return f"wgc_{secrets.token_hex(16)}"


def unknown_code() -> GatewayError:
    message = "This code is unknown, has expired, or is not this user's. Open the link again for a new one."
    return GatewayError(400, "invalid_connection_code", message)


def has_other_content(message: Message) -> bool:
    """True if a message has anything besides the code that a model should see."""
    parts = message.content if isinstance(message.content, list) else []
    has_attachment = any(isinstance(part, dict) and "text" not in part for part in parts)
    return has_attachment or bool(message.text.replace(CODE_MASK, "").strip(" \t\r\n`"))


def extract_code(body: bytes) -> tuple[bytes, str | None]:
    """Mask every code in a request. Also return the last code in its final message, if the user wrote it."""
    cleaned, count = re.subn(_CODE_PATTERN.encode(), CODE_MASK.encode(), body)
    with suppress(ValueError, RecursionError):  # The request's own parser will report what is wrong.
        match msgspec.json.decode(body, type=_Request).conversation if count else []:
            case [*_, _Message("user", content)] if codes := re.findall(_CODE_PATTERN, extract_text(content)):
                return cleaned, codes[-1]
    return cleaned, None
