"""What the gateway needs of an API. Each is translated to and from chat's shapes, the *common* ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from msgspec import Struct

from wispgate.core.messages import Message, Prompt
from wispgate.core.profile import Api, Profile
from wispgate.wire.answer import Reader, Writer
from wispgate.wire.fields import Fields, Losses
from wispgate.wire.request import Function, Request

Object = dict[str, Any]


class Target(Struct, frozen=True, kw_only=True):
    """The provider that a request is written for."""

    api: Api
    model: str
    provider: str = ""
    profile: Profile = Profile()
    defaults: Object = {}
    """By chat's names where chat has them, else by the provider's."""
    cap: int = 4096
    """The most output that it is likely to be allowed."""
    asked_cap: int | None = None
    """The cap that the request or its defaults ask for, which the model may not take."""
    is_capped: bool = False
    """Whether the gateway adds a cap of its own, in place of any other."""
    effort: str | None = None
    """What the request or its defaults ask for."""
    takes_effort: bool = True
    """Whether it can be told how hard to think."""
    shows_reasoning: bool = True
    sees_images: bool = True
    """Those that tools return."""
    may_drop: bool = False
    cache_key: str = ""
    """Set if the provider is to cache the prompt, as in a run. It is the same for all of one user's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Codec:
    path: str
    cap_fields: tuple[str, ...]

    # Facing a client.
    request: type[Request]
    writer: type[Writer]
    take_conversation: Callable[[Object], list[Message]]
    """Out of a request's fields, and still in this API's words."""
    function_of: Callable[[Object], Function | None]
    common_fields: Callable[[Fields, Losses], tuple[Object, list[Message]]]
    """Also gives the messages that fields stand for, such as a system prompt."""
    common_message: Callable[[Message, Losses], Message]

    # Facing a provider.
    own_fields: Callable[[Fields, Target, Losses], Object]
    """Leaves what it doesn't know in the common fields."""
    own_message: Callable[[Message, Losses], Message]
    put_conversation: Callable[[Object, list[Message], Target], None]
    needs_rewriting: Callable[[Prompt, bool], bool]
    """Whether a conversation can't go as the client wrote it, though the API is the same. Told of aliases."""
    finish: Callable[[Object, Prompt, Target, Losses], None]
    """The last changes that the provider needs."""
    tool_namers: Callable[[Object], Iterator[Any]]
    """Every object in a request whose `name` is a tool's."""
    reader: type[Reader]


@cache
def codec_of(api: str) -> Codec:
    """Loaded when first used, since most gateways never speak all three."""
    codec: Codec = import_module(f"wispgate.wire.{api}.codec").CODEC
    return codec
