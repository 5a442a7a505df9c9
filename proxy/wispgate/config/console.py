"""Checks the console's entry."""

import re

from msgspec.structs import replace

from wispgate.config.access_schema import Console
from wispgate.config.issuers import check_issuer
from wispgate.config.node import Node

_ADDRESS = re.compile(r"(?=.{3,254}$)[^@\s*]+@[^@\s*]+")


def resolve_console(console: Console, root: Node, public_url: str) -> Console:
    if not (oidc := console.oidc):
        return console
    node = root["console"]["oidc"]
    for key in ("issuer", "client_id", "client_secret"):
        if node[key].given and not getattr(oidc, key):
            raise node[key].mistake("this is empty; give it, or its variable, a value")
    check_issuer(oidc.issuer, node["issuer"])
    for address, entry in zip(oidc.operators, node["operators"].items(), strict=True):
        if not (_ADDRESS.fullmatch(address) and address.isascii() and address.isprintable()):
            raise entry.mistake("expected one whole e-mail address in ASCII, such as ada@example.com")
    if not public_url:
        raise root["public_url"].mistake(
            "with `console.oidc`, operators are sent back here after signing in; set it to the gateway's "
            "address, such as http://localhost:4000"
        )
    return replace(console, oidc=replace(oidc, operators=[each.lower() for each in oidc.operators]))
