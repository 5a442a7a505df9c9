"""Takes secrets out of a value, by the name that they go under and by their look.

Whatever might take more than linear time is matched by `regex`, which can give up, unlike `re`.
"""

import fnmatch
import re
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import regex

from wispgate.config.schema import Redact
from wispgate.core.secrets import MASK, Secrets
from wispgate.wire import json

DEFAULT_FIELDS = (
    *("*password*", "*passwd", "*passphrase", "*secret", "*token", "*credential", "*credentials"),
    *("*api_key", "*secret_key", "*access_key", "*private_key", "*authorization", "*cookie"),
    *("*card_number", "cvv", "cvc", "otp", "ssn"),
)
# Each is tried only on text that holds its clue, which is far quicker to look for.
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

_SHORTEST_ECHO = 4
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


class Rules:
    def __init__(self, settings: Redact, secrets: Secrets) -> None:
        fields = [*(DEFAULT_FIELDS if settings.defaults else ()), *settings.fields]
        patterns = [*DEFAULT_PATTERNS.items()] if settings.defaults else []
        patterns += [("", pattern) for pattern in settings.patterns]
        self._names = re.compile("|".join(fnmatch.translate(_bare(field)) for field in fields) or "(?!)")
        self.patterns = [(clue, regex.compile(pattern)) for clue, pattern in patterns]
        self.secrets, self.timeout = secrets, settings.timeout

    def hides(self, name: str) -> bool:
        return self._names.match(_bare(name)) is not None


class Redaction:
    """The work on one value. Past the rules' time limit it raises `TimeoutError`."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._deadline = time.monotonic() + rules.timeout
        self._cpu_deadline = time.thread_time() + rules.timeout
        self._echoes: list[str] = []

    def beware_of(self, arguments: str) -> None:
        """Also take out what is hidden in a call's arguments, which an error or a result may quote."""
        try:
            hidden = set(self._hidden_in(msgspec.json.decode(json.mend_surrogates(arguments.encode()))))
        except (ValueError, RecursionError):  # The gate refuses such arguments without quoting them.
            return
        forms = {form for text in hidden for form in (text, repr(text)[1:-1]) if len(text) >= _SHORTEST_ECHO}
        self._echoes = sorted(forms, key=len, reverse=True)

    def value(self, value: Any) -> Any:
        match value:
            case dict():
                return {
                    self._by_look(str(name)): MASK if self._rules.hides(str(name)) else self.value(item)
                    for name, item in value.items()
                }
            case list() | tuple():
                return list(map(self.value, value))
            case str() if ":" not in value and "=" not in value and "\\" not in value:
                # Most text is so, and can hide nothing under a name or an escape.
                return self._by_look(value)
            case str():
                return self.text(value, len(value))
            case int() | float() if self._by_look(str(value)) != str(value):
                return MASK
        return value

    def text(self, text: str, wanted: int) -> str:
        """The text redacted: all of it, or a beginning that is longer than `wanted`."""
        pieces, size = [], 0
        for piece in self._json(text, wanted) if _is_json(text) else self._prose(text):
            if size > wanted and wanted < len(text):
                break
            pieces.append(piece)
            size += len(piece)
        return "".join(pieces)

    def _json(self, text: str, wanted: int) -> Iterator[str]:
        """Works on the text and not on its value, so that spacing and repeated names stay as they were."""
        at = 0
        while scalar := _JSON_SCALAR.search(text, at):
            yield text[at : scalar.start()]
            literal, colon, at = scalar[1] or scalar[0], scalar[2], scalar.end()
            found = msgspec.json.decode(json.mend_surrogates(literal.encode())) if scalar[1] else literal
            clean = self.text(found, wanted) if scalar[1] and not colon else self._by_look(found)
            yield literal if clean == found else json.encode(clean).decode()
            if colon and self._rules.hides(found):
                yield f'{colon}"{MASK}"'
                at = self._end_of_value(text, at, _BARE_JSON)
            elif colon:
                yield colon
        yield text[at:]

    def _prose(self, text: str) -> Iterator[str]:
        text, at = self._by_look(text), 0
        while label := _LABEL.search(text, at):
            self._time_left()
            yield text[at : label.end()]
            at = label.end()
            if self._rules.hides(label[1]) and at < len(text):
                bare = _BARE_JSON if label[2] else _REST_OF_LINE if label[3] == ":" else _QUERY_VALUE
                yield MASK
                at = self._end_of_value(text, at, bare)
        yield text[at:]

    def _by_look(self, text: str) -> str:
        self._time_left()
        text = self._rules.secrets.scrub(text)
        for echo in self._echoes:
            self._time_left()
            text = text.replace(echo, MASK)
        for clue, pattern in self._rules.patterns:
            if clue in text:
                text = pattern.sub(MASK, text, timeout=self._time_left())
        return text

    def _end_of_value(self, text: str, at: int, bare: re.Pattern[str]) -> int:
        """A quote or bracket that is never closed takes the rest of the text."""
        if opening := _OPENING_QUOTE.match(text, at):
            escapes, quote = opening.groups()
            rest = (
                rf"(?s).*?(?<!\\){escapes * 2}{quote}" if escapes else rf"(?s)(?:[^{quote}\\]++|\\.)*+{quote}"
            )
            closing = regex.match(rest, text, pos=opening.end(), timeout=self._time_left())
            return closing.end() if closing else len(text)
        if text.startswith(("[", "{"), at) and not text.startswith(MASK, at):
            depth = 0
            for token in _BRACKET.finditer(text, at, timeout=self._time_left()):
                depth += bool(token[1]) - bool(token[2])
                if not depth:
                    return token.end()
            return len(text)
        word = bare.match(text, at + len(MASK) * text.startswith(MASK, at))
        return word.end() if word else len(text)

    def _hidden_in(self, value: Any, hidden: bool = False) -> Iterator[str]:
        self._time_left()
        match value:
            case dict():
                for name, item in value.items():
                    yield from self._hidden_in(item, hidden or self._rules.hides(name))
            case list():
                for item in value:
                    yield from self._hidden_in(item, hidden)
            case str() | int() if hidden and not isinstance(value, bool):
                yield str(value)

    def _time_left(self) -> float:
        """CPU time counts, so that a busy machine doesn't cost the log its contents. It is slow to read."""
        if (left := self._deadline - time.monotonic()) <= 0:
            if (left := self._cpu_deadline - time.thread_time()) <= 0:
                raise TimeoutError
            self._deadline = time.monotonic() + left
        return left


def _bare(name: str) -> str:
    """So that api_key, apiKey and API-Key are one name."""
    return name.translate(_NOT_IN_NAMES).lower()


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        msgspec.json.decode(json.mend_surrogates(text.encode()), type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True
