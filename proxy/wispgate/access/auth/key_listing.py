"""Lists and finds keys a page at a time, by index."""

import asyncio
import re
from collections.abc import AsyncIterator

from wispgate.access.auth.keys import (
    COUNT_METER,
    KEY_INDEX,
    SEARCH_FIELDS,
    Key,
    Keys,
    decode_key,
    hash_secret,
    search_form,
)
from wispgate.core.errors import bad_request
from wispgate.store import Store

Page = tuple[list[Key], str | None]
"""Keys, and the `after` of the next page if there is one."""

_PAGE = 500
# A key, a token or a JWT, whether or not this gateway knows it.
_CREDENTIAL = re.compile(r"(?<![A-Za-z0-9-])(sk-|wgt-|eyJ)[!-~]{13,}")
_QUOTES = "\"'`,;"


async def count(store: Store) -> int:
    [reading] = await store.readings([COUNT_METER])
    return reading.reserved


async def list_page(store: Store, *, after: str | None, skip: int, limit: int) -> Page:
    """List keys, the newest first."""
    while skip and (
        passed := await store.scan(KEY_INDEX, before=after, limit=min(skip, _PAGE), reverse=True)
    ):
        after = decode_key(passed[-1]).rank
        skip -= len(passed)
        await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.
    keys = list(map(decode_key, await store.scan(KEY_INDEX, before=after, limit=limit + 1, reverse=True)))
    return keys[:limit], keys[limit - 1].rank if len(keys) > limit else None


async def for_user(store: Store, user_id: str) -> list[Key]:
    """List a user's keys, the newest first."""
    found = _scan_prefix(store, "user_id", f"{search_form(user_id)} ", None, _PAGE)
    return [key async for key in found if key.user_id == user_id][::-1]


async def search(store: Store, text: str, *, after: str | None, limit: int) -> Page:
    """Find the key with this id or secret, or else those whose alias, user or name begins so, in any case."""
    if key := await Keys(store).by_id(text) or await Keys(store).by_hash(hash_secret(text)):
        return [key], None
    start, _, rank = (after or SEARCH_FIELDS[0]).partition(" ")
    if start not in SEARCH_FIELDS:
        raise bad_request("`after` must be the `next` of an earlier page of this search.", "after")
    prefix = search_form(text)
    keys: list[Key] = []
    cursor = None
    for field in SEARCH_FIELDS[SEARCH_FIELDS.index(start) :]:
        async for key in _scan_prefix(store, field, prefix, rank if field == start else None, limit + 1):
            # A key that matches in several fields is listed under the first.
            if field == next(name for name, place in key.ranks.items() if place.startswith(prefix)):
                if len(keys) == limit:
                    return keys, cursor
                keys.append(key)
                cursor = f"{field} {key.ranks[field]}"
    return keys, None


async def mask_credentials(store: Store, text: str) -> str:
    """Return the id of the key whose secret the text holds, or else the text with credentials masked."""
    text = text.strip()
    match = _CREDENTIAL.search(text)
    # It may have been copied with `Bearer`, a variable's name or quotes around it.
    pasted = [match[0], match[0].rstrip(_QUOTES)] if match else []
    for secret in (text, *pasted):
        if key := await Keys(store).by_hash(hash_secret(secret)):
            return key.id
    # An alias or a user may happen to look like a secret.
    if match and (await search(store, text, after=None, limit=1))[0]:
        return text
    return _CREDENTIAL.sub(lambda found: f"{found[1]}...{found[0].rstrip(_QUOTES)[-4:]}", text)


async def _scan_prefix(
    store: Store, field: str, prefix: str, after: str | None, size: int
) -> AsyncIterator[Key]:
    after = max(after or "", prefix)
    while page := await store.scan(f"{KEY_INDEX}/{field}", after=after, before=f"{prefix}~", limit=size):
        for key in map(decode_key, page):
            after = key.ranks[field]
            yield key
