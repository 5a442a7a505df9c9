"""What stands between braces in the mock model's script."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from wispgate.wire import json

_PLACEHOLDER = re.compile(r"\{([\w-]+)((?:\.\w+)*)\}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_POSITION = re.compile(r"[0-9]{1,9}")
_ANY = msgspec.json.Decoder()
_DEEPEST = 128


class MissingFieldError(Exception):
    """Its text is what the model says in place of the step."""


@dataclass(frozen=True, slots=True)
class Placeholders:
    groups: Mapping[str, str]
    results: Mapping[str, str]
    """The latest of each tool, by its name, and the latest of all as `result`."""

    def fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.fill(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if not isinstance(value, str):
            return value
        if not (alone := _PLACEHOLDER.fullmatch(value)):
            return self.fill_text(value)
        found = self._look_up(alone)
        return msgspec.json.decode(found) if not alone[2] and _NUMBER.fullmatch(found) else found

    def fill_text(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: _as_text(self._look_up(match)), text)

    def _look_up(self, placeholder: re.Match[str]) -> Any:
        name, path = placeholder.groups()
        if not path:
            return self.groups.get(name, self.results["result"] if name == "result" else placeholder[0])
        if name not in self.results:
            return placeholder[0]
        try:
            result = json.decode(self.results[name].encode(), _ANY, max_depth=_DEEPEST)
        except ValueError:
            result = None
        try:
            return _field(result, path.split(".")[1:])
        except LookupError:
            error = result.get("error") if isinstance(result, dict) else None
            raise MissingFieldError(_as_text(error or f"I need {name}{path}, and have none yet.")) from None


def _field(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, dict):
        return _field(value[path[0]], path[1:])
    if not isinstance(value, list):
        raise LookupError
    if _POSITION.fullmatch(path[0]):
        return _field(value[int(path[0])], path[1:])
    return [_field(item, path) for item in value]


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(f"• {_as_text(item)}" for item in value) or "(none)"
    return value if isinstance(value, str) else json.encode(value).decode()
