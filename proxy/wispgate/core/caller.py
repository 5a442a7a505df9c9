"""Says who is calling, and what they were granted. Every credential resolves to a `Caller`."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.globs import matches, may_match
from wispgate.core.ids import digest
from wispgate.core.tool import CONNECT, User
from wispgate.core.usage_limits import Account


class Grant(Struct, frozen=True, omit_defaults=True):
    """What a credential may use and do. Models and tools are globs."""

    models: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    policy: str = "default"
    origins: tuple[str, ...] = ()
    """If empty, those of `cors_origins`."""
    max_output_tokens: int | None = None
    can_mint: bool = False
    can_approve: bool = False
    hosted_tools: tuple[str, ...] = ()
    """The kinds of tool that a provider may run itself, out of the gate's sight."""
    hide_reasoning: bool = False
    agent_tools: tuple[str, ...] | None = None
    within: "Grant | None" = None
    """For a token, its key's grant. Both must allow a name, since two globs can't be intersected."""

    def with_fields(self, fields: Mapping[str, Any]) -> "Grant":
        """Apply a key's or an issuer's settings. None restores a default, and other names are ignored."""
        changes = {}
        for name in fields.keys() & _SETTINGS:
            value = getattr(Grant(), name) if fields[name] is None else fields[name]
            changes[name] = tuple(value) if isinstance(value, list) else value
        return replace(self, **changes)

    def narrow(self, token: "Token") -> "Grant":
        """Return the grant of a token minted under this one. It inherits every field not named here."""
        return replace(
            self,
            models=token.models,
            tools=token.tools,
            origins=token.origins,
            can_mint=False,
            can_approve=token.can_approve and self.can_approve,
            within=self,
        )

    def has_model(self, name: str) -> bool:
        return matches(name, self.models) and (self.within is None or self.within.has_model(name))

    def has_tool(self, name: str) -> bool:
        return self.covers_tool(name) and (self.agent_tools is None or matches(name, self.agent_tools))

    def covers_tool(self, name: str) -> bool:
        """True if the credential itself has the tool, whatever its agent's list of tools says."""
        return matches(name, self.tools) and (self.within is None or self.within.has_tool(name))

    def has_hosted_tool(self, kind: str) -> bool:
        return matches(kind, self.hosted_tools)

    @property
    def listed_tools(self) -> tuple[str, ...]:
        """The names and globs that the operator wrote. A token's own list can only narrow these."""
        return (*(self.within or self).tools, *(self.agent_tools or ()))

    def names_tool(self, name: str) -> bool:
        """True if the operator granted the tool by its name, and not just by a glob."""
        return name in self.listed_tools and self.has_tool(name)

    def may_have_tools_of(self, prefix: str) -> bool:
        """True if any name with this prefix could be among its tools."""
        inherited = self.within is None or self.within.may_have_tools_of(prefix)
        is_agents = self.agent_tools is None or any(may_match(glob, prefix) for glob in self.agent_tools)
        return inherited and is_agents and any(may_match(glob, prefix) for glob in self.tools)

    def may_connect(self, prefix: str) -> bool:
        """True if it was given an MCP server's tools on purpose, and not by a glob that happens to fit."""
        is_named = any(glob.startswith(prefix) for glob in self.tools)
        is_meant = is_named or matches(prefix + CONNECT, self.tools)
        return is_meant and (self.within is None or self.within.may_connect(prefix))

    def has_origin(self, origin: str, *, by_default: bool) -> bool:
        if self.within:
            inherited = self.within.has_origin(origin, by_default=by_default)
            return inherited and (not self.origins or origin in self.origins)
        return origin in self.origins if self.origins else by_default


_SETTINGS = frozenset(Grant.__struct_fields__) - {"agent_tools", "within"}


class Token(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a token was minted with. What it may do is worked out from this and its key, at each use."""

    id: str
    user_id: str
    claims: dict[str, Any] = {}
    models: tuple[str, ...] = ("*",)
    tools: tuple[str, ...] = ("*",)
    origins: tuple[str, ...] = ()
    max_budget: float | None = None
    can_approve: bool = False
    visitor: str | None = None
    """A keyed hash of the IP address that an anonymous token was minted from."""


class Caller(Struct, frozen=True, omit_defaults=True):
    """An authenticated credential. It holds no secret, so a run can store it and outlive the request."""

    kind: Literal["master", "key", "public", "token", "jwt"]
    key_id: str
    """For a JWT, `issuer:` and the issuer's name in the config."""
    grant: Grant
    user_id: str | None = None
    claims: dict[str, Any] = {}
    accounts: tuple[Account, ...] = ()
    """The limits that its model calls count against, one for each level."""
    token: Token | None = None
    agent: str | None = None
    """The agent that its request named, to whose tools the grant has been narrowed."""

    @property
    def user(self) -> User | None:
        return None if self.user_id is None else User(self.user_id, self.claims)

    @property
    def owner(self) -> str:
        """The owner of its runs and approvals: the user or, without one, all who hold the key."""
        if self.kind in ("token", "jwt"):
            return f"{self.key_id}:{self.user_id}"
        return f"key:{self.key_id}" if self.user_id is None else f"user:{self.user_id}"

    @property
    def payer(self) -> str:
        """The name that per-user limits count by. For a visitor it is the address, since ids are free."""
        # A digest, because the counts that it names must outlast the erasure of the user.
        return digest(self.token.visitor if self.token and self.token.visitor else self.owner)

    @property
    def has_budget(self) -> bool:
        return any(account.budget is not None for account in self.accounts)

    @property
    def is_capped(self) -> bool:
        """True if its model calls must be sent with an output cap."""
        return self.grant.max_output_tokens is not None or self.has_budget

    def may_see(self, owner: str) -> bool:
        return self.kind == "master" or self.owner == owner


MASTER = Caller(
    "master", "master", Grant(models=("*",), hosted_tools=("*",)), accounts=(Account("master", "master key"),)
)
