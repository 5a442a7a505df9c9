"""Checks the `audit:` section."""

from msgspec.structs import replace

from wispgate.config.node import Node
from wispgate.config.paths import beside
from wispgate.config.schema import Audit


def resolve_audit(audit: Audit, node: Node) -> Audit:
    for field in node["redact"]["fields"].items():
        if not any(character.isalnum() or character == "*" for character in field.text()):
            raise field.mistake("this names no field; write a name or a glob, such as iban or '*_pin'")
    for pattern in node["redact"]["patterns"].items():
        _check_pattern(pattern)
    if not audit.archive_dir:
        return audit
    return replace(audit, archive_dir=str(beside(node.file.absolute(), audit.archive_dir)))


def _check_pattern(node: Node) -> None:
    import regex

    if node.pattern(regex.compile).fullmatch(""):
        raise node.mistake("this matches empty text, and so everywhere; write + where it has *")
