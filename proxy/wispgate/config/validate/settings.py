"""Validates the whole config: the top-level keys and small sections here, the rest in sibling modules."""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from wispgate.config.schema.settings import AuditConfig, ConsoleConfig, EgressConfig, IssuerConfig, Settings
from wispgate.config.validate.agents import resolve_agents
from wispgate.config.validate.models import resolve_models
from wispgate.config.validate.tools import check_name, resolve_servers, resolve_tool_sets, resolve_tools
from wispgate.config.yaml import addresses
from wispgate.config.yaml.convert import convert
from wispgate.config.yaml.node import Node, resolve_path
from wispgate.core.units import ask_for_unit, lacks_unit

ROOT_KEYS = ("master_key", "secret_key")
_MIN_STRONG_KEY_LENGTH = 16
_MIN_WEBHOOK_SECRET_BYTES = 16
_EMAIL_ADDRESS = re.compile(r"(?=.{3,254}$)[^@\s*]+@[^@\s*]+")


def resolve_settings(root: Node, variables: Mapping[str, str], warnings: list[str]) -> Settings:
    """Convert the file's root to `Settings`, validate it, and fill in the defaults that depend on it."""
    settings = convert(root, Settings)
    if not settings.data_dir:
        raise root["data_dir"].error("this is empty; name a directory, or remove it to use .wispgate")
    store = settings.store and root["store"].parse(addresses.parse_store_url)
    public_url = settings.public_url and root["public_url"].parse(addresses.parse_public_url)
    _check_root_keys(settings, root, warnings)
    if settings.webhook:
        _check_webhook(root["webhook"])
    settings = replace(
        settings,
        store=store,
        public_url=public_url,
        audit=_resolve_audit(settings.audit, root["audit"]),
        console=_resolve_console(settings.console, root, public_url),
        cors_origins=addresses.parse_each(root["cors_origins"], addresses.parse_origin),
        trusted_proxies=addresses.parse_each(root["trusted_proxies"], addresses.parse_network),
        models=resolve_models(settings, root, variables, warnings),
        tools=resolve_tools(settings, root["tools"], warnings),
        mcp_servers=resolve_servers(settings, root, warnings),
        tool_sets=resolve_tool_sets(settings, root["tool_sets"]),
        egress=EgressConfig(addresses.parse_each(root["egress"]["allow"], addresses.parse_host)),
        issuers=_resolve_issuers(settings, root["issuers"], warnings),
    )
    _check_connections(settings, root)
    return replace(settings, agents=resolve_agents(settings, root, warnings))


def _check_connections(settings: Settings, root: Node) -> None:
    if settings.connections and not settings.public_url:
        raise root["public_url"].error(
            "with `auth: oauth`, users are sent back here after signing in; set it to the gateway's address, "
            "such as http://localhost:4000"
        )
    if len({model.base_url for model in settings.deployments if model.auth}) > 1:
        raise root["models"].error("those with `auth: oauth` share each user's key; give them one base_url")


def _check_root_keys(settings: Settings, root: Node, warnings: list[str]) -> None:
    addresses.check_header_value(root["master_key"])
    if settings.store and not settings.secret_key:
        raise root["secret_key"].error(
            "replicas that share a Redis store must share this key; set it, or WISPGATE_SECRET_KEY, "
            "to the output of `openssl rand -hex 32`"
        )
    for other in root["other_secret_keys"].items():
        if not other.stripped():
            raise other.error("this is empty; give an earlier secret_key, or remove it")
    for key in ROOT_KEYS:
        if 0 < len(getattr(settings, key)) < _MIN_STRONG_KEY_LENGTH:
            fix = f"use {_MIN_STRONG_KEY_LENGTH} random characters or more"
            warnings.append(root[key].warning(f"this key is short enough to guess; {fix}"))


def _check_webhook(node: Node) -> None:
    node["url"].parse(addresses.parse_http_url)
    try:
        secret = b64decode(node["secret"].stripped().removeprefix("whsec_"), validate=True)
    except ValueError:
        secret = b""
    if len(secret) < _MIN_WEBHOOK_SECRET_BYTES:
        raise node["secret"].error("expected whsec_ and then the output of `openssl rand -base64 32`")


def _resolve_audit(audit: AuditConfig, node: Node) -> AuditConfig:
    for field in node["redact"]["fields"].items():
        if not any(character.isalnum() or character == "*" for character in field.text()):
            raise field.error("this names no field; write a name or a glob, such as iban or '*_pin'")
    for pattern in node["redact"]["patterns"].items():
        import regex  # lazily, since most configs have no patterns

        if pattern.compile_regex(regex.compile).fullmatch(""):
            raise pattern.error("this matches empty text, and so everywhere; write + where it has *")
    if not audit.archive_dir:
        return audit
    return replace(audit, archive_dir=str(resolve_path(node.file.absolute(), audit.archive_dir)))


def _resolve_console(console: ConsoleConfig, root: Node, public_url: str) -> ConsoleConfig:
    if not (oidc := console.oidc):
        return console
    node = root["console"]["oidc"]
    _refuse_blanks(node[key] for key in ("issuer", "client_id", "client_secret") if node[key].is_set)
    _check_issuer_url(node["issuer"])
    for address, entry in zip(oidc.operators, node["operators"].items(), strict=True):
        if not (_EMAIL_ADDRESS.fullmatch(address) and address.isascii() and address.isprintable()):
            raise entry.error("expected one whole e-mail address in ASCII, such as ada@example.com")
    if not public_url:
        raise root["public_url"].error(
            "with `console.oidc`, operators are sent back here after signing in; set it to the gateway's "
            "address, such as http://localhost:4000"
        )
    return replace(console, oidc=replace(oidc, operators=[email.lower() for email in oidc.operators]))


def _resolve_issuers(settings: Settings, node: Node, warnings: list[str]) -> dict[str, IssuerConfig]:
    resolved: dict[str, IssuerConfig] = {}
    names: dict[str, str] = {}
    for name, issuer in settings.issuers.items():
        # This rules out a colon, which joins the name and `sub` in a user's identity.
        check_name(name, node[name], "an issuer")
        resolved[name] = _resolve_issuer(issuer, node[name], warnings)
        if (first := names.setdefault(issuer.issuer, name)) != name:
            raise node[name]["issuer"].error(f"issuers.{first} has the same issuer; keep one of the two")
    return resolved


def _resolve_issuer(issuer: IssuerConfig, node: Node, warnings: list[str]) -> IssuerConfig:
    for name, limits in (("per_user", issuer.per_user), ("total", issuer.total)):
        if lacks_unit(period := limits.budget_duration):
            raise node[name]["budget_duration"].error(f"it {ask_for_unit(str(period))}")
    _refuse_blanks(node[key] for key in ("issuer", "audience", "jwks_url") if node[key].is_set)
    _refuse_blanks([*node["authorized_parties"].items(), *node["grant"]["models"].items()])
    claims = node["required_claims"].entries().values()
    _refuse_blanks(claim for claim in claims if not isinstance(claim.value, dict | list))
    _check_issuer_addresses(issuer, node, warnings)
    if not issuer.audience and not issuer.authorized_parties:
        raise node.error(
            "set `audience`, or `authorized_parties` if the tokens have no `aud`; "
            "otherwise tokens meant for any other app would be accepted"
        )
    if not issuer.grant.models:
        raise node["grant"]["models"].error('this grants nothing; list models, or ["*"] for all')
    if issuer.per_user.max_budget is None and issuer.total.max_budget is None:
        fix = "set `max_budget` under `per_user` and `total`"
        warnings.append(node.warning(f"anyone who can sign in can spend without limit; {fix}"))
    origins = addresses.parse_each(node["grant"]["origins"], addresses.parse_origin)
    return replace(issuer, grant=replace(issuer.grant, origins=origins))


def _check_issuer_addresses(issuer: IssuerConfig, node: Node, warnings: list[str]) -> None:
    if issuer.jwks_url:
        node["jwks_url"].parse(addresses.check_key_source)
        if "://" not in issuer.issuer:
            return  # With nothing to discover, `iss` may be any name.
    _check_issuer_url(node["issuer"])
    url = urlsplit(issuer.issuer)
    if url.netloc.endswith(".auth0.com") and not url.path:
        warnings.append(node["issuer"].warning("Auth0's `iss` ends with a slash; add it"))


def _check_issuer_url(node: Node) -> None:
    node.parse(addresses.check_key_source)
    url = urlsplit(node.stripped())
    if url.query or "/.well-known/" in url.path:
        raise node.error("this is the tokens' `iss`; leave out any query and /.well-known/ path")


def _refuse_blanks(nodes: Iterable[Node]) -> None:
    """Refuse blank values, so that an empty variable can't silently turn a check off."""
    for node in nodes:
        if not node.stripped():
            raise node.error("this is empty; give it, or its variable, a value")
