"""Sends OAuth requests through the egress (SSRF) guard, and turns every failure into an `OAuthError`."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from wispgate.core.errors import GatewayError
from wispgate.net.egress import EgressError, EgressGuard, FetchResult

_ERROR_CODE = re.compile(r"[a-z_]{1,40}")
# The error code that a status implies, for servers that send a sentence in place of a code.
_CODE_BY_STATUS = {400: "invalid_grant", 401: "invalid_client"}
_TRANSIENT_CODES = ("temporarily_unavailable", "server_error", "slow_down")
_ADVICE = {
    "invalid_scope": " Check the server's `scopes`.",
    "invalid_target": " If it takes no `resource`, set the server's `send_resource` to false.",
}


class OAuthError(GatewayError):
    """An OAuth exchange failed. Of what the other side wrote, the message quotes only the error code."""

    def __init__(self, message: str, *, refusal: str | None = None) -> None:
        super().__init__(502, "authorization_failed", message)
        self.refusal = refusal
        """The error code, if the failure is permanent."""


async def fetch(
    egress: EgressGuard, url: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> FetchResult:
    try:
        return await egress.fetch(url, body=body, headers=headers)
    except EgressError as error:
        raise OAuthError(str(error)) from None


async def post_json(
    egress: EgressGuard, url: str, value: object, headers: dict[str, str] | None = None
) -> FetchResult:
    headers = {"content-type": "application/json", "accept": "application/json", **(headers or {})}
    return await fetch(egress, url, msgspec.json.encode(value), headers)


def parse_response(response: FetchResult, purpose: str) -> dict[str, Any]:
    """Return a response's JSON fields, or raise an `OAuthError` that the server would not do `purpose`."""
    fields: dict[str, Any] = {}
    with suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(response.body, type=dict[str, Any])
    # GitHub sends its errors with status 200.
    if response.status // 100 == 2 and not fields.get("error"):
        return fields
    code = error_code(fields.get("error"))
    is_permanent = response.status in (200, 400, 401, 403) and code not in _TRANSIENT_CODES
    message = f"The authorization server would not {purpose} ({code or response.status}).{advice_for(code)}"
    refusal = code or _CODE_BY_STATUS.get(response.status)
    raise OAuthError(message, refusal=refusal if is_permanent else None)


def advice_for(code: str | None) -> str:
    """Return a sentence to append that names the setting behind an error code, if there is one."""
    return _ADVICE.get(code or "", "")


def error_code(value: object) -> str | None:
    """Return the value if it looks like an error code, and so is safe to quote."""
    return value if isinstance(value, str) and _ERROR_CODE.fullmatch(value) else None
