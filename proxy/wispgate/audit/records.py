"""Builds audit records as store changes, so that they commit together with what they describe.

A record is one JSON object: its lasting fields, then a random `salt`, then its personal fields. The chain
splits the bytes at the salt, so it needs no parsing, and no list of which fields were personal back then.
"""

import hashlib
import os
import time
from typing import Any, Literal, get_args

import msgspec
import structlog
from msgspec import Struct

from wispgate.audit.redaction import Redaction, RedactionRules
from wispgate.config.schema.settings import RedactConfig
from wispgate.core.caller import Caller
from wispgate.core.sanitize import MASK, Secrets
from wispgate.core.units import KIB, iso_time
from wispgate.store import Append
from wispgate.wire import json

LOG = "audit"
WITHHELD = "[withheld: it could not be redacted]"
_PREVIEW_BYTES = 4 * KIB

RecordType = Literal[
    "model_call",
    "request_refused",
    "function_requested",
    "validation_passed",
    "validation_failed",
    "policy_denied",
    "policy_reported",
    "confirmation_requested",
    "confirmation_accepted",
    "confirmation_rejected",
    "confirmation_expired",
    "function_amended",
    "function_handed_over",
    "function_started",
    "function_executed",
    "function_errored",
    "function_joined",
    "function_outcome_unknown",
    "max_tool_rounds_reached",
    "stream_malformed",
    "run_failed",
    "run_cancelled",
    "signal_sent",
    "webhook_abandoned",
    "user_erased",
    "chain_broken",
    "key_created",
    "key_updated",
    "key_rotated",
    "key_blocked",
    "key_unblocked",
    "key_deleted",
    "token_created",
    "connection_requested",
    "connection_created",
    "connection_refused",
    "connection_lost",
    "connection_revoked",
    "mcp_tool_pinned",
    "mcp_tool_withheld",
    "mcp_tool_accepted",
    "mcp_tool_dismissed",
    "operator_signed_in",
    "operator_signed_out",
    "config_reloaded",
    "config_refused",
]
RECORD_TYPES: tuple[str, ...] = get_args(RecordType)

# Any field that is not named here counts as personal: it is redacted, and it goes when its user is erased.
_LASTING_FIELDS = frozenset({
    "key_id", "key", "run_id", "call_id", "parent_call_id", "joined_call_id",
    "approval_id", "function", "tier", "decider", "decided_by", "model",
    "usage", "cost", "price_source", "duration_ms", "status", "events", "rounds", "result_bytes", "head",
    "last_seen",
    "runs_on", "labels", "policy", "rule", "would", "enforced", "connection", "server", "hash",
})  # fmt: skip
# Searches use these fields, so even a pattern for mail addresses must not redact them.
_NEVER_REDACTED = frozenset({"user", "for_user", "owner", "result_sha256"})

log = structlog.get_logger()

# Global, like logging's configuration: every part makes records, and none may be able to skip redaction.
_rules = RedactionRules(RedactConfig(), Secrets(()))


class Preview(Struct, frozen=True):
    """Text that has already been redacted and truncated."""

    text: str


def redact_with(rules: RedactionRules) -> None:
    """Set the redaction rules for the whole process."""
    global _rules
    _rules = rules


def record(kind: RecordType, caller: Caller | None, **fields: Any) -> Append:
    """Build a redacted record, leaving out fields that are None. Its id will be its position in the log."""
    lasting: dict[str, Any] = {"timestamp": iso_time(time.time()), "type": kind}
    personal: dict[str, Any] = {}
    if caller:
        lasting["key_id"] = caller.key_id
        if caller.user_id is not None:
            personal["user"] = caller.user_id
            # `owner` lets a user read the record. Report-only rules are for the operator alone.
            if "function" in fields and kind != "policy_reported":
                personal["owner"] = caller.owner
    for name, value in fields.items():
        if value is None:
            continue
        if name in _LASTING_FIELDS:
            lasting[name] = value
        else:
            personal[name] = value if name in _NEVER_REDACTED else _redact(value)
    if personal:
        lasting["salt"] = os.urandom(16).hex()
    return Append(LOG, json.encode(lasting | personal))


def preview(text: str, arguments: str = "") -> Preview:
    """Redact text and then truncate it, since half a secret isn't recognised.

    `arguments` are those of the call that the text came from, whose secrets it may quote.
    """
    try:
        redaction = Redaction(_rules)
        redaction.add_secrets_from(arguments)
        clean = redaction.redact_text(text.encode(errors="replace").decode(), _PREVIEW_BYTES)
    except Exception as error:
        return Preview(_withhold(error))
    return Preview(clean[:_PREVIEW_BYTES].encode()[:_PREVIEW_BYTES].decode(errors="ignore"))


def result_fields(result: str, arguments: str = "") -> dict[str, Any]:
    """Return the fields that describe a tool's result: a preview, its size and its hash."""
    data = result.encode()
    result_preview = preview(result, arguments)
    # Given the rest of the text, a hash would let a short secret be found by brute force.
    hides_something = result_preview.text == WITHHELD or MASK in result_preview.text
    return {
        "result": result_preview,
        "result_bytes": len(data),
        "result_sha256": None if hides_something else hashlib.sha256(data).hexdigest(),
    }


def parse(value: bytes) -> dict[str, Any]:
    """Decode a stored record. A damaged one becomes an error entry, so that the others can still be read."""
    try:
        return msgspec.json.decode(value, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {"error": "This record is damaged. Run `wispgate audit verify`."}


def _redact(value: Any) -> Any:
    if isinstance(value, str):
        value = preview(value)
    if isinstance(value, Preview):
        return value.text
    try:
        return Redaction(_rules).redact_value(msgspec.to_builtins(value))
    except Exception as error:
        return _withhold(error)


def _withhold(error: Exception) -> str:
    log.warning("audit value withheld", cause=type(error).__name__)  # its message might quote the value
    return WITHHELD
