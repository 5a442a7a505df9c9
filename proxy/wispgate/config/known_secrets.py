"""Finds the secrets in a config, so that they can be scrubbed from whatever leaves the gateway.

Scrubbing replaces a value wherever it appears, so values that are also ordinary text are skipped.
"""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote, unquote_plus, urlsplit

from wispgate.config.schema.settings import Settings
from wispgate.config.schema.tools import McpServerConfig

_CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credential|auth|authorization|cookie|signature)s?(?![a-z])"
    r"|(?<![a-z])(pass|sig|jwt)(?![a-z])",
    re.IGNORECASE,
)
# TOKEN_FILE and X-Tenant-Id say something about a credential without being one.
_DESCRIPTIVE_NAME = re.compile(
    r"(^|[-_])(file|path|dir|id|name|type|mode|method|version|beta|agent|organization|project|tenant)$",
    re.IGNORECASE,
)
_ORDINARY = re.compile(
    r".{0,5}|[A-Z]?[a-z]{1,9}|[A-Z]{1,9}|[0-9.]{1,9}"  # a short value, one word, a small number
    r"|(?i:(not?|your)[-_ ][-_ a-z]+|lm-studio|placeholder|(dummy|fake|api)[-_]key)"
    r"|(application|text)/[-+.\w]+"
    r"|\{[\w.]+\}"  # an HTTP tool's placeholder
)
_PATH_OR_URL = re.compile(r"(\.{1,2}|~|[A-Za-z]:)[/\\]|/([a-z]+|Users)/|[a-z][a-z0-9+]*://")
_OPAQUE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])\S{12,}|[A-Za-z]{20,}")
_AUTH_SCHEME = re.compile(r"^[A-Za-z-]+ +(?=\S+$)")
_URL_LOGIN = re.compile(r"://([^/?#:\s]*)(?::([^/?#\s]*))?@")
_NAMED_ARGUMENT = re.compile(r"([\w-]+)(?:=|:(?!//) *)(.+)")
_FLAG = re.compile(r"--?(?!no-)\w[\w-]*")
_BEARER = re.compile(r"\bBearer +([\w.~+/=-]+)")
_MIN_PATH_KEY_LENGTH = 24


def find_secrets(settings: Settings, variables: Mapping[str, str]) -> frozenset[str]:
    values = {name: value.strip() for name, value in variables.items()}
    found = [*_find_in_settings(settings, values), *_find_in_variables(values)]
    return frozenset(value for value in found if not _ORDINARY.fullmatch(value))


def _find_in_settings(settings: Settings, variables: Mapping[str, str]) -> Iterator[str]:
    yield from (settings.master_key, settings.secret_key, settings.metrics.token)
    yield from settings.other_secret_keys
    yield from (model.api_key for model in settings.deployments)
    requests = [(model.base_url, model.headers) for model in settings.deployments]
    profiles = [*settings.profiles.values(), *(model.profile for model in settings.deployments)]
    requests += [(profile.base_url, profile.headers) for profile in profiles]
    requests += [(tool.http.url, tool.http.headers) for tool in settings.tools.values() if tool.http]
    requests += [(server.url, server.headers) for server in settings.mcp_servers.values()]
    if settings.webhook:
        yield settings.webhook.secret.removeprefix("whsec_")
        requests.append((settings.webhook.url, {}))
    if settings.console.oidc:
        yield settings.console.oidc.client_secret
    if search := settings.built_in.web_search:
        yield search.api_key
        requests.append((search.base_url, {}))
    opaque = [value for value in variables.values() if _is_opaque(value)]
    for server in settings.mcp_servers.values():
        yield from _find_in_server(server, opaque)
    for url, headers in [(settings.store, {}), *requests]:
        yield from _find_in_url(url)
        for name, text in headers.items():
            yield from _find_in_header(name, text)
        for name, text in [*headers.items(), *_query_pairs(url)]:
            if not _DESCRIPTIVE_NAME.search(name):
                yield from (value for value in opaque if value in text)


def _find_in_server(server: McpServerConfig, opaque: list[str]) -> Iterator[str]:
    yield server.client_secret
    # Hosted servers often hand out an address whose path holds the key.
    segments = urlsplit(server.url).path.split("/")
    yield from (part for part in segments if len(part) >= _MIN_PATH_KEY_LENGTH and _is_opaque(part))
    for name, text in [*server.env.items(), *_named_arguments(server.args)]:
        yield from _find_in_variables({name: text})
        yield from _BEARER.findall(text)
        if not (_DESCRIPTIVE_NAME.search(name) or _PATH_OR_URL.match(text)):
            yield from (value for value in opaque if value in text)


def _named_arguments(args: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each argument's name and value. The name comes from `name=`, `name:` or the flag before it."""
    for previous, argument in pairwise(["", *(argument.strip() for argument in args)]):
        flag = previous if _FLAG.fullmatch(previous) and not argument.startswith("-") else ""
        named = _NAMED_ARGUMENT.fullmatch(argument)
        yield (named[1], named[2]) if named and not _is_credential_name(flag) else (flag, argument)


def _find_in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if _PATH_OR_URL.match(value):
            yield from _find_in_url(value)
        elif name.startswith("OTEL_") and name.endswith("_HEADERS"):
            yield from (text for _, text in _query_pairs("?" + value.replace(",", "&")) if _is_opaque(text))
        elif _is_credential_name(name):
            yield _AUTH_SCHEME.sub("", value)


def _find_in_header(name: str, value: str) -> Iterator[str]:
    if name.lower() == "cookie":
        yield from (cookie.partition("=")[2].strip() for cookie in value.split(";"))
    elif _is_credential_name(name) or value.lower().startswith("bearer "):
        yield _AUTH_SCHEME.sub("", value)
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            user, _, password = b64decode(value[6:]).decode().partition(":")
            yield password or (user if _is_opaque(user) else "")


def _find_in_url(url: str) -> Iterator[str]:
    if login := _URL_LOGIN.search(url):
        # Some APIs take their key as a user name with no password.
        password = login[2] or (login[1] if _is_opaque(login[1]) else "")
        yield from (password, unquote(password))
    for name, value in _query_pairs(url):
        if _is_credential_name(name):
            yield from (value, unquote(value), unquote_plus(value))


def _query_pairs(url: str) -> list[tuple[str, str]]:
    return re.findall(r"([^&=]+)=([^&]*)", url.partition("?")[2])


def _is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not _DESCRIPTIVE_NAME.search(name)


def _is_opaque(value: str) -> bool:
    """True if the value looks randomly generated."""
    return bool(_OPAQUE.fullmatch(value)) and not _PATH_OR_URL.match(value)
