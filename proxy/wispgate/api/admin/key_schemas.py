"""Parses and serialises a key's fields, under LiteLLM's names."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from wispgate.access.auth.keys import Key
from wispgate.config import parse_origin
from wispgate.core.errors import bad_request
from wispgate.core.units import DAY, ask_for_unit, iso_time, lacks_unit, parse_duration
from wispgate.core.usage_limits import NANO, UsageLimits

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Names = Annotated[list[Name], Meta(max_length=1000)]
Dollars = Annotated[float, Meta(ge=0, le=9e6)]

# LiteLLM keeps these in a key's metadata, and enforces them.
_RESTRICTING_METADATA = (
    "model_rpm_limit", "model_tpm_limit", "model_itpm_limit", "model_otpm_limit", "mcp_rpm_limit",
    "tag_rpm_limit", "end_user_budget_id", "enforced_params", "require_trace_id", "guardrails", "policies",
)  # fmt: skip


class KeyFields(Struct, kw_only=True, forbid_unknown_fields=True):
    """The fields that set up or change a key. One that is left out stays as it is, and null clears it.

    An unknown field may be a restriction that its sender counts on, so it is refused unless it is empty.
    """

    models: Names | UnsetType | None = UNSET
    tools: Names | UnsetType | None = UNSET
    hosted_tools: Names | UnsetType | None = UNSET
    origins: Names | UnsetType | None = UNSET
    policy: Name | UnsetType | None = UNSET
    max_output_tokens: Annotated[int, Meta(ge=1, le=2**31)] | UnsetType | None = UNSET
    can_mint: bool | UnsetType | None = UNSET
    can_approve: bool | UnsetType | None = UNSET
    hide_reasoning: bool | UnsetType | None = UNSET
    public: bool | UnsetType | None = UNSET
    blocked: bool | UnsetType | None = UNSET
    duration: str | float | UnsetType | None = UNSET
    expires: datetime | UnsetType | None = UNSET
    user_id: Name | UnsetType | None = UNSET
    key_alias: Name | UnsetType | None = UNSET
    metadata: dict[str, Any] | UnsetType | None = UNSET
    max_budget: float | UnsetType | None = UNSET
    budget_duration: str | UnsetType | None = UNSET
    rpm_limit: int | UnsetType | None = UNSET
    tpm_limit: int | UnsetType | None = UNSET
    max_parallel_requests: int | UnsetType | None = UNSET
    per_user: UsageLimits | UnsetType | None = UNSET
    spend: Dollars | None = None

    @property
    def spend_nanos(self) -> int | None:
        return None if self.spend is None else round(self.spend * NANO)

    def apply_to(self, key: Key, policies: Collection[str]) -> Key:
        """Return the key with these fields, or raise a 400."""
        given = {name: value for name, value in asdict(self).items() if value is not UNSET}
        require_unit(self.duration, "duration")
        # A key may have been stored with a bare number, and sending that back changes nothing.
        if self.budget_duration != key.limits.budget_duration:
            require_unit(self.budget_duration, "budget_duration")
        per_user = given.get("per_user")
        if per_user and per_user.budget_duration != key.per_user.budget_duration:
            require_unit(per_user.budget_duration, "per_user.budget_duration")

        def parse_given(**parsers: Any) -> dict[str, Any]:
            return {name: parse(given[name]) for name, parse in parsers.items() if name in given}

        checked = parse_given(
            models=_parse_models,
            origins=lambda names: parse_origins(names or []),
            policy=lambda name: _require_policy(name or "default", policies),
        )
        key_fields = parse_given(
            public=bool,
            blocked=bool,
            user_id=lambda user_id: user_id,
            metadata=lambda metadata: _check_metadata(metadata or {}),
            per_user=lambda per_user: per_user or UsageLimits(),
        )
        key_fields |= {"alias": given["key_alias"]} if "key_alias" in given else {}
        expiries = list(parse_given(duration=_expiry_after, expires=_parse_expiry).values())
        key_fields |= {"expires_at": min(filter(None, expiries), default=None)} if expiries else {}
        try:
            limits = UsageLimits(**{name: given.get(name, old) for name, old in asdict(key.limits).items()})
        except ValueError as error:
            raise bad_request(f"The limits are not valid: {error}.") from None
        grant = key.grant.with_fields(given | checked)
        return _require_consistent(replace(key, grant=grant, limits=limits, **key_fields))


def key_to_json(key: Key, spent: int) -> dict[str, Any]:
    grant = key.grant
    reset_at = key.account.period_end(time.time())
    return {
        "token_id": key.id,
        "token": key.hash,
        "key_name": key.name,
        "key_alias": key.alias,
        "user_id": key.user_id,
        "models": [] if grant.models == ("*",) else grant.models,
        "tools": grant.tools,
        "hosted_tools": grant.hosted_tools,
        "origins": grant.origins,
        "policy": grant.policy,
        "max_output_tokens": grant.max_output_tokens,
        "can_mint": grant.can_mint,
        "can_approve": grant.can_approve,
        "hide_reasoning": grant.hide_reasoning,
        "public": key.public,
        "blocked": key.blocked,
        **asdict(key.limits),
        "spend": spent / NANO,
        "budget_reset_at": reset_at and iso_time(reset_at),
        "per_user": key.per_user,
        "per_user_in_effect": key.per_user_in_effect,
        "metadata": key.metadata,
        "created_at": iso_time(key.created_at),
        "expires": key.expires_at and iso_time(key.expires_at),
    }


def require_unit(duration: object, field: str) -> None:
    """Refuse text such as "30". A JSON number, which only a program sends, is seconds."""
    if lacks_unit(duration):
        raise bad_request(f"`{field}` {ask_for_unit(str(duration))}.", field)


def parse_seconds(
    duration: str | float, field: str, *, limit: float = 36500 * DAY, allow_zero: bool = False
) -> float:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise bad_request(f"`{field}`: {error}.", field) from None
    if seconds > limit or not (seconds or allow_zero):
        raise bad_request(f"`{field}` must be more than 0 and at most {limit:.0f} seconds.", field)
    return seconds


def parse_origins(texts: list[str]) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(map(parse_origin, texts)))
    except ValueError as error:
        raise bad_request(f"`origins`: {error}.", "origins") from None


def _require_consistent(key: Key) -> Key:
    if key.public and not (key.grant.origins and key.limits.max_budget is not None):
        raise bad_request("Anyone can read a public key, so it needs `origins` and `max_budget`.", "public")
    if key.public and (key.user_id or key.grant.can_approve):
        raise bad_request(
            "A public key's users are anonymous: it takes no `user_id` or `can_approve`.", "public"
        )
    if key.per_user != UsageLimits() and not (key.public or key.grant.can_mint):
        raise bad_request(
            "`per_user` limits the users of tokens, so it needs `can_mint` or `public`.", "per_user"
        )
    return key


def _parse_models(names: list[str] | None) -> tuple[str, ...]:
    # LiteLLM's two ways to say "all".
    return ("*",) if not names or "all-proxy-models" in names else tuple(names)


def _require_policy(name: str, policies: Collection[str]) -> str:
    if name not in policies:
        raise bad_request(f"There is no policy {name!r}. There are: {', '.join(policies)}.", "policy")
    return name


def _check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    for name in filter(metadata.get, _RESTRICTING_METADATA):
        raise bad_request(
            f"`metadata.{name}` is a LiteLLM restriction that would not be enforced.", "metadata"
        )
    return metadata


def _expiry_after(duration: str | float | None) -> float | None:
    # LiteLLM's way to say "never".
    return None if duration is None or duration == "-1" else time.time() + parse_seconds(duration, "duration")


def _parse_expiry(moment: datetime | None) -> float | None:
    if moment and not 2000 <= moment.year <= 9000:
        raise bad_request(
            "`expires` must be in a year from 2000 to 9000. For no expiry, leave it out.", "expires"
        )
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
