"""Checks the `audit:` section."""

import os

from msgspec.structs import replace

from wispgate.config.node import Node
from wispgate.config.schema import Audit


def resolve_audit(audit: Audit, node: Node) -> Audit:
    for field in node["redact"]["fields"].items():
        if not any(character.isalnum() or character == "*" for character in field.text()):
            raise field.mistake("this names no field; write a name or a glob, such as iban or '*_pin'")
    for pattern in node["redact"]["patterns"].items():
        _check_pattern(pattern)
    if not audit.archive_dir:
        return audit
    # Path.expanduser raises for an unknown user, where this leaves the name as it is.
    directory = node.file.absolute().parent / os.path.expanduser(audit.archive_dir)  # noqa: PTH111
    return replace(audit, archive_dir=str(directory))


def _check_pattern(node: Node) -> None:
    import regex

    if node.pattern(regex.compile).fullmatch(""):
        raise node.mistake("this matches empty text, and so everywhere; write + where it has *")
