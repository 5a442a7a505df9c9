"""Redacts secrets from a value, by the name of their field and by patterns.

Patterns that might take more than linear time (ReDoS) use `regex`, which unlike `re` has a timeout.
"""

import fnmatch
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import regex

from wispgate.config.schema.settings import RedactConfig
from wispgate.core.sanitize import MASK, Secrets
from wispgate.wire import json

DEFAULT_FIELDS = (
    *("*password*", "*passwd", "*passphrase", "*secret", "*token", "*credential", "*credentials"),
    *("*api_key", "*secret_key", "*access_key", "*private_key", "*authorization", "*cookie"),
    *("*card_number", "cvv", "cvc", "otp", "ssn"),
)
# Each pattern is tried only on text that contains its key, which is far quicker to look for.
DEFAULT_PATTERNS = {
    "sk-": r"\bsk-[\w-]{20,}",
    "wgt-": r"\bwgt-[\w-]{20,}",
    "k_live_": r"\b[sr]k_live_\w{16,}",
    "gh": r"\bgh[pousr]_\w{30,}",
    "github_pat_": r"\bgithub_pat_\w{30,}",
    "xox": r"\bxox[abeprs]-[\w-]{10,}",
    "IA": r"\bA[KS]IA[A-Z0-9]{16}\b",
    "AIza": r"\bAIza[\w-]{35}",
    "eyJ": r"\beyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
    "Bearer ": r"\bBearer \K[\w.~+/=-]{16,}",
    "@": r"://[^\s/:@]*+:\K[^\s/@]++(?=@)",
    "PRIVATE KEY": r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)",
}

_MIN_SECRET_CHARS = 4
_NOT_IN_NAMES = str.maketrans("", "", "_-. ")
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_SCALAR = re.compile(rf"({_STRING})(\s*:\s*)?|-?[0-9][0-9.eE+-]*")
# name=, name:, "name": and, from JSON within JSON, \"name\":
_LABEL = re.compile(r"""(?<![\w.-])([\w.-]++)(?:(\\*+["'])\s*+|[ \t]*+)(=>?|:)\s*+""")
_OPENING_QUOTE = re.compile(r"""(\\*+)(["'])""")
_BRACKET = regex.compile(rf"""(?s){_STRING}|'(?:[^'\\]++|\\.)*+'|([\[{{])|([\]}}])""")
_BARE_JSON = re.compile(r"[^\s,\]}]*")
_QUERY_VALUE = re.compile(r"[^\s&]*")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class RedactionRules:
    """The compiled settings: which field names and patterns count as secret."""

    def __init__(self, settings: RedactConfig, secrets: Secrets) -> None:
        fields = [*(DEFAULT_FIELDS if settings.defaults else ()), *settings.fields]
        patterns = [*DEFAULT_PATTERNS.items()] if settings.defaults else []
        patterns += [("", pattern) for pattern in settings.patterns]
        self._names = re.compile("|".join(fnmatch.translate(_normalise(field)) for field in fields) or "(?!)")
        self.patterns = [(literal_part, regex.compile(pattern)) for literal_part, pattern in patterns]
        self.secrets = secrets
        self.timeout = settings.timeout

    def is_secret(self, name: str) -> bool:
        return self._names.match(_normalise(name)) is not None


class Redaction:
    """Redacts one value, and raises `TimeoutError` if that passes the rules' time limit."""

    def __init__(self, rules: RedactionRules) -> None:
        self._rules = rules
        self._deadline = time.monotonic() + rules.timeout
        self._cpu_deadline = time.thread_time() + rules.timeout
        self._argument_secrets: list[str] = []

    def add_secrets_from(self, arguments: str) -> None:
        """Also redact the secret values in a call's arguments, which an error or a result may quote."""
        try:
            values = set(self._secret_values(_decode(arguments)))
        except (ValueError, RecursionError):  # The gate refuses such arguments without quoting them.
            return
        values = {text for text in values if len(text) >= _MIN_SECRET_CHARS}
        forms = values | {repr(text)[1:-1] for text in values}
        self._argument_secrets = sorted(forms, key=len, reverse=True)

    def redact_value(self, value: Any) -> Any:
        match value:
            case dict():
                return {
                    self._mask_matches(name): MASK if self._rules.is_secret(name) else self.redact_value(item)
                    for name, item in zip(map(str, value), value.values(), strict=True)
                }
            case list() | tuple():
                return list(map(self.redact_value, value))
            case str() if ":" not in value and "=" not in value and "\\" not in value:
                # Most text is like this, and can't hide a secret under a name or in an escape.
                return self._mask_matches(value)
            case str():
                return self.redact_text(value, len(value))
            case int() | float() if self._mask_matches(str(value)) != str(value):
                return MASK
        return value

    def redact_text(self, text: str, min_length: int) -> str:
        """Return the redacted text: all of it, or a beginning that is longer than `min_length`."""
        pieces = []
        size = 0
        for piece in self._redact_json(text, min_length) if _is_json(text) else self._redact_prose(text):
            if size > min_length and min_length < len(text):
                break
            pieces.append(piece)
            size += len(piece)
        return "".join(pieces)

    def _redact_json(self, text: str, min_length: int) -> Iterator[str]:
        """Redact JSON as text, without decoding it whole, so that spacing and repeated names are kept."""
        offset = 0
        while scalar := _JSON_SCALAR.search(text, offset):
            yield text[offset : scalar.start()]
            literal = scalar[1] or scalar[0]
            colon = scalar[2]
            offset = scalar.end()
            found = _decode(literal) if scalar[1] else literal
            is_string_value = scalar[1] and not colon
            clean = self.redact_text(found, min_length) if is_string_value else self._mask_matches(found)
            yield literal if clean == found else json.encode(clean).decode()
            if colon and self._rules.is_secret(found):
                yield f'{colon}"{MASK}"'
                offset = self._end_of_value(text, offset, _BARE_JSON)
            elif colon:
                yield colon
        yield text[offset:]

    def _redact_prose(self, text: str) -> Iterator[str]:
        """Redact other text, including the values after labels such as `password=`."""
        text = self._mask_matches(text)
        offset = 0
        while label := _LABEL.search(text, offset):
            self._time_left()
            yield text[offset : label.end()]
            offset = label.end()
            if self._rules.is_secret(label[1]) and offset < len(text):
                bare = _BARE_JSON if label[2] else _REST_OF_LINE if label[3] == ":" else _QUERY_VALUE
                yield MASK
                offset = self._end_of_value(text, offset, bare)
        yield text[offset:]

    def _mask_matches(self, text: str) -> str:
        self._time_left()
        text = self._rules.secrets.scrub(text)
        for secret in self._argument_secrets:
            self._time_left()
            text = text.replace(secret, MASK)
        for literal_part, pattern in self._rules.patterns:
            if literal_part in text:
                text = pattern.sub(MASK, text, timeout=self._time_left())
        return text

    def _end_of_value(self, text: str, offset: int, bare: re.Pattern[str]) -> int:
        """Return where a value ends. A quote or bracket that is never closed takes the rest of the text."""
        if opening := _OPENING_QUOTE.match(text, offset):
            escapes, quote = opening.groups()
            body = rf".*?(?<!\\){escapes * 2}" if escapes else rf"(?:[^{quote}\\]++|\\.)*+"
            closing = regex.match(f"(?s){body}{quote}", text, pos=opening.end(), timeout=self._time_left())
            return closing.end() if closing else len(text)
        if text.startswith(("[", "{"), offset) and not text.startswith(MASK, offset):
            depth = 0
            for token in _BRACKET.finditer(text, offset, timeout=self._time_left()):
                depth += bool(token[1]) - bool(token[2])
                if not depth:
                    return token.end()
            return len(text)
        word = bare.match(text, offset + len(MASK) * text.startswith(MASK, offset))
        return word.end() if word else len(text)

    def _secret_values(self, value: Any, in_secret: bool = False) -> Iterator[str]:
        """Yield the values that are under a secret field's name, at any depth."""
        self._time_left()
        match value:
            case dict():
                for name, item in value.items():
                    yield from self._secret_values(item, in_secret or self._rules.is_secret(name))
            case list():
                for item in value:
                    yield from self._secret_values(item, in_secret)
            case str() | int() if in_secret and not isinstance(value, bool):
                yield str(value)

    def _time_left(self) -> float:
        """Return the seconds left, or raise `TimeoutError`.

        The limit is on CPU time, so that a busy machine doesn't cost the log its contents. That clock is slow
        to read, so it is read only when the wall clock has run out.
        """
        if (left := self._deadline - time.monotonic()) <= 0:
            if (left := self._cpu_deadline - time.thread_time()) <= 0:
                raise TimeoutError
            self._deadline = time.monotonic() + left
        return left


def _normalise(name: str) -> str:
    """Normalise a field's name, so that api_key, apiKey and API-Key are the same."""
    return name.translate(_NOT_IN_NAMES).lower()


def _decode(text: str) -> Any:
    return msgspec.json.decode(json.replace_lone_surrogates(text.encode()))


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        msgspec.json.decode(json.replace_lone_surrogates(text.encode()), type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True
