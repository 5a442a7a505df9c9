"""Stores virtual keys. The store holds only the hashes of their secrets."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.billing import meters
from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.units import iso_time
from wispgate.core.usage_limits import NO_LIMITS, Account, UsageLimits
from wispgate.store import Change, ConflictError, Delete, Put, Record, Reserve, Settle, Store

KEY_INDEX = "keys"
SEARCH_FIELDS = ("alias", "user_id", "name")
_VISITORS_SHARE = 1 / 20
COUNT_METER = "key-count"
"""A meter on which each key holds a reservation, since only that can be given back."""


class Key(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    hash: str
    name: str
    """Its last characters, for telling keys apart."""
    grant: Grant
    created_at: float
    budget_since: float
    alias: str | None = None
    user_id: str | None = None
    expires_at: float | None = None
    metadata: dict[str, Any] = {}
    limits: UsageLimits = msgspec.field(default=NO_LIMITS, name="allowance")
    per_user: UsageLimits = NO_LIMITS
    public: bool = False
    blocked: bool = False
    imported: bool = msgspec.field(default=False, name="brought")
    """Whether one of its secrets was chosen elsewhere, and may therefore be guessable."""
    retired: tuple[str, float] | None = None
    """The hash of the secret before this one, and when it stops working."""

    @property
    def account(self) -> Account:
        return self.limits.to_account(self.id, "key", self.budget_since)

    @property
    def per_user_in_effect(self) -> UsageLimits:
        """Its users' limits. Unless they are set, one visitor gets a small part of a public key's budget."""
        if not self.public or self.limits.max_budget is None or self.per_user.max_budget is not None:
            return self.per_user
        budget = self.limits.max_budget * _VISITORS_SHARE
        period = self.per_user.budget_duration or self.limits.budget_duration
        return replace(self.per_user, max_budget=budget, budget_duration=period)

    @property
    def caller(self) -> Caller:
        kind: Any = "public" if self.public else "key"
        return self.with_accounts(Caller(kind, self.id, self.grant, self.user_id))

    def with_accounts(self, caller: Caller) -> Caller:
        """Put a caller, who holds this key or one of its tokens, under its limits."""
        return meters.with_accounts(caller, self.account, self.per_user_in_effect, self.created_at)

    @property
    def rank(self) -> str:
        return f"{iso_time(self.created_at)} {self.id}"

    @property
    def ranks(self) -> dict[str, str]:
        """Its rank in the index of each field that it can be searched by."""
        values = {field: getattr(self, field) for field in SEARCH_FIELDS}
        return {field: f"{search_form(value)} {self.rank}" for field, value in values.items() if value}

    def save_change(self, version: int) -> Put:
        indexes = {KEY_INDEX: self.rank} | {f"origin/{origin}": self.rank for origin in self.grant.origins}
        indexes |= {f"{KEY_INDEX}/{field}": rank for field, rank in self.ranks.items()}
        return Put(f"key/{self.id}", msgspec.json.encode(self), version, indexes=indexes)


def search_form(text: str) -> str:
    """Encode text for an index: prefixes stay prefixes, and no character can end a rank or a range."""
    return text.casefold().encode().hex()


def new_secret() -> str:
    return f"sk-{secrets.token_urlsafe(32)}"


def hash_secret(secret: str) -> str:
    """Hash a secret as LiteLLM does. Keys are long and random, so a fast hash will do."""
    return hashlib.sha256(secret.encode()).hexdigest()


def key_name_for(secret: str) -> str:
    return f"sk-...{secret[-4:]}"


class Keys:
    """Creates, finds, changes and deletes keys, each change with its audit record."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def create(self, key: Key, *, by: Caller, spent: int = 0) -> None:
        await self._save(key, None, 0, _audit_change("key_created", by, key), spent)

    async def was_retired(self, hashed: str) -> bool:
        """True if an imported secret was deleted or rotated. Importing its file again must not revive it."""
        return bool(await self._store.get(f"key-retired/{hashed}"))

    async def update(
        self,
        key_id: str,
        kind: audit.RecordType,
        edit: Callable[[Key], Key],
        *,
        by: Caller,
        spent: int | None = None,
    ) -> Key:
        """Edit a key. Setting its spend or its period begins a new period, since a meter never goes down."""
        while record := await self._store.get(f"key/{key_id}"):
            old = decode_key(record)
            key = edit(old)
            opening_spend = spent
            if opening_spend is None and key.account.period != old.account.period:
                [opening_spend] = await self.read_spend([old])
            key = key if opening_spend is None else replace(key, budget_since=time.time())
            with suppress(ConflictError):
                await self._save(key, old, record.version, _audit_change(kind, by, key), opening_spend or 0)
                return key
        raise not_found("key", key_id)

    async def delete(self, keys: list[Key], *, by: Caller) -> None:
        while keys:
            records = await self._store.get_many([f"key/{key_id}" for key_id in {key.id for key in keys}])
            found = {record: decode_key(record) for record in records if record}
            changes: list[Change] = [Settle(COUNT_METER, len(found), 0)]
            for record, key in found.items():
                changes += [Delete(record.key, record.version), *map(Delete, _pointers(key))]
                changes += [*_retire_changes(key), _audit_change("key_deleted", by, key)]
            with suppress(ConflictError):
                await self._store.commit(*changes, durable=True)
                return

    async def by_id(self, key_id: str) -> Key | None:
        record = await self._store.get(f"key/{key_id}")
        return decode_key(record) if record else None

    async def by_hash(self, hashed: str) -> Key | None:
        return await self._follow(f"key-hash/{hashed}")

    async def with_alias(self, alias: str) -> Key | None:
        return await self._follow(f"key-alias/{alias}")

    async def by_alias(self, alias: str) -> Key:
        if key := await self.with_alias(alias):
            return key
        raise not_found("key", alias)

    async def find(self, name: str) -> Key:
        """Find a key by its secret, its id or its hash."""
        if key := await self.by_hash(hash_secret(name)) or await self.by_id(name) or await self.by_hash(name):
            return key
        raise not_found("key", f"...{name[-4:]}")

    async def any_has_origin(self, origin: str) -> bool:
        return bool(await self._store.scan(f"origin/{origin}", limit=1))

    async def read_spend(self, keys: Sequence[Key]) -> list[int]:
        """Return what each key has spent in its current period."""
        now = time.time()
        readings = await self._store.readings([meters.spend(key.account, now).meter for key in keys])
        return [reading.used for reading in readings]

    async def _save(self, key: Key, old: Key | None, version: int, record: Change, spent: int) -> None:
        old_pointers = _pointers(old) if old else {}
        pointers = _pointers(key)
        changes: list[Change] = [key.save_change(version), Reserve(COUNT_METER, 0 if old else 1)]
        for name, expires_at in pointers.items():
            changes.append(Put(name, key.id.encode(), None if name in old_pointers else 0, expires_at))
        changes += [Delete(name) for name in old_pointers if name not in pointers]
        changes += _retire_changes(old) if old and old.hash != key.hash else []
        changes += [meters.spend(key.account, time.time()).settle_change(spent)] if spent else []
        try:
            await self._store.commit(*changes, record, durable=True)
        except ConflictError as conflict:
            if conflict.key.startswith("key-alias/"):
                message = f"Another key has the alias {key.alias!r}. Delete it, or choose another."
                raise GatewayError(400, "alias_taken", message, param="key_alias") from None
            if conflict.key.startswith("key-hash/"):
                raise GatewayError(400, "key_exists", "This key exists already.", param="key") from None
            raise

    async def _follow(self, pointer: str) -> Key | None:
        record = await self._store.get(pointer)
        return await self.by_id(record.value.decode()) if record else None


def decode_key(record: Record) -> Key:
    return msgspec.json.decode(record.value, type=Key)


def _pointers(key: Key) -> dict[str, float | None]:
    """Return the records that lead to a key, each with its expiry."""
    pointers: dict[str, float | None] = {f"key-hash/{key.hash}": None}
    if key.alias:
        pointers[f"key-alias/{key.alias}"] = None
    if key.retired and key.retired[1] > time.time():
        pointers[f"key-hash/{key.retired[0]}"] = key.retired[1]
    return pointers


def _retire_changes(key: Key) -> list[Put]:
    return [Put(f"key-retired/{key.hash}", b"")] if key.imported else []


def _audit_change(kind: audit.RecordType, by: Caller, key: Key) -> Change:
    terms = {
        "grant": key.grant,
        "limits": msgspec.to_builtins(key.limits) or None,
        "per_user": msgspec.to_builtins(key.per_user) or None,
        "expires": key.expires_at and iso_time(key.expires_at),
        "public": key.public or None,
        "blocked": key.blocked or None,
    }
    facts = terms if kind in ("key_created", "key_updated", "key_rotated") else {}
    return audit.record(kind, by, key=key.id, alias=key.alias, for_user=key.user_id, **facts)
