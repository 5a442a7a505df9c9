"""The interface between the catalogue and each place that tools come from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from wispgate.core.caller import Caller
from wispgate.tools.definition import Tool


class ToolSource(ABC):
    """Provides tools, and applies the caller's grant to them. Only the async methods may do I/O."""

    names: Collection[str] = ()
    """The names that are known at start-up. Tools with these names are offered first, in this order."""

    @abstractmethod
    def serves(self, caller: Caller) -> bool:
        """Return whether the caller could have any tool from this source."""

    @abstractmethod
    def claims(self, caller: Caller, name: str) -> bool:
        """Return whether the caller could have a tool of this name here, even if the source is down."""

    @abstractmethod
    def possible_labels(self, caller: Caller) -> Mapping[str, frozenset[str]]:
        """Return the taint labels that the caller's tools may bring, by tool name or by glob."""

    @abstractmethod
    async def granted(self, caller: Caller) -> list[Tool]:
        """List the caller's tools. A source that is down lists none."""

    @abstractmethod
    async def find(self, caller: Caller, name: str) -> Tool | None:
        """Return one of the caller's tools. Raises `ToolError` if it is withheld or the source is down."""

    async def inventory(self) -> list[tuple[Tool, dict[str, str]]]:
        """List every tool for the operator, each with the fields that say where it comes from."""
        return []


class LocalToolSource(ToolSource):
    """A source whose tools are in this process, so that everything follows from `lookup`."""

    @abstractmethod
    def lookup(self, caller: Caller, name: str) -> Tool | None:
        """Return the tool of this name, if the caller has it."""

    def names_for(self, caller: Caller) -> Collection[str]:
        """Return the names to look up for a caller."""
        return self.names

    def serves(self, caller: Caller) -> bool:
        return any(self.lookup(caller, name) for name in self.names_for(caller))

    def claims(self, caller: Caller, name: str) -> bool:
        return self.lookup(caller, name) is not None

    def possible_labels(self, caller: Caller) -> Mapping[str, frozenset[str]]:
        return {tool.spec.name: tool.labels | tool.extra_labels for tool in self._tools_for(caller)}

    async def granted(self, caller: Caller) -> list[Tool]:
        return self._tools_for(caller)

    async def find(self, caller: Caller, name: str) -> Tool | None:
        return self.lookup(caller, name)

    def _tools_for(self, caller: Caller) -> list[Tool]:
        return [tool for name in self.names_for(caller) if (tool := self.lookup(caller, name))]


class ToolServer(ToolSource):
    """A remote source, which owns every tool named `NAME__...` and whose definitions an operator reviews."""

    name: str

    @abstractmethod
    async def describe(self, timeout: float | None = None) -> dict[str, Any]:
        """Report the server's state, tools and pending definitions, in place of an `inventory`."""

    @abstractmethod
    async def decide(self, hashes: list[str], by: Caller, *, accept: bool) -> list[str]:
        """Accept or dismiss pending definitions, and return their tools' names."""
