"""Routes that create, list, change and delete virtual keys, compatible with LiteLLM's."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from litestar import get
from litestar.params import FromQuery, QueryParameter
from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.auth import key_listing
from wispgate.access.auth.keys import Key, Keys, hash_secret, key_name_for, new_secret
from wispgate.api.admin.key_schemas import KeyFields, Name, key_to_json, parse_seconds, require_unit
from wispgate.api.http.auth import OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, RequestContext
from wispgate.core.caller import Grant
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.ids import new_id
from wispgate.store import Store


class NewKey(KeyFields):
    key: str | None = None
    """A secret that was issued elsewhere."""
    key_hash: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    """The SHA-256 of such a secret, in its place."""
    key_name: Name | None = None


class Update(KeyFields):
    key: str
    expected: dict[str, Any] | None = None
    """Fields of the key's row as the sender last saw them. If one differs now, nothing is changed."""

    def check_expected(self, key: Key) -> None:
        row = msgspec.json.decode(msgspec.json.encode(key_to_json(key, 0)))
        for name, value in (self.expected or {}).items():
            if name not in row or name == "spend":
                raise bad_request(f"`expected` can't compare {name[:80]!r}.", "expected")
            if row[name] != value:
                message = f"The key's `{name}` has changed since you read it, so nothing was saved."
                raise GatewayError(409, "key_changed", message, param=name)


class Rotation(Update):
    grace_period: str | float | None = None
    """How long the old secret still works."""


class Named(Struct, forbid_unknown_fields=True):
    key: str


class Typed(Struct, forbid_unknown_fields=True):
    values: Annotated[dict[Name, Annotated[str, Meta(max_length=16_384)]], Meta(max_length=16)]


class Deletion(Struct, forbid_unknown_fields=True):
    keys: list[str] | None = None
    key_aliases: list[str] | None = None


@post_json("/key/generate", NewKey, OPERATOR)
async def generate_key(context: Context, payload: Body[NewKey]) -> dict[str, Any]:
    if payload.key is not None and (payload.key_hash or not _is_valid_secret(payload.key)):
        message = "`key` must be sk- and 13 or more visible ASCII characters, and come without `key_hash`."
        raise bad_request(message, "key")
    services = context.services
    secret = None if payload.key_hash else payload.key or new_secret()
    now = time.time()
    key = Key(
        id=new_id("key"),
        hash=payload.key_hash or hash_secret(secret or ""),
        name=key_name_for(secret) if secret else payload.key_name or "sk-...",
        grant=Grant(models=("*",)),
        created_at=now,
        budget_since=now,
        imported=bool(payload.key or payload.key_hash),
    )
    if key.hash == hash_secret(services.settings.master_key):
        raise bad_request("This is the master key, which can't be given limits.", "key")
    if payload.key_hash and await services.keys.was_retired(key.hash):
        message = "This key was here, and was deleted or rotated. To bring it back, give its secret as `key`."
        raise GatewayError(400, "key_exists", message, param="key_hash")
    key = payload.apply_to(key, services.policies)
    await services.keys.create(key, by=context.caller, spent=payload.spend_nanos or 0)
    return {"key": secret, "duration": payload.duration or None, **key_to_json(key, payload.spend_nanos or 0)}


@get("/key/info", opt=OPERATOR)
async def show_key(context: Context, key: FromQuery[str]) -> dict[str, Any]:
    keys = context.services.keys
    [info] = await _keys_to_json(keys, [await keys.find(key)])
    return {"key": key, "info": info}


@get("/key/list", opt=OPERATOR)
async def list_keys(
    context: Context,
    page: Annotated[int, QueryParameter(ge=1)] = 1,
    size: Annotated[int, QueryParameter(ge=1, le=1000)] = 10,
    return_full_object: FromQuery[bool] = False,
    user_id: FromQuery[str | None] = None,
    key_alias: FromQuery[str | None] = None,
    search: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
) -> dict[str, Any]:
    """List keys, newest first. Passing `next` as `after` is faster than `page`. A `search` has no total."""
    store = context.services.store
    skip = (page - 1) * size
    total = cursor = None
    is_exact = user_id is not None or key_alias is not None
    if (search or after) and (skip or is_exact):
        raise bad_request("`search` and `after` can't be given with `page`, `user_id` or `key_alias`.")
    if search:
        keys, cursor = await key_listing.search(store, search, after=after, limit=size)
    elif is_exact:
        keys = await _find_exact(store, context.services.keys, user_id, key_alias)
        total = len(keys)
        keys = keys[skip : skip + size]
    else:
        total = await key_listing.count(store)
        keys, cursor = await key_listing.list_page(store, after=after, skip=skip, limit=size)
    hashes = [key.hash for key in keys]
    return {
        "keys": await _keys_to_json(context.services.keys, keys) if return_full_object else hashes,
        "total_count": total,
        "current_page": page,
        "total_pages": total and -(-total // size),
        "next": cursor,
    }


@post_json("/key/update", Update, OPERATOR)
async def update_key(context: Context, payload: Body[Update]) -> dict[str, Any]:
    def updated(key: Key) -> Key:
        payload.check_expected(key)
        return payload.apply_to(key, context.services.policies)

    row = await _change_key(context, payload.key, "key_updated", updated, payload.spend_nanos)
    return {"key": payload.key, **row}


@post_json("/key/regenerate", Rotation, OPERATOR)
async def rotate_key(context: Context, payload: Body[Rotation]) -> dict[str, Any]:
    """Give the key a new secret. Its id, spend and users stay."""
    require_unit(payload.grace_period, "grace_period")
    overlap = parse_seconds(payload.grace_period or 0, "grace_period", allow_zero=True)
    secret = new_secret()

    def rotated(key: Key) -> Key:
        payload.check_expected(key)
        retired = (key.hash, time.time() + overlap)
        key = replace(key, hash=hash_secret(secret), name=key_name_for(secret), retired=retired)
        return payload.apply_to(key, context.services.policies)

    row = await _change_key(context, payload.key, "key_rotated", rotated, payload.spend_nanos)
    return {"key": secret, **row}


@post_json("/key/block", Named, OPERATOR)
async def block_key(context: Context, payload: Body[Named]) -> dict[str, Any]:
    return await _change_key(context, payload.key, "key_blocked", lambda key: replace(key, blocked=True))


@post_json("/key/unblock", Named, OPERATOR)
async def unblock_key(context: Context, payload: Body[Named]) -> dict[str, Any]:
    return await _change_key(context, payload.key, "key_unblocked", lambda key: replace(key, blocked=False))


@post_json("/key/delete", Deletion, OPERATOR)
async def delete_keys(context: Context, payload: Body[Deletion]) -> dict[str, Any]:
    keys = context.services.keys
    names = payload.keys or []
    aliases = payload.key_aliases or []
    if not names and not aliases:
        raise bad_request("Name the keys to delete in `keys` or `key_aliases`.")
    found = [await keys.find(name) for name in names] + [await keys.by_alias(alias) for alias in aliases]
    await keys.delete(found, by=context.caller)
    context.services.authenticator.clear_cache()
    return {"deleted_keys": names + aliases}


@post_json("/admin/mask", Typed, OPERATOR)
async def mask_values(context: Context, payload: Body[Typed]) -> dict[str, dict[str, str]]:
    """Make search terms safe for a URL: a key's secret becomes its id, and any other secret is masked."""
    store = context.services.store
    scrub = context.services.secrets.scrub
    values = {
        name: await key_listing.mask_credentials(store, scrub(text)) for name, text in payload.values.items()
    }
    return {"values": values}


async def _find_exact(store: Store, keys: Keys, user_id: str | None, alias: str | None) -> list[Key]:
    if alias is None:
        return await key_listing.for_user(store, user_id or "")
    key = await keys.with_alias(alias)
    return [key] if key and user_id in (None, key.user_id) else []


async def _change_key(
    context: RequestContext,
    name: str,
    kind: audit.RecordType,
    change: Callable[[Key], Key],
    spent: int | None = None,
) -> dict[str, Any]:
    """Apply `change` to the named key, audit that as `kind`, and return the key's new row."""
    keys = context.services.keys
    key = await keys.update((await keys.find(name)).id, kind, change, by=context.caller, spent=spent)
    context.services.authenticator.clear_cache()
    [row] = await _keys_to_json(keys, [key])
    return row


async def _keys_to_json(keys: Keys, found: list[Key]) -> list[dict[str, Any]]:
    return list(map(key_to_json, found, await keys.read_spend(found)))


def _is_valid_secret(text: str) -> bool:
    return text.startswith("sk-") and 16 <= len(text) <= 256 and all("!" <= char <= "~" for char in text)


ROUTES = [
    generate_key,
    show_key,
    list_keys,
    update_key,
    rotate_key,
    block_key,
    unblock_key,
    delete_keys,
    mask_values,
]
