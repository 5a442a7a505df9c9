"""The errors that reach a client or an operator."""

from typing import Literal

import msgspec


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """Describes what went wrong with a request. It can be stored, and rendered in any API's error format."""

    status: int
    code: str
    message: str
    param: str | None = None
    source: Literal["gateway", "provider"] = "gateway"
    headers: dict[str, str] = {}

    @property
    def invites_retry(self) -> bool:
        """Whether SDKs and browser agents send the request again on seeing this status."""
        return self.status in (408, 409, 429) or self.status >= 500


class GatewayError(Exception):
    """Ends a request with a `Problem`. The message says what to do about it."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        source: Literal["gateway", "provider"] = "gateway",
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.problem = Problem(status, code, message, param, source, headers or {})

    @classmethod
    def from_problem(cls, problem: Problem) -> "GatewayError":
        return cls(**msgspec.structs.asdict(problem))


class StoreDownError(GatewayError):
    """The store didn't answer. A commit that fails this way may still have been applied in full."""

    def __init__(self) -> None:
        super().__init__(503, "store_unavailable", "The gateway can't reach its store. Try again shortly.")


def bad_request(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, "invalid_request", message, param=param)


def unauthenticated(code: str, message: str) -> GatewayError:
    return GatewayError(401, code, message, headers={"www-authenticate": "Bearer"})


def not_found(kind: str, name: str) -> GatewayError:
    """Build a 404. It is also the answer for someone else's resource, so that ids can't be probed."""
    return GatewayError(404, f"{kind}_not_found", f"There is no {kind} {name[:100]!r} for this credential.")


class SetupError(Exception):
    """A configuration mistake that stops start-up. The message names the place and the fix."""
