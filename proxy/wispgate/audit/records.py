"""Audit records, made as store changes so that they commit together with what they describe.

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

from wispgate.audit.redaction import Redaction, Rules
from wispgate.config.schema import Redact
from wispgate.core.caller import Caller
from wispgate.core.secrets import MASK, Secrets
from wispgate.core.units import KIB, iso_time
from wispgate.store import Append
from wispgate.wire import json

LOG = "audit"
WITHHELD = "[withheld: it could not be redacted]"
_PREVIEW = 4 * KIB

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
_LASTING = frozenset({
    "key_id", "key", "run_id", "call_id", "parent_call_id", "joined_call_id",
    "approval_id", "function", "tier", "decider", "decided_by", "model",
    "usage", "cost", "price_source", "duration_ms", "status", "events", "rounds", "result_bytes", "head",
    "last_seen",
    "runs_on", "labels", "policy", "rule", "would", "enforced", "connection", "server", "hash",
})  # fmt: skip
# Records are found by these, so a pattern for mail addresses must leave them be.
_NEVER_REDACTED = frozenset({"user", "for_user", "owner", "result_sha256"})

log = structlog.get_logger()

# One for the process, like logging's: every part makes records, and none may be able to leave this out.
_rules = Rules(Redact(), Secrets(()))


class Preview(Struct, frozen=True):
    """Text that has been redacted and cut already."""

    text: str


def redact_with(rules: Rules) -> None:
    global _rules
    _rules = rules


def record(kind: RecordType, caller: Caller | None, **fields: Any) -> Append:
    """Fields that are None are left out. The record's id is its position in the log."""
    lasting: dict[str, Any] = {"timestamp": iso_time(time.time()), "type": kind}
    personal: dict[str, Any] = {}
    if caller:
        lasting["key_id"] = caller.key_id
        if caller.user_id is not None:
            personal["user"] = caller.user_id
            # What lets a user read a record. A policy on trial is the operator's business.
            if "function" in fields and kind != "policy_reported":
                personal["owner"] = caller.owner
    for name, value in fields.items():
        if value is None:
            continue
        if name in _LASTING:
            lasting[name] = value
        else:
            personal[name] = value if name in _NEVER_REDACTED else _redacted(value)
    if personal:
        lasting["salt"] = os.urandom(16).hex()
    return Append(LOG, json.encode(lasting | personal))


def preview(text: str, arguments: str = "") -> Preview:
    """Redacts first, since half a secret isn't recognised. `arguments` are those of the call it came from."""
    try:
        redaction = Redaction(_rules)
        redaction.beware_of(arguments)
        clean = redaction.text(text.encode(errors="replace").decode(), _PREVIEW)
    except Exception as error:
        return Preview(_withheld(error))
    return Preview(clean[:_PREVIEW].encode()[:_PREVIEW].decode(errors="ignore"))


def result_fields(result: str, arguments: str = "") -> dict[str, Any]:
    data, kept = result.encode(), preview(result, arguments)
    # Beside the rest of the text, a hash would let a short secret be found by trying.
    hides_something = kept.text == WITHHELD or MASK in kept.text
    return {
        "result": kept,
        "result_bytes": len(data),
        "result_sha256": None if hides_something else hashlib.sha256(data).hexdigest(),
    }


def parse(value: bytes) -> dict[str, Any]:
    """A stored record's fields. One that has been damaged must not keep the others from being read."""
    try:
        return msgspec.json.decode(value, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {"error": "This record is damaged. Run `wispgate audit verify`."}


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        value = preview(value)
    if isinstance(value, Preview):
        return value.text
    try:
        return Redaction(_rules).value(msgspec.to_builtins(value))
    except Exception as error:
        return _withheld(error)


def _withheld(error: Exception) -> str:
    log.warning("audit value withheld", cause=type(error).__name__)  # its message might quote the value
    return WITHHELD
