"""What one peer offers just now: its list while that is fresh, or why there is none."""

import asyncio
import time

import structlog

from wispgate.core.errors import GatewayError
from wispgate.core.tool import NotConnectedError, ToolError
from wispgate.tools.mcp import listing
from wispgate.tools.mcp.listing import Listing
from wispgate.tools.mcp.peer import Peer, ServerError

_PATIENCE, _PATIENCE_AFTER_FAILURE = 5, 0.25
_LONGEST_PAUSE = 30

log = structlog.get_logger()


class Offer:
    def __init__(self, peer: Peer, viewer: str) -> None:
        self.peer = peer
        self._viewer = viewer
        self.listing = Listing()
        self.failure: ToolError | None = None
        self._reading: asyncio.Task[None] | None = None
        self._fresh_until = self._worth_waiting_until = self._pause = 0.0

    def refresh(self) -> asyncio.Task[None] | None:
        """The reading that is under way or needed, if any."""
        session, now = self.peer.session, time.monotonic()
        is_outdated = not (self.failure or (session and session.is_usable and self.peer.has_same_tools))
        if not self._reading and (is_outdated or now >= self._fresh_until):
            self._worth_waiting_until = now + (_PATIENCE_AFTER_FAILURE if self.failure else _PATIENCE)
            self._reading = self.peer.shared.spawn(self._read())
        return self._reading

    async def wait(self, *, briefly: bool = False) -> "Offer":
        """`briefly` is for replies that can do without this server, and that it must not hold up."""
        if reading := self.refresh():
            patience = max(0, self._worth_waiting_until - time.monotonic()) if briefly else None
            await asyncio.wait([reading], timeout=patience)
        return self

    async def reread(self, timeout: float | None = None) -> bool:
        """Asks the server for its list afresh. Returns False if that is still under way after `timeout`."""
        self.expire()
        reading = self.refresh()
        assert reading
        await asyncio.wait([reading], timeout=timeout)
        return reading.done()

    def require_listing(self) -> Listing:
        """Returns the list, or raises a `ToolError` that is fit for a model to read."""
        if isinstance(self.failure, NotConnectedError):
            raise NotConnectedError(self.peer.name, self.failure.consent.scopes)
        if isinstance(self.failure, ServerError):
            # Its message would reach the model unpinned, and without a flow label.
            raise ToolError(
                f"The MCP server {self.peer.name} refused to list its tools. See the gateway's log."
            )
        if self.failure:
            raise ToolError(str(self.failure))
        return self.listing

    def expire(self) -> None:
        self._fresh_until = 0

    async def _read(self) -> None:
        name = self.peer.name
        try:
            async with asyncio.timeout(self.peer.shared.settings.limits.mcp_connect):
                self._succeed(await listing.read(self.peer, self._viewer))
        except TimeoutError:
            if self.peer.session:
                self.peer.session.retire()
            self._fail(
                ToolError(f"The MCP server {name} did not list its tools in time (limits.mcp_connect).")
            )
        except (ToolError, GatewayError) as error:
            self._fail(error if isinstance(error, ToolError) else ToolError(str(error)))
        except Exception:
            log.exception("mcp listing crashed", server=name)
            self._fail(ToolError(f"The tools of the MCP server {name} can't be read. See the gateway's log."))
        finally:
            self._reading = None

    def _succeed(self, new: Listing) -> None:
        for tool, why in new.reasons_in_full().items() - self.listing.reasons_in_full().items():
            log.warning("mcp tool withheld", tool=tool, cause=why)
        self.listing, self.failure, self._pause = new, None, 0
        self._fresh_until = time.monotonic() + new.life

    def _fail(self, failure: ToolError) -> None:
        if str(failure) != str(self.failure) and not isinstance(failure, NotConnectedError):
            log.warning("mcp server down", server=self.peer.name, cause=str(failure))
        self.listing, self.failure = Listing(), failure
        self._pause = min(self._pause * 2 or 0.5, _LONGEST_PAUSE)
        self._fresh_until = time.monotonic() + self._pause
