"""The source of the Python and HTTP tools that the config defines, or that a host app passes in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wispgate.config import Config, ToolConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import SetupError
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.net.clients import HttpClients
from wispgate.tools.definition import Tool
from wispgate.tools.python import python_handler
from wispgate.tools.source import LocalToolSource

if TYPE_CHECKING:
    from wispgate.access.auth.tool_signing import ToolCallSigner


class ConfiguredTools(LocalToolSource):
    """Imports and checks the config's tools, which needs no store. Raises `SetupError`."""

    def __init__(self, config: Config, clients: HttpClients) -> None:
        settings = config.settings
        entries = settings.tools.items()
        self.signer: ToolCallSigner | None = None
        """Signs the identity tokens of tools with `auth: signed`, if there are any."""
        if any(tool.http and tool.http.auth == "signed" for _, tool in entries):
            from wispgate.access.auth import tool_signing  # joserfc is slow to import

            self.signer = tool_signing.ToolCallSigner(settings.secret_key, settings.public_url)
        loaded = {name: _load_tool(name, tool, config, clients, self.signer) for name, tool in entries}
        self.tools: dict[str, Tool] = loaded | config.app_tools
        self.names = self.tools.keys()

    def lookup(self, caller: Caller, name: str) -> Tool | None:
        return self.tools[name] if name in self.tools and caller.grant.has_tool(name) else None

    async def inventory(self) -> list[tuple[Tool, dict[str, str]]]:
        return [(tool, {"source": "config"}) for tool in self.tools.values()]


def _load_tool(
    name: str, tool: ToolConfig, config: Config, clients: HttpClients, signer: "ToolCallSigner | None"
) -> Tool:
    # jsonschema and httpx are slow to import, and a gateway without tools needs neither.
    from wispgate.tools.http import http_handler
    from wispgate.tools.json_schema.schema import Schema

    limits = config.settings.limits
    with as_setup_error(config, f"tools.{name}.parameters"):
        schema = Schema(tool.parameters)
    with as_setup_error(config, f"tools.{name}.{'http' if tool.http else 'python'}"):
        if tool.http:
            handler = http_handler(name, tool.http, schema.definition, clients, limits.tool_result, signer)
        else:
            handler = python_handler(tool.python or "", config.path.parent)
    # Headers are left out, so that rotating the API's credential voids no approval.
    target = (tool.http.method, tool.http.url) if tool.http else tool.python
    return Tool(
        spec=ToolSpec(name, tool.description, schema.definition),
        tier=tool.tier,
        labels=frozenset(tool.labels),
        validate=schema.validate,
        handler=handler,
        timeout=tool.timeout or limits.tool_call,
        fingerprint=digest(name, tool.tier, schema.as_written, target),
    )


@contextmanager
def as_setup_error(config: Config, setting: str) -> Iterator[None]:
    """Report a `ValueError` as an error in one setting of the config."""
    try:
        yield
    except ValueError as error:
        raise SetupError(f"{config.path}: {setting}: {error}") from None
