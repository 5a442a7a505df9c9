"""Reads and caches a server's tool list, and turns each valid, trusted definition into a `Tool`."""

import asyncio
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, partial

import msgspec
import structlog
from mcp import ClientSession, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CONNECT, NotConnectedError, ToolError
from wispgate.core.units import HOUR, MINUTE
from wispgate.tools.definition import Tool
from wispgate.tools.json_schema.schema import Schema
from wispgate.tools.json_schema.untrusted import MAX_SCHEMA_BYTES
from wispgate.tools.mcp import calls, pins
from wispgate.tools.mcp.client import ServerClient, ServerError
from wispgate.tools.mcp.pins import ToolDefinition

_TOOL_NAME = re.compile(r"[\w./:-]{1,128}", re.ASCII)
_MIN_TTL_SECONDS = 5
_WAIT_SECONDS = 5
_WAIT_IF_DOWN_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30

log = structlog.get_logger()


@dataclass(slots=True)
class ToolList:
    """The tools that a server offers, and why the others that it lists are withheld."""

    tools: dict[str, Tool] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The reason, by the tool's full name. It is safe to show to a model."""
    details: dict[str, str] = field(default_factory=dict)
    """Fuller reasons, which may quote the server and so are only for operators."""
    revision: str | None = None
    ttl: float = HOUR

    def detailed_reasons(self) -> dict[str, str]:
        return self.withheld | self.details


class ToolListCache:
    """Caches one client's tool list while it is fresh, or the failure to read it."""

    def __init__(self, client: ServerClient, viewer: str) -> None:
        self.client = client
        self._deps = client.deps
        self._viewer = viewer
        self.tool_list = ToolList()
        self.failure: ToolError | None = None
        self._reading: asyncio.Task[None] | None = None
        self._fresh_until = 0.0
        self._brief_wait_ends = 0.0
        self._backoff = 0.0

    def refresh(self) -> asyncio.Task[None] | None:
        """Start reading the list if it is stale. Return the read that is under way, if any."""
        now = time.monotonic()
        is_outdated = not (self.failure or self.client.is_list_current)
        if not self._reading and (is_outdated or now >= self._fresh_until):
            self._brief_wait_ends = now + (_WAIT_IF_DOWN_SECONDS if self.failure else _WAIT_SECONDS)
            self._reading = self._deps.tasks.start("mcp listing", self._read())
        return self._reading

    async def wait(self, *, briefly: bool = False) -> "ToolListCache":
        """Wait for a fresh list, or only `briefly` for a reply that can do without this server."""
        if reading := self.refresh():
            timeout = max(0, self._brief_wait_ends - time.monotonic()) if briefly else None
            await asyncio.wait([reading], timeout=timeout)
        return self

    async def reread(self, timeout: float | None = None) -> bool:
        """Read the list again. Return False if that is still under way after `timeout`."""
        self.expire()
        reading = self.refresh()
        assert reading
        await asyncio.wait([reading], timeout=timeout)
        return reading.done()

    def require_tool_list(self) -> ToolList:
        """Return the list, or raise a `ToolError` that is fit for a model to read."""
        name = self.client.name
        if isinstance(self.failure, NotConnectedError):
            raise NotConnectedError(name, self.failure.consent.scopes)
        if isinstance(self.failure, ServerError):
            # Its message would reach the model unpinned, and without a taint label.
            raise ToolError(f"The MCP server {name} refused to list its tools. See the gateway's log.")
        if self.failure:
            raise ToolError(str(self.failure))
        return self.tool_list

    def expire(self) -> None:
        self._fresh_until = 0

    async def _read(self) -> None:
        name = self.client.name
        try:
            async with asyncio.timeout(self._deps.limits.mcp_connect):
                self._succeed(await read_tool_list(self.client, self._viewer))
        except TimeoutError:
            if session := self.client.session:
                session.retire()
            message = f"The MCP server {name} did not list its tools in time (limits.mcp_connect)."
            self._fail(ToolError(message))
        except (ToolError, GatewayError) as error:
            self._fail(error if isinstance(error, ToolError) else ToolError(str(error)))
        except Exception:
            log.exception("mcp listing crashed", server=name)
            self._fail(ToolError(f"The tools of the MCP server {name} can't be read. See the gateway's log."))
        finally:
            self._reading = None

    def _succeed(self, new: ToolList) -> None:
        for tool, reason in new.detailed_reasons().items() - self.tool_list.detailed_reasons().items():
            log.warning("mcp tool withheld", tool=tool, cause=reason)
        self.tool_list = new
        self.failure = None
        self._backoff = 0
        self._fresh_until = time.monotonic() + new.ttl

    def _fail(self, failure: ToolError) -> None:
        if str(failure) != str(self.failure) and not isinstance(failure, NotConnectedError):
            log.warning("mcp server down", server=self.client.name, cause=str(failure))
        self.tool_list = ToolList()
        self.failure = failure
        self._backoff = min(self._backoff * 2 or 0.5, _MAX_BACKOFF_SECONDS)
        self._fresh_until = time.monotonic() + self._backoff


async def read_tool_list(client: ServerClient, viewer: str) -> ToolList:
    """Fetch the server's list, and check it against the pinned definitions."""
    tool_list = ToolList()
    listed, names = await client.send(partial(_read_pages, client, tool_list))
    # Checking a thousand schemas takes seconds.
    usable = await asyncio.to_thread(_select_usable, client, tool_list, listed, names)
    changed = await pins.check_list(
        client.deps.store,
        client.name,
        usable,
        viewer,
        follow=client.config.follow_changes,
        max_new=client.deps.limits.mcp_tools,
    )
    tools = (_to_tool(client, definition) for definition in usable if definition.name not in changed)
    tool_list.tools = {tool.spec.name: tool for tool in tools}
    tool_list.withheld |= {f"{client.name}__{name}": changed[name] for name in sorted(changed)}
    # Soon, so that every replica learns that a change was accepted.
    tool_list.ttl = _MIN_TTL_SECONDS if changed else max(_MIN_TTL_SECONDS, tool_list.ttl)
    return tool_list


class _UnusableToolError(Exception):
    """A tool can't be offered. The text is the gateway's own, and quotes nothing from the server."""


async def _read_pages(
    client: ServerClient, tool_list: ToolList, sdk: ClientSession
) -> tuple[list[types.Tool], list[str]]:
    """Return the well-formed tools on all pages, and the names of all tools listed."""
    name = client.name
    limits = client.deps.limits
    max_tools = limits.mcp_tools
    session = client.begin_listing(max_tools)
    bytes_left = int(limits.mcp_message)
    tool_list.revision = sdk.protocol_version
    tools: list[types.Tool] = []
    cursor = None
    is_modern = tool_list.revision in MODERN_PROTOCOL_VERSIONS
    for _ in range(max_tools):
        names_before = list(session.names_listed) if cursor == "" else None
        page = await sdk.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        if names_before is not None and set(session.names_listed) <= set(names_before):
            # The server meant the end by its empty cursor, and has started again.
            return tools, names_before
        tools += page.tools
        bytes_left -= len(page.model_dump_json(exclude_unset=True))
        if bytes_left < 0:
            raise ToolError(f"The MCP server {name}'s list of tools is too large (limits.mcp_message).")
        tool_list.ttl = min(tool_list.ttl, page.ttl_ms / 1000 if is_modern else MINUTE)
        if len(session.names_listed) > max_tools:
            break
        # Only since revision 2026-07-28 does an empty cursor lead to another page.
        cursor = page.next_cursor if is_modern else page.next_cursor or None
        if cursor is None:
            return tools, session.names_listed
    raise ToolError(f"The MCP server {name} lists more than {max_tools} tools or pages (limits.mcp_tools).")


def _select_usable(
    client: ServerClient, tool_list: ToolList, listed: list[types.Tool], names: list[str]
) -> list[ToolDefinition]:
    """Return the definitions that can be used, and note in `tool_list` why the others can't."""
    by_name = {tool.name: tool for tool in listed}
    usable = []
    for name, count in Counter(names).items():
        if not pins.is_allowed(name, client.config):
            continue
        try:
            if count > 1 or (name == CONNECT and client.config.auth == "oauth"):
                raise _UnusableToolError("another tool has its name")
            if not (_TOOL_NAME.fullmatch(name) and name in by_name):
                raise _UnusableToolError("its definition is not valid MCP")
            if not _is_for_models(by_name[name]):
                raise _UnusableToolError(
                    "its `_meta` says that it is for the server's own UI, and not for models"
                )
            usable.append(_to_definition(client, by_name[name]))
        except _UnusableToolError as error:
            tool_list.withheld[f"{client.name}__{name}"] = str(error)
        except Exception as error:  # The schema libraries raise all kinds on a broken reference.
            tool_list.withheld[f"{client.name}__{name}"] = "its input schema can't be used"
            tool_list.details[f"{client.name}__{name}"] = str(error)[:300]
    return usable


def _is_for_models(tool: types.Tool) -> bool:
    """Read a tool's visibility as MCP Apps declares it or, failing that, as OpenAI's Apps SDK did."""
    match tool.meta:
        case {"ui": {"visibility": audiences}} if audiences is not None:
            return "model" in (audiences if isinstance(audiences, list) else [audiences])
        case {"openai/visibility": "private"}:
            return False
    return True


def _to_definition(client: ServerClient, tool: types.Tool) -> ToolDefinition:
    hints = tool.annotations.model_dump(by_alias=True) if tool.annotations else {}
    hints = {name: value for name, value in hints.items() if isinstance(value, bool)}
    definition = ToolDefinition(tool.name, tool.description or "", tool.input_schema, hints)
    encoded = msgspec.json.encode(definition).decode()
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise _UnusableToolError(f"its definition is longer than {MAX_SCHEMA_BYTES} characters")
    if client.scrub(encoded) != encoded:
        raise _UnusableToolError("its definition quotes a credential")
    _compile_schema(msgspec.json.encode(definition.parameters))
    return definition


@lru_cache(maxsize=4096)
def _compile_schema(encoded: bytes) -> Schema:
    """Compile a schema. The result is cached, because every user's list has much the same schemas."""
    return Schema(msgspec.json.decode(encoded))


def _to_tool(client: ServerClient, definition: ToolDefinition) -> Tool:
    config = client.config
    name = f"{client.name}__{definition.name}"
    schema = _compile_schema(msgspec.json.encode(definition.parameters))
    tier = pins.tier_for(definition, config)
    return Tool(
        spec=ToolSpec(name, definition.description, schema.definition),
        tier=tier,
        labels=pins.labels_for(definition, config),
        validate=schema.validate,
        handler=partial(calls.call_tool, client, definition.name),
        timeout=client.timeout,
        fingerprint=digest(name, tier, definition.hash, config.url, config.command, config.args),
    )
