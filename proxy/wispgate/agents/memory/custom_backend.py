"""The memory backend that calls the operator's own class."""

import asyncio
import inspect
from typing import Any

import msgspec

from wispgate.agents.memory.backend import Exchange, SearchResult, page_newest_first
from wispgate.agents.scope import scope_for
from wispgate.config import Config
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, SetupError
from wispgate.core.ids import digest
from wispgate.store import Delete, Put, Store
from wispgate.tools.python import call_function, import_reference

_METHODS = {
    "add": ("scope", "memory"),
    "search": ("scope", "query", "limit"),
    "list": ("scope",),
    "clear": ("scope",),
}
# What a class gives back without its labels may have come from anywhere.
_UNKNOWN_LABELS = {"labels": ["private", "untrusted"]}


def load_memory_class(config: Config, agent: str) -> object:
    """Create an instance of the agent's `memory_class`, and check its methods. Raises `SetupError`."""
    reference = config.settings.agents[agent].memory_class
    folder = config.path.parent
    setting = f"{config.path}: agents.{agent}.memory_class"
    try:
        instance: object = import_reference(reference, folder)()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise SetupError(f"{setting}: can't make {reference}() from {folder}: {cause}") from None
    for method, arguments in _METHODS.items():
        try:
            inspect.signature(getattr(instance, method)).bind(*arguments)
        except (AttributeError, TypeError):
            name = reference.partition(":")[2]
            raise SetupError(f"{setting}: {name} needs a method {method}({', '.join(arguments)})") from None
    return instance


class CustomBackend:
    """Adapts a class that sees only scopes. The store lists each user's scopes, for erasure."""

    def __init__(self, config: Config, store: Store, agent: str) -> None:
        self._store = store
        self._agent = agent
        self._timeout = config.settings.limits.tool_call
        self._instance = load_memory_class(config, agent)

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        scope = scope_for(self._agent, caller)
        key = f"memory-scope/{digest(scope, caller.key_id)}"
        rank = f"{digest(caller.key_id)} {scope}"
        if not await self._store.get(key):
            put = Put(key, scope.encode(), indexes={self._index(caller.user_id): rank})
            await self._store.commit(put, durable=True)
        await self._call("add", scope, msgspec.to_builtins(exchange) | {"labels": list(exchange.labels)})

    async def search(self, caller: Caller, query: str, limit: int) -> SearchResult:
        found = await self._call("search", scope_for(self._agent, caller), query, limit)
        return SearchResult(_to_exchanges(found)[:limit])

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        listed = await self._call("list", scope_for(self._agent, caller))
        return page_newest_first(_to_exchanges(listed), after, limit)

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        if not hasattr(self._instance, "delete"):
            message = "This agent's memories can only be erased all at once, with DELETE /v1/memory."
            raise GatewayError(400, "memory_not_deletable", message)
        return bool(await self._call("delete", scope_for(self._agent, caller), exchange_id))

    async def clear(self, caller: Caller) -> None:
        await self._call("clear", scope_for(self._agent, caller))

    async def forget(self, user_id: str, key_id: str | None) -> None:
        after, before = (f"{digest(key_id)} ", f"{digest(key_id)}!") if key_id else (None, None)
        while page := await self._store.scan(self._index(user_id), after=after, before=before):
            for record in page:
                await self._call("clear", record.value.decode())
                await self._store.commit(Delete(record.key))

    def _index(self, user_id: str | None) -> str:
        return f"memory-scopes/{digest(self._agent, user_id)}"

    async def _call(self, name: str, *arguments: object) -> Any:
        async with asyncio.timeout(self._timeout):
            return await call_function(getattr(self._instance, name), *arguments)


def _to_exchanges(items: Any) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for item in items or ():
        fields = {"said": item} if isinstance(item, str) else dict(item)
        fields["id"] = str(
            fields.get("id") or digest(fields.get("said"), fields.get("answer"), len(exchanges))
        )
        exchanges.append(msgspec.convert(_UNKNOWN_LABELS | fields, Exchange))
    return exchanges
