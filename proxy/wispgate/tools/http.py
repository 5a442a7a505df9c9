"""HTTP tools: the handler, the template that builds its request, and the signed identity token."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit, urlunsplit

import httpx

from wispgate.config import HttpConfig
from wispgate.core.tool import CallContext, Handler, OutcomeUnknownError, ToolError, User
from wispgate.net.clients import HttpClients
from wispgate.wire import json

if TYPE_CHECKING:
    from wispgate.access.auth.tool_signing import ToolCallSigner

_NOT_SENT_ERRORS = (httpx.ConnectError, httpx.ProxyError, httpx.LocalProtocolError, httpx.InvalidURL)
# A proxy in front of the API gave up, perhaps after the API acted.
_OUTCOME_UNKNOWN_STATUSES = (502, 504)
_PLACEHOLDER = re.compile(r"\{([^{}\s\"]+)\}")
_CLAIM_PREFIX = "user.claims."
# httpx takes no longer URL, and encoding megabytes only to learn that would hold up the event loop.
_MAX_ENCODED_CHARS = 65_536
_IDENTITY_HEADER = "x-wispgate-identity"
_SAFE_IN_HEADER = "".join(map(chr, range(0x21, 0x7F))).replace("%", "").replace('"', "")
_encode_for_header = partial(quote, safe=_SAFE_IN_HEADER)
_encode_for_url = partial(quote, safe="")


def http_handler(
    name: str,
    config: HttpConfig,
    parameters: dict[str, Any],
    clients: HttpClients,
    max_result: int,
    signer: "ToolCallSigner | None",
) -> Handler:
    """Build the handler of an HTTP tool. Raises `ValueError` if its config is unsafe."""
    template = RequestTemplate(config, parameters)
    identity = SignedIdentity(name, config, signer) if signer and config.auth == "signed" else None

    async def handle(arguments: dict[str, Any], context: CallContext) -> Any:
        url, headers, body = template.fill(arguments, context.user)
        # Uncompressed, so that the limit on a result holds before it is in memory.
        headers = {"idempotency-key": context.call_id, "accept-encoding": "identity"} | headers
        token = identity.attach(headers, url, context) if identity else ""
        content = bytearray()
        try:
            async with clients.tools.stream(config.method, url, headers=headers, content=body) as response:
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > max_result:
                        break
        except _NOT_SENT_ERRORS as error:
            raise ToolError(
                f"The request could not be sent to the tool's API ({type(error).__name__})."
            ) from None
        except httpx.HTTPError:
            raise OutcomeUnknownError("The connection to the tool's API broke.") from None

        text = content.decode(response.encoding or "utf-8", errors="replace")
        if signer:
            text = signer.scrub(text, sent=token)
        if len(content) > max_result:
            # Pad it back, so that a truncated body still exceeds the limit after decoding and masking.
            text = text.ljust(len(content))
        if response.is_success:
            return text or {"status": response.status_code}
        failure = OutcomeUnknownError if response.status_code in _OUTCOME_UNKNOWN_STATUSES else ToolError
        raise failure(f"The tool's API answered {response.status_code}: {text}".removesuffix(": "))

    return handle


class RequestTemplate:
    """Builds an HTTP tool's request from its templates, encoding each value for its position."""

    def __init__(self, config: HttpConfig, parameters: dict[str, Any]) -> None:
        """Raises `ValueError` for a template that couldn't be filled safely."""
        self._config = config
        self._url = urlsplit(config.url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError("`url` must start with http:// or https:// and a host")
        if "{" in self._url.netloc:
            raise ValueError("a placeholder can't be part of the URL's host; put it after the first /")
        names = _PLACEHOLDER.findall(" ".join([config.url, *config.headers.values()]))
        self._placeholder_arguments = {name for name in names if not _is_user_placeholder(name)}
        for name in self._placeholder_arguments:
            if name not in parameters.get("properties", {}):
                raise ValueError(f"{{{name}}} is not user.id, user.claims.NAME or one of the `parameters`")

    def fill(self, arguments: dict[str, Any], user: User | None) -> tuple[str, dict[str, str], bytes | None]:
        """Return the URL, headers and body. Arguments without a placeholder go in the query or the body."""

        def expand(template: str, encode: Callable[[str], str]) -> str:
            return _PLACEHOLDER.sub(
                lambda match: encode(_require_short(_placeholder_value(match[1], arguments, user))), template
            )

        segments = [(part, expand(part, _encode_for_url)) for part in self._url.path.split("/")]
        for template, segment in segments:
            if segment != template and (not segment or {".", ".."} & set(re.split("%2F|%5C", segment))):
                raise ToolError(f"{template} can't be empty, `.` or `..`: it would change the URL's path.")
        query = expand(self._url.query, _encode_for_url)
        headers = {
            name.lower(): expand(
                value, _encode_for_header if _PLACEHOLDER.fullmatch(value) else _encode_for_header_part
            )
            for name, value in self._config.headers.items()
        }

        rest = {name: value for name, value in arguments.items() if name not in self._placeholder_arguments}
        fixed = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
        for name in rest:
            # Many servers merge query and body, and let the later of two values win.
            if name.lower().partition("[")[0] in fixed:
                raise ToolError(f"The argument {name!r} would replace a value that the tool's URL sets.")
        body = None
        if self._config.method in ("GET", "DELETE"):
            query = "&".join(filter(None, (query, _encode_query(rest))))
        else:
            body = json.encode(rest)
            headers.setdefault("content-type", "application/json")
        path = "/".join(segment for _, segment in segments)
        return urlunsplit(self._url._replace(path=path, query=query)), headers, body


class SignedIdentity:
    """Implements `auth: signed`: a token that tells an HTTP tool's API who is calling."""

    def __init__(self, tool: str, config: HttpConfig, signer: "ToolCallSigner") -> None:
        """Raises `ValueError` if the tool's own headers leave no place for the token."""
        self._tool = tool
        self._method = config.method
        self._signer = signer
        taken = {name.lower() for name in config.headers}
        if _IDENTITY_HEADER in taken:
            raise ValueError("with `auth: signed`, X-Wispgate-Identity is the gateway's to set; remove it")
        try:
            url = httpx.URL(config.url)
        except httpx.InvalidURL:
            raise ValueError("`url` is not a valid URL; check its host and port") from None
        self._audience = f"{url.scheme}://{url.netloc.decode()}"
        # A password in the URL is sent as `Authorization` too.
        self._has_own_credential = "authorization" in taken or bool(url.userinfo)

    def attach(self, headers: dict[str, str], url: str, context: CallContext) -> str:
        """Add a new token to the headers, and return it."""
        claims = {
            "aud": self._audience,
            "sub": context.user and context.user.id,
            "claims": context.user and dict(context.user.claims),
            "key_id": context.key_id,
            "tool": self._tool,
            "call_id": context.call_id,
            "run_id": context.run_id,
            "approver": context.approver,
            # Named as in DPoP. They tell apart APIs that share an origin.
            "htm": self._method,
            "htu": self._audience + httpx.URL(url).raw_path.decode().partition("?")[0],
        }
        token = self._signer.sign({name: value for name, value in claims.items() if value is not None})
        if self._has_own_credential:
            headers[_IDENTITY_HEADER] = token
        else:
            headers["authorization"] = f"Bearer {token}"
        return token


def _is_user_placeholder(name: str) -> bool:
    return name == "user.id" or name.startswith(_CLAIM_PREFIX)


def _placeholder_value(name: str, arguments: dict[str, Any], user: User | None) -> str:
    if not _is_user_placeholder(name):
        if arguments.get(name) is None:
            raise ToolError(f"The argument {name!r} is needed.")
        return _to_text(arguments[name])
    if user is None:
        raise ToolError("This tool acts for a user, and the credential names none. Give the key a `user_id`.")
    value = user.id if name == "user.id" else user.claim(name.removeprefix(_CLAIM_PREFIX))
    # To many APIs, an empty filter means everyone's.
    if value in (None, ""):
        raise ToolError(f"This tool needs {name}, which the user's credential doesn't carry.")
    return _to_text(value)


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def _require_short(text: str) -> str:
    if len(text) > _MAX_ENCODED_CHARS:
        raise ToolError(f"The arguments for a URL or header can't exceed {_MAX_ENCODED_CHARS} characters.")
    return text


def _encode_query(arguments: dict[str, Any]) -> str:
    _require_short(_to_text(arguments))
    lists = {name: value if isinstance(value, list) else [value] for name, value in arguments.items()}
    pairs = [(name, _to_text(item)) for name, items in lists.items() for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)


def _encode_for_header_part(text: str) -> str:
    """Encode separators too: beside other text, as in a cookie, one would start a new field."""
    return re.sub(r"[,;&\\]", lambda match: _encode_for_url(match[0]), _encode_for_header(text))
