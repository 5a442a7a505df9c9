"""Wraps the CEL library and works around its surprises. No other module imports it."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

_T = cel.Type
_TYPES = {"map": _T.Map(_T.STRING, _T.DYN), "list": _T.List(_T.STRING), "string": _T.STRING, "any": _T.DYN}
# A function that takes DYN compiles, but is never found when it is called.
_JSON_TYPES = (_T.STRING, _T.INT, _T.UINT, _T.DOUBLE, _T.BOOL, _T.NULL, _T.LIST, _T.MAP)
_COMPILE_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*)")
_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")


class Program:
    """A compiled CEL expression that gives a boolean. Every failure is a `ValueError`."""

    def __init__(self, source: str, names: Mapping[str, str], *, with_from_user: bool) -> None:
        self._environment = _environment(tuple(names.items()), with_from_user)
        try:
            self._expression = self._environment.compile(source)
        except RuntimeError as error:
            found = _COMPILE_ERROR.search(str(error))
            line = f" of its line {found[1]}" if found and "\n" in source else ""
            raise ValueError(f"{found[3]} (character {found[2]}{line})" if found else str(error)) from None
        if (result := self._expression.return_type()) not in (_T.BOOL, _T.DYN):
            raise ValueError(f"this gives {result.name().lower()}, not true or false; add a comparison")

    def run(self, values: Mapping[str, Any], from_user: Callable[[Any], bool]) -> bool:
        if _contains_nul(values):
            # The library ends a string there, so the rule would judge less than the tool is given.
            raise ValueError("a value holds a NUL character")
        functions = [cel.Function("from_user", [kind], False, from_user, _T.BOOL) for kind in _JSON_TYPES]
        try:
            result = self._expression.eval(self._environment.Activation(values, functions))
        except RuntimeError as error:
            raise ValueError(_STATUS.sub("", str(error))) from None
        # An error comes back as a value, and a truthy one.
        if result.type() == _T.ERROR:
            raise ValueError(_STATUS.sub("", result.value()))
        if result.type() != _T.BOOL:
            raise ValueError(f"it gave {result.type().name().lower()}, not true or false")
        return result.value() is True


@cache
def _environment(names: tuple[tuple[str, str], ...], with_from_user: bool) -> cel.Env:
    overloads = [cel.Overload(f"from_user_{kind.name()}", _T.BOOL, [kind]) for kind in _JSON_TYPES]
    return cel.NewEnv(
        variables={name: _TYPES[kind] for name, kind in names},
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
        functions=[cel.FunctionDecl("from_user", overloads)] if with_from_user else [],
    )


def _contains_nul(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_nul, value)) or any(map(_contains_nul, value.values()))
    if isinstance(value, list):
        return any(map(_contains_nul, value))
    return isinstance(value, str) and "\0" in value
