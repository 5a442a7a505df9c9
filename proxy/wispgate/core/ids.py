"""Makes unguessable ids, and digests that identify content."""

import hashlib
import secrets

import msgspec


def new_id(kind: str) -> str:
    """Return `kind_` and 96 random bits, which is short enough to fit inside a 40-character tool call id."""
    return f"{kind}_{secrets.token_hex(12)}"


def digest(*values: object) -> str:
    """Hash JSON values. Equal values have the same digest, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]
