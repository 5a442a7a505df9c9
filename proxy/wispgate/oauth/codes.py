"""The one-use codes that confirm a grant, and finding them in what a user pasted into a chat."""

import re
import secrets
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message, text_of
from wispgate.core.units import MINUTE

STEP_LIFE = 10 * MINUTE
"""Of each step of a sign-in, the code included."""
TAKEN = "[sign-in code, taken by the gateway]"

# Wider than a code, so that one which was cut short is reported, and not passed to a model.
_CODE = r"wgc_[0-9a-f]{16,64}"


class _Message(Struct):
    role: str = ""
    content: str | list[Any] | None = None


class _Request(Struct):
    messages: list[_Message] = []
    input: str | list[_Message] = []

    @property
    def said(self) -> list[_Message]:
        return self.messages or (
            [_Message("user", self.input)] if isinstance(self.input, str) else self.input
        )


def new_code() -> str:
    return f"wgc_{secrets.token_hex(16)}"


def unknown_code() -> GatewayError:
    message = "This code is unknown, has expired, or is not this user's. Open the link again for a new one."
    return GatewayError(400, "invalid_connection_code", message)


def says_more(message: Message) -> bool:
    """Whether anything came with the code that a model should see."""
    parts = message.content if isinstance(message.content, list) else []
    has_attachment = any(isinstance(part, dict) and "text" not in part for part in parts)
    return has_attachment or bool(message.text.replace(TAKEN, "").strip(" \t\r\n`"))


def take_from(body: bytes) -> tuple[bytes, str | None]:
    """A request without any code, and the last one in its final message, if the user wrote that."""
    cleaned, count = re.subn(_CODE.encode(), TAKEN.encode(), body)
    with suppress(ValueError, RecursionError):  # Whoever reads the request next says what is wrong with it.
        match msgspec.json.decode(body, type=_Request).said if count else []:
            case [*_, _Message("user", content)] if codes := re.findall(_CODE, text_of(content)):
                return cleaned, codes[-1]
    return cleaned, None
