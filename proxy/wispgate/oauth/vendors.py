"""Handles the ways in which Google and Microsoft Entra depart from the OAuth that MCP specifies."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from wispgate.config import McpServerConfig
from wispgate.oauth.http import OAuthError

_GOOGLE_AUTHORIZE = re.compile(r"https?://[^/?#]+/o/oauth2(/v2)?/auth(\?.*)?")
# The domains of Entra's clouds, as Microsoft's MSAL lists them. Regions and tenants have subdomains.
_ENTRA_DOMAINS = (
    "microsoftonline.com", "microsoftonline.us", "microsoftonline.de", "partner.microsoftonline.cn",
    "login.microsoft.com", "login.windows.net", "sts.windows.net", "login.chinacloudapi.cn",
    "login.usgovcloudapi.net", "sovcloud-identity.fr", "sovcloud-identity.de", "sovcloud-identity.sg",
    "ciamlogin.com",
)  # fmt: skip
_ENTRA_TOKEN_URL = re.compile(
    r"https?://(?:[^/?#]*@)?([^/?#:@]*?)\.?(?::[0-9]*)?/[^?#]*oauth2/v2\.0/token/?([?#].*)?", re.IGNORECASE
)
_ENTRA_ISSUER = re.compile(r"(https?://[^/?#]+)/([^/?#]+)/v2\.0/?")
_ANY_TENANT = "{tenantid}"
_OPENID_SCOPES = ("openid", "profile", "email", "offline_access")
_DEFAULT_SCOPE = ".default"
# Scopes are sent as one string, in which a separator inside a name would begin another scope.
_SCOPE_NAME = re.compile(r"[A-Za-z0-9_.:-]+")


def is_google(authorization_url: str) -> bool:
    return bool(_GOOGLE_AUTHORIZE.fullmatch(authorization_url))


def is_entra(token_url: str, *, names_cloud: bool) -> bool:
    """True if this is Entra's v2.0 token endpoint. Other services have the same path.

    `names_cloud` is whether the metadata has Entra's `cloud_instance_name`, which covers custom domains.
    """
    if not (match := _ENTRA_TOKEN_URL.fullmatch(token_url)):
        return False
    return names_cloud or any(f".{match[1].lower()}".endswith(f".{domain}") for domain in _ENTRA_DOMAINS)


def is_entra_alias(requested: str, advertised: str) -> bool:
    """True if two issuers differ only in their tenant.

    Asked for `organizations`, `common` or a tenant's domain, Entra's metadata names `{tenantid}` or an id.
    """
    first = _ENTRA_ISSUER.fullmatch(requested)
    second = _ENTRA_ISSUER.fullmatch(advertised)
    return bool(first and second and first[1] == second[1])


def is_tenant_of(issuer: str, claimed: str) -> bool:
    """True if `issuer` stands for every tenant of an Entra cloud, and `claimed` is one of them."""
    return _ANY_TENANT in issuer and is_entra_alias(issuer, claimed)


def entra_scopes(
    server: McpServerConfig, scopes: Sequence[str], extra_scopes: Sequence[str]
) -> tuple[str, ...]:
    """Return the scopes to ask Entra for, given the configured or advertised ones and any needed since.

    Entra takes no `resource`: a scope is `API/NAME`, and the token is for that API. So a server that could
    choose its scopes freely could get itself a token for another API, such as the user's mail.
    """
    api = _first_api(scopes)
    if not server.scopes and not _belong_to_server(scopes, server):
        raise OAuthError(
            "Entra decides by the scopes which API a token is for, and the gateway can't tell that those "
            "advertised are the server's own. Set the server's `scopes`, such as api://APP_ID/.default."
        )
    if server.auth == "client_credentials":
        return (f"{api}/{_DEFAULT_SCOPE}",) if api else tuple(scopes)
    # Entra refuses named scopes beside `.default`.
    if any(scope.rpartition("/")[2] == _DEFAULT_SCOPE for scope in scopes):
        extra_scopes = ()
    # A server's challenge may name a scope as its tokens do, without the API.
    added = [f"{api}/{scope}" if api and "/" not in scope else scope for scope in _api_scopes(extra_scopes)]
    allowed = (scope for scope in added if _scope_api(scope) == api and _is_one_scope(scope))
    return (*scopes, *allowed, "offline_access")


def entra_token_scopes(scopes: Sequence[str]) -> list[str]:
    """Return the scopes of the first API. A sign-in may cover several APIs, but a token can't."""
    api = _first_api(scopes)
    return [scope for scope in scopes if scope in _OPENID_SCOPES or _scope_api(scope) == api]


def _belong_to_server(scopes: Sequence[str], server: McpServerConfig) -> bool:
    """True if the scopes name an API, and only the one at the server's own address."""
    url = urlsplit(server.url)
    path = f"{url.scheme}://{url.netloc}{url.path}/"
    apis = [_scope_api(scope).rstrip("/") for scope in _api_scopes(scopes)]
    are_own = all("://" in api and path.startswith(f"{api}/") for api in apis)
    return bool(apis) and are_own and all(map(_is_one_scope, scopes))


def _is_one_scope(scope: str) -> bool:
    return bool(_SCOPE_NAME.fullmatch(scope.rpartition("/")[2]))


def _first_api(scopes: Sequence[str]) -> str:
    """Return the API of the first scope that has one. It is empty for Microsoft Graph's short names."""
    return next(map(_scope_api, _api_scopes(scopes)), "")


def _api_scopes(scopes: Sequence[str]) -> list[str]:
    return [scope for scope in scopes if scope not in _OPENID_SCOPES]


def _scope_api(scope: str) -> str:
    return scope.rpartition("/")[0]
