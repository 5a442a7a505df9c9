"""Checks the entries of the issuers whose sign-in tokens are accepted."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec.structs import replace

from wispgate.config.access_schema import IssuerConfig
from wispgate.config.addresses import parse_each, parse_origin
from wispgate.config.node import Node
from wispgate.core.units import ask_for_unit, lacks_unit

# No colon: a user's identity is the name and their `sub`, joined by one.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def resolve_issuers(
    issuers: dict[str, IssuerConfig], node: Node, warnings: list[str]
) -> dict[str, IssuerConfig]:
    resolved: dict[str, IssuerConfig] = {}
    names: dict[str, str] = {}
    for name, issuer in issuers.items():
        if not _NAME.fullmatch(name):
            raise node[name].mistake("an issuer's name is 1 to 64 letters, digits, _ or -; rename it")
        resolved[name] = _resolve(issuer, node[name], warnings)
        if (first := names.setdefault(issuer.issuer, name)) != name:
            raise node[name]["issuer"].mistake(f"issuers.{first} has the same issuer; keep one of the two")
    return resolved


def check_key_source(text: str, *, loopback: bool = True) -> None:
    """Whoever can change keys on their way here can sign in as anyone. Raises `ValueError` with the fix."""
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and all((url.hostname or "").split(".")) and url.port != 0
    except ValueError:
        valid = False
    if not valid or url.fragment or "@" in url.netloc or " " in text or not text.isprintable():
        raise ValueError("expected a URL such as https://auth.example.com, with no password")
    if url.scheme == "http" and not (loopback and is_loopback(text)):
        raise ValueError("use https; plain http is accepted only for an issuer on localhost")


def check_issuer(issuer: str, node: Node) -> None:
    with node.blamed():
        check_key_source(issuer)
    url = urlsplit(issuer)
    if url.query or "/.well-known/" in url.path:
        raise node.mistake("this is the tokens' `iss`; leave out any query and /.well-known/ path")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _resolve(issuer: IssuerConfig, node: Node, warnings: list[str]) -> IssuerConfig:
    for name, allowance in (("per_user", issuer.per_user), ("total", issuer.total)):
        if lacks_unit(period := allowance.budget_duration):
            raise node[name]["budget_duration"].mistake(f"it {ask_for_unit(str(period))}")
    _refuse_blanks(node)
    _check_addresses(issuer, node, warnings)
    if not issuer.audience and not issuer.authorized_parties:
        raise node.mistake(
            "set `audience`, or `authorized_parties` if the tokens have no `aud`; "
            "otherwise tokens meant for any other app would be accepted"
        )
    if not issuer.grant.models:
        raise node["grant"]["models"].mistake('this grants nothing; list models, or ["*"] for all')
    if issuer.per_user.max_budget is None and issuer.total.max_budget is None:
        fix = "set `max_budget` under `per_user` and `total`"
        warnings.append(node.remark(f"anyone who can sign in can spend without limit; {fix}"))
    origins = parse_each(node["grant"]["origins"], parse_origin)
    return replace(issuer, grant=replace(issuer.grant, origins=origins))


def _refuse_blanks(node: Node) -> None:
    """An empty variable must not quietly turn a check off."""
    texts = [node[key] for key in ("issuer", "audience", "jwks_url") if node[key].given]
    texts += [*node["authorized_parties"].items(), *node["grant"]["models"].items()]
    texts += [claim for claim in node["required_claims"].entries().values() if not _is_nested(claim)]
    for text in texts:
        if not text.text().strip():
            raise text.mistake("this is empty; give it, or its variable, a value")


def _is_nested(node: Node) -> bool:
    return isinstance(node.value, dict | list)


def _check_addresses(issuer: IssuerConfig, node: Node, warnings: list[str]) -> None:
    if issuer.jwks_url:
        with node["jwks_url"].blamed():
            check_key_source(issuer.jwks_url)
        if "://" not in issuer.issuer:
            return  # With nothing to discover, `iss` may be any name.
    check_issuer(issuer.issuer, node["issuer"])
    url = urlsplit(issuer.issuer)
    if url.netloc.endswith(".auth0.com") and not url.path:
        warnings.append(node["issuer"].remark("Auth0's `iss` ends with a slash; add it"))
