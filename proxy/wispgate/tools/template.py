"""Builds an HTTP tool's request from its templates, encoding each value for its place."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit, urlunsplit

from wispgate.config import HttpConfig
from wispgate.core.tool import ToolError, User
from wispgate.wire import json

_PLACEHOLDER = re.compile(r"\{([^{}\s\"]+)\}")
_CLAIM = "user.claims."
# httpx takes no longer URL, and encoding megabytes only to learn that would hold up the event loop.
_MAX_ENCODED_CHARS = 65_536
_PLAIN_IN_HEADER = "".join(map(chr, range(0x21, 0x7F))).replace("%", "").replace('"', "")


class RequestTemplate:
    def __init__(self, config: HttpConfig, parameters: dict[str, Any]) -> None:
        """Raises `ValueError` for a template that couldn't be filled safely."""
        self._config = config
        self._url = urlsplit(config.url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError("`url` must start with http:// or https:// and a host")
        if "{" in self._url.netloc:
            raise ValueError("a placeholder can't be part of the URL's host; put it after the first /")
        names = (name for t in (config.url, *config.headers.values()) for name in _PLACEHOLDER.findall(t))
        self._named = {name for name in names if not _is_the_users(name)}
        for name in self._named:
            if name not in parameters.get("properties", {}):
                raise ValueError(f"{{{name}}} is not user.id, user.claims.NAME or one of the `parameters`")

    def fill(self, arguments: dict[str, Any], user: User | None) -> tuple[str, dict[str, str], bytes | None]:
        """The URL, headers and body. Arguments that no placeholder takes go in the query or the body."""

        def expand(template: str, encode: Callable[[str], str]) -> str:
            return _PLACEHOLDER.sub(lambda match: encode(_short(_value(match[1], arguments, user))), template)

        segments = [(part, expand(part, _in_url)) for part in self._url.path.split("/")]
        for template, segment in segments:
            if segment != template and (not segment or {".", ".."} & set(re.split("%2F|%5C", segment))):
                raise ToolError(f"{template} can't be empty, `.` or `..`: it would change the URL's path.")
        query = expand(self._url.query, _in_url)
        headers = {
            name.lower(): expand(value, _in_header if _PLACEHOLDER.fullmatch(value) else _in_part_of_header)
            for name, value in self._config.headers.items()
        }

        rest = {name: value for name, value in arguments.items() if name not in self._named}
        fixed = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
        for name in rest:
            # Many servers merge query and body, and let the later of two values win.
            if name.lower().partition("[")[0] in fixed:
                raise ToolError(f"The argument {name!r} would replace a value that the tool's URL sets.")
        body = None
        if self._config.method in ("GET", "DELETE"):
            query = "&".join(filter(None, (query, _query(rest))))
        else:
            body = json.encode(rest)
            headers.setdefault("content-type", "application/json")
        path = "/".join(segment for _, segment in segments)
        return urlunsplit(self._url._replace(path=path, query=query)), headers, body


def _is_the_users(name: str) -> bool:
    return name == "user.id" or name.startswith(_CLAIM)


def _value(name: str, arguments: dict[str, Any], user: User | None) -> str:
    if not _is_the_users(name):
        if arguments.get(name) is None:
            raise ToolError(f"The argument {name!r} is needed.")
        return _text(arguments[name])
    if user is None:
        raise ToolError("This tool acts for a user, and the credential names none. Give the key a `user_id`.")
    value = user.id if name == "user.id" else user.claim(name.removeprefix(_CLAIM))
    # To many APIs, an empty filter means everyone's.
    if value in (None, ""):
        raise ToolError(f"This tool needs {name}, which the user's credential doesn't carry.")
    return _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def _short(text: str) -> str:
    if len(text) > _MAX_ENCODED_CHARS:
        raise ToolError(f"The arguments for a URL or header can't exceed {_MAX_ENCODED_CHARS} characters.")
    return text


def _query(arguments: dict[str, Any]) -> str:
    _short(_text(arguments))
    lists = {name: value if isinstance(value, list) else [value] for name, value in arguments.items()}
    pairs = [(name, _text(item)) for name, items in lists.items() for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)


def _in_url(text: str) -> str:
    return quote(text, safe="")


def _in_header(text: str) -> str:
    return quote(text, safe=_PLAIN_IN_HEADER)


def _in_part_of_header(text: str) -> str:
    """Beside other text, as in a cookie, a separator would start a field of its own."""
    return re.sub(r"[,;&\\]", lambda match: _in_url(match[0]), _in_header(text))
