"""Lists and finds keys a page at a time, by index."""

import asyncio
import re
from collections.abc import AsyncIterator

from wispgate.access.keys import ALL, COUNT, SEARCHED, Key, Keys, hash_of, key_in, searchable
from wispgate.core.errors import bad_request
from wispgate.store import Store

Page = tuple[list[Key], str | None]
"""Keys, and the `after` of the next page if there is one."""

_PAGE = 500
# A key, a token or a JWT, whether or not this gateway knows it.
_CREDENTIAL = re.compile(r"(?<![A-Za-z0-9-])(sk-|wgt-|eyJ)[!-~]{13,}")
_QUOTES = "\"'`,;"


async def count(store: Store) -> int:
    [reading] = await store.readings([COUNT])
    return reading.reserved


async def newest_first(store: Store, *, after: str | None, skip: int, limit: int) -> Page:
    while skip and (passed := await store.scan(ALL, before=after, limit=min(skip, _PAGE), reverse=True)):
        after, skip = key_in(passed[-1]).rank, skip - len(passed)
        await asyncio.sleep(0)  # SQLite's reads never give the loop away
    keys = list(map(key_in, await store.scan(ALL, before=after, limit=limit + 1, reverse=True)))
    return keys[:limit], keys[limit - 1].rank if len(keys) > limit else None


async def of_user(store: Store, user_id: str) -> list[Key]:
    """Newest first."""
    found = _within(store, "user_id", f"{searchable(user_id)} ", None, _PAGE)
    return [key async for key in found if key.user_id == user_id][::-1]


async def search(store: Store, text: str, *, after: str | None, limit: int) -> Page:
    """The key of this id or secret or else, whatever the case, those whose alias, user or name begins so."""
    if key := await Keys(store).by_id(text) or await Keys(store).by_hash(hash_of(text)):
        return [key], None
    start, _, rank = (after or SEARCHED[0]).partition(" ")
    if start not in SEARCHED:
        raise bad_request("`after` must be the `next` of an earlier page of this search.", "after")
    prefix, keys, cursor = searchable(text), list[Key](), None
    for field in SEARCHED[SEARCHED.index(start) :]:
        async for key in _within(store, field, prefix, rank if field == start else None, limit + 1):
            if field == next(each for each, at in key.ranks.items() if at.startswith(prefix)):
                if len(keys) == limit:
                    return keys, cursor
                keys.append(key)
                cursor = f"{field} {key.ranks[field]}"
    return keys, None


async def masked(store: Store, text: str) -> str:
    """The text without credentials: the id of the key whose secret it holds, or else with them cut short."""
    text = text.strip()
    match = _CREDENTIAL.search(text)
    # It may have been copied with `Bearer`, a variable's name or quotes around it.
    pasted = [match[0], match[0].rstrip(_QUOTES)] if match else []
    for secret in (text, *pasted):
        if key := await Keys(store).by_hash(hash_of(secret)):
            return key.id
    # An alias or a user may happen to look like a secret.
    if match and (await search(store, text, after=None, limit=1))[0]:
        return text
    return _CREDENTIAL.sub(lambda found: f"{found[1]}...{found[0].rstrip(_QUOTES)[-4:]}", text)


async def _within(store: Store, field: str, prefix: str, after: str | None, size: int) -> AsyncIterator[Key]:
    after = max(after or "", prefix)
    while page := await store.scan(f"{ALL}/{field}", after=after, before=f"{prefix}~", limit=size):
        for key in map(key_in, page):
            after = key.ranks[field]
            yield key
