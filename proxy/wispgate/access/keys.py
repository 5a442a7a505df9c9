"""Virtual keys. The store holds only their hashes."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import meters
from wispgate.core.allowance import Account, Allowance
from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.units import iso_time
from wispgate.store import Change, ConflictError, Delete, Put, Record, Reserve, Settle, Store

ALL = "keys"
SEARCHED = ("alias", "user_id", "name")
COUNT = "key-count"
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
    allowance: Allowance = Allowance()
    per_user: Allowance = Allowance()
    public: bool = False
    blocked: bool = False
    brought: bool = False
    """Whether someone else chose a secret of its, which may therefore be guessable."""
    retired: tuple[str, float] | None = None
    """The hash of the secret before this one, and when it stops working."""

    @property
    def account(self) -> Account:
        return self.allowance.account(self.id, "key", self.budget_since)

    @property
    def caller(self) -> Caller:
        kind: Any = "public" if self.public else "key"
        return Caller(kind, self.id, self.grant, self.user_id, accounts=(self.account,))

    @property
    def rank(self) -> str:
        return f"{iso_time(self.created_at)} {self.id}"

    @property
    def ranks(self) -> dict[str, str]:
        """By each field that it can be searched for."""
        values = {field: getattr(self, field) for field in SEARCHED}
        return {field: f"{searchable(value)} {self.rank}" for field, value in values.items() if value}

    def saving(self, version: int) -> Put:
        places = dict.fromkeys((ALL, *(f"origin/{each}" for each in self.grant.origins)), self.rank)
        places |= {f"{ALL}/{field}": rank for field, rank in self.ranks.items()}
        return Put(f"key/{self.id}", msgspec.json.encode(self), version, indexes=places)


def searchable(text: str) -> str:
    """Keeps prefixes, and holds none of the characters that end a rank or a range."""
    return text.casefold().encode().hex()


def new_secret() -> str:
    return f"sk-{secrets.token_urlsafe(32)}"


def hash_of(secret: str) -> str:
    """Keys are long and random, so a fast hash will do. It is also the one that LiteLLM stores."""
    return hashlib.sha256(secret.encode()).hexdigest()


def name_of(secret: str) -> str:
    return f"sk-...{secret[-4:]}"


class Keys:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def create(self, key: Key, *, by: Caller, spent: int = 0) -> None:
        await self._save(key, None, 0, _record("key_created", by, key), spent)

    async def was_retired(self, hashed: str) -> bool:
        """Of a secret that was brought along. Importing its file again must not revive it."""
        return bool(await self._store.get(f"key-retired/{hashed}"))

    async def change(
        self,
        key_id: str,
        kind: audit.RecordType,
        changed: Callable[[Key], Key],
        *,
        by: Caller,
        spent: int | None = None,
    ) -> Key:
        """Setting the spend or the period's length begins a new period, since a meter never goes down."""
        while record := await self._store.get(f"key/{key_id}"):
            old = key_in(record)
            key, opening = changed(old), spent
            if opening is None and key.account.period != old.account.period:
                [opening] = await self.spend([old])
            key = key if opening is None else replace(key, budget_since=time.time())
            try:
                await self._save(key, old, record.version, _record(kind, by, key), opening or 0)
            except ConflictError:
                continue
            return key
        raise not_found("key", key_id)

    async def delete(self, keys: list[Key], *, by: Caller) -> None:
        while keys:
            records = await self._store.get_many([f"key/{each}" for each in {key.id for key in keys}])
            found = {record: key_in(record) for record in records if record}
            changes: list[Change] = [Settle(COUNT, len(found), 0)]
            for record, key in found.items():
                changes += [Delete(record.key, record.version), *map(Delete, _pointers(key)), *_retiring(key)]
                changes.append(_record("key_deleted", by, key))
            try:
                await self._store.commit(*changes, durable=True)
            except ConflictError:
                continue
            return

    async def by_id(self, key_id: str) -> Key | None:
        record = await self._store.get(f"key/{key_id}")
        return key_in(record) if record else None

    async def by_hash(self, hashed: str) -> Key | None:
        return await self._follow(f"key-hash/{hashed}")

    async def with_alias(self, alias: str) -> Key | None:
        return await self._follow(f"key-alias/{alias}")

    async def by_alias(self, alias: str) -> Key:
        if key := await self.with_alias(alias):
            return key
        raise not_found("key", alias)

    async def find(self, name: str) -> Key:
        """By its secret, its id or its hash."""
        if key := await self.by_hash(hash_of(name)) or await self.by_id(name) or await self.by_hash(name):
            return key
        raise not_found("key", f"...{name[-4:]}")

    async def any_has_origin(self, origin: str) -> bool:
        return bool(await self._store.scan(f"origin/{origin}", limit=1))

    async def spend(self, keys: Sequence[Key]) -> list[int]:
        """In each key's current period."""
        now = time.time()
        readings = await self._store.readings([meters.spend(key.account, now).meter for key in keys])
        return [reading.used for reading in readings]

    async def _save(self, key: Key, old: Key | None, version: int, record: Change, spent: int) -> None:
        had, has = _pointers(old) if old else {}, _pointers(key)
        changes: list[Change] = [key.saving(version), Reserve(COUNT, 0 if old else 1)]
        changes += [Put(name, key.id.encode(), None if name in had else 0, end) for name, end in has.items()]
        changes += [Delete(name) for name in had if name not in has]
        changes += _retiring(old) if old and old.hash != key.hash else []
        changes += [meters.spend(key.account, time.time()).settling(spent)] if spent else []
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


def key_in(record: Record) -> Key:
    return msgspec.json.decode(record.value, type=Key)


def _pointers(key: Key) -> dict[str, float | None]:
    """The records that lead to a key, each with its expiry."""
    pointers: dict[str, float | None] = {f"key-hash/{key.hash}": None}
    if key.alias:
        pointers[f"key-alias/{key.alias}"] = None
    if key.retired and key.retired[1] > time.time():
        pointers[f"key-hash/{key.retired[0]}"] = key.retired[1]
    return pointers


def _retiring(key: Key) -> list[Put]:
    return [Put(f"key-retired/{key.hash}", b"")] if key.brought else []


def _record(kind: audit.RecordType, by: Caller, key: Key) -> Change:
    terms = {
        "grant": key.grant,
        "limits": msgspec.to_builtins(key.allowance) or None,
        "per_user": msgspec.to_builtins(key.per_user) or None,
        "expires": key.expires_at and iso_time(key.expires_at),
        "public": key.public or None,
        "blocked": key.blocked or None,
    }
    changed = terms if kind in ("key_created", "key_updated", "key_rotated") else {}
    return audit.record(kind, by, key=key.id, alias=key.alias, for_user=key.user_id, **changed)
