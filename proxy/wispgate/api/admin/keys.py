"""Virtual keys, in LiteLLM's shapes."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from litestar import get
from litestar.params import FromQuery, QueryParameter
from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import key_listing
from wispgate.access.keys import Key, hash_of, name_of, new_secret
from wispgate.api.admin.key_schemas import Name, Terms, require_unit, seconds_in, shown
from wispgate.api.http.auth import OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import TheVisit, Visit
from wispgate.core.caller import Grant
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.ids import new_id


class NewKey(Terms):
    key: str | None = None
    """A secret that was issued elsewhere."""
    key_hash: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    """Or only its SHA-256."""
    key_name: Name | None = None


class Update(Terms):
    key: str
    expected: dict[str, Any] | None = None
    """Fields of the key's row as the sender last saw them. If one differs now, nothing is changed."""

    def check_expected(self, key: Key) -> None:
        row = msgspec.json.decode(msgspec.json.encode(shown(key, 0)))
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
async def generate_key(visit: TheVisit, wanted: Body[NewKey]) -> dict[str, Any]:
    if wanted.key is not None and (wanted.key_hash or not _could_be_a_key(wanted.key)):
        message = "`key` must be sk- and 13 or more visible ASCII characters, and come without `key_hash`."
        raise bad_request(message, "key")
    secret, now = None if wanted.key_hash else wanted.key or new_secret(), time.time()
    key = Key(
        id=new_id("key"),
        hash=wanted.key_hash or hash_of(secret or ""),
        name=name_of(secret) if secret else wanted.key_name or "sk-...",
        grant=Grant(models=("*",)),
        created_at=now,
        budget_since=now,
        brought=bool(wanted.key or wanted.key_hash),
    )
    if key.hash == hash_of(visit.gateway.config.settings.master_key):
        raise bad_request("This is the master key, which can't be given limits.", "key")
    if wanted.key_hash and await visit.gateway.keys.was_retired(key.hash):
        message = "This key was here, and was deleted or rotated. To bring it back, give its secret as `key`."
        raise GatewayError(400, "key_exists", message, param="key_hash")
    key = wanted.applied_to(key, visit.gateway.config)
    await visit.gateway.keys.create(key, by=visit.caller, spent=wanted.spent or 0)
    return {"key": secret, "duration": wanted.duration or None, **shown(key, wanted.spent or 0)}


@get("/key/info", opt=OPERATOR)
async def show_key(visit: TheVisit, key: FromQuery[str]) -> dict[str, Any]:
    [info] = await _rows(visit, [await visit.gateway.keys.find(key)])
    return {"key": key, "info": info}


@get("/key/list", opt=OPERATOR)
async def list_keys(
    visit: TheVisit,
    page: Annotated[int, QueryParameter(ge=1)] = 1,
    size: Annotated[int, QueryParameter(ge=1, le=1000)] = 10,
    return_full_object: FromQuery[bool] = False,
    user_id: FromQuery[str | None] = None,
    key_alias: FromQuery[str | None] = None,
    search: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
) -> dict[str, Any]:
    """Newest first. `next`, given as `after`, leads on faster than `page`. A `search` isn't counted."""
    store, skip, total, cursor = visit.gateway.store, (page - 1) * size, None, None
    is_exact = user_id is not None or key_alias is not None
    if (search or after) and (skip or is_exact):
        raise bad_request("`search` and `after` can't be given with `page`, `user_id` or `key_alias`.")
    if search:
        keys, cursor = await key_listing.search(store, search, after=after, limit=size)
    elif is_exact:
        keys = await _exactly(visit, user_id, key_alias)
        keys, total = keys[skip : skip + size], len(keys)
    else:
        total = await key_listing.count(store)
        keys, cursor = await key_listing.newest_first(store, after=after, skip=skip, limit=size)
    return {
        "keys": await _rows(visit, keys) if return_full_object else [key.hash for key in keys],
        "total_count": total,
        "current_page": page,
        "total_pages": total and -(-total // size),
        "next": cursor,
    }


@post_json("/key/update", Update, OPERATOR)
async def update_key(visit: TheVisit, wanted: Body[Update]) -> dict[str, Any]:
    def updated(key: Key) -> Key:
        wanted.check_expected(key)
        return wanted.applied_to(key, visit.gateway.config)

    return {"key": wanted.key, **await _change(visit, wanted.key, "key_updated", updated, wanted.spent)}


@post_json("/key/regenerate", Rotation, OPERATOR)
async def rotate_key(visit: TheVisit, wanted: Body[Rotation]) -> dict[str, Any]:
    """A new secret for the same key: its id, spend and users stay."""
    require_unit(wanted.grace_period, "grace_period")
    secret, overlap = new_secret(), seconds_in(wanted.grace_period or 0, "grace_period", zero=True)

    def rotated(key: Key) -> Key:
        wanted.check_expected(key)
        retired = (key.hash, time.time() + overlap)
        key = replace(key, hash=hash_of(secret), name=name_of(secret), retired=retired)
        return wanted.applied_to(key, visit.gateway.config)

    return {"key": secret, **await _change(visit, wanted.key, "key_rotated", rotated, wanted.spent)}


@post_json("/key/block", Named, OPERATOR)
async def block_key(visit: TheVisit, wanted: Body[Named]) -> dict[str, Any]:
    return await _change(visit, wanted.key, "key_blocked", lambda key: replace(key, blocked=True))


@post_json("/key/unblock", Named, OPERATOR)
async def unblock_key(visit: TheVisit, wanted: Body[Named]) -> dict[str, Any]:
    return await _change(visit, wanted.key, "key_unblocked", lambda key: replace(key, blocked=False))


@post_json("/key/delete", Deletion, OPERATOR)
async def delete_keys(visit: TheVisit, wanted: Body[Deletion]) -> dict[str, Any]:
    keys, names, aliases = visit.gateway.keys, wanted.keys or [], wanted.key_aliases or []
    if not names and not aliases:
        raise bad_request("Name the keys to delete in `keys` or `key_aliases`.")
    found = [await keys.find(name) for name in names] + [await keys.by_alias(each) for each in aliases]
    await keys.delete(found, by=visit.caller)
    visit.gateway.callers.forget()
    return {"deleted_keys": names + aliases}


@post_json("/admin/mask", Typed, OPERATOR)
async def mask_values(visit: TheVisit, wanted: Body[Typed]) -> dict[str, dict[str, str]]:
    """Makes what was typed into a search box fit for an address: a key's secret becomes the key's id, and
    any other secret is masked."""
    store, scrub = visit.gateway.store, visit.gateway.secrets.scrub
    return {
        "values": {name: await key_listing.masked(store, scrub(text)) for name, text in wanted.values.items()}
    }


async def _exactly(visit: Visit, user_id: str | None, alias: str | None) -> list[Key]:
    if alias is None:
        return await key_listing.of_user(visit.gateway.store, user_id or "")
    key = await visit.gateway.keys.with_alias(alias)
    return [key] if key and user_id in (None, key.user_id) else []


async def _change(
    visit: Visit, name: str, kind: audit.RecordType, changed: Callable[[Key], Key], spent: int | None = None
) -> dict[str, Any]:
    keys = visit.gateway.keys
    key = await keys.change((await keys.find(name)).id, kind, changed, by=visit.caller, spent=spent)
    visit.gateway.callers.forget()
    [row] = await _rows(visit, [key])
    return row


async def _rows(visit: Visit, keys: list[Key]) -> list[dict[str, Any]]:
    return list(map(shown, keys, await visit.gateway.keys.spend(keys)))


def _could_be_a_key(text: str) -> bool:
    return text.startswith("sk-") and 16 <= len(text) <= 256 and all("!" <= each <= "~" for each in text)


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
