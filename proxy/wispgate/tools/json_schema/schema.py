"""Validates a call's arguments against its tool's JSON Schema.

Nearly every check takes microseconds, and is done on the event loop. One that takes longer is abandoned
and repeated in a worker process.
"""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import jsonschema
import msgspec
from referencing import Registry

from wispgate.core import workers
from wispgate.core.units import KIB
from wispgate.tools.json_schema import patterns
from wispgate.tools.json_schema.dialects import draft_named_by, to_2020_12
from wispgate.tools.json_schema.tree import SchemaTree

_DIALECT: Any = jsonschema.Draft202012Validator
_Errors = Iterator[jsonschema.ValidationError]
_INLINE_SECONDS = 0.01
_INLINE_BYTES = 128 * KIB
# These keywords follow references outside the validator's own methods, where no deadline is checked.
_UNINTERRUPTIBLE = {"unevaluatedItems", "unevaluatedProperties"}

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class Schema:
    """A tool's compiled schema, in any dialect. Raises `ValueError` if the schema can't be applied."""

    def __init__(self, schema: dict[str, Any]) -> None:
        completed = {"type": "object", "properties": {}} | schema
        self.definition = to_2020_12(completed)
        """In draft 2020-12. This is what the gate applies, and what models and clients are shown."""
        self.as_written = {keyword: value for keyword, value in completed.items() if keyword != "$schema"}
        """For fingerprints, which must not change with the way that we translate."""
        _require_valid(self.definition)
        if self.definition.get("type") != "object":
            raise ValueError("`type` must be object, since a tool takes named arguments")
        # Find the schema's errors now, and not when a call first reaches them.
        tree = SchemaTree(self.definition)
        tree.finish()
        for node in tree.external_targets:
            _require_valid(node)
        for node in tree.nodes:
            for pattern in (*node.get("patternProperties", ()), node.get("pattern", "")):
                patterns.compile_pattern(pattern)
        self._is_interruptible = all(_UNINTERRUPTIBLE.isdisjoint(node) for node in tree.nodes)
        self._source = pickle.dumps(completed)  # YAML has values that JSON lacks.
        # Up to draft-04, 1.0 is no integer, which 2020-12 has no keyword to say.
        types = jsonschema.Draft4Validator if draft_named_by(schema.get("$schema")) <= 4 else _DIALECT
        # In an unfinished tree each `$ref` knows its target, which `_evaluated_names` needs.
        applied = self.definition if self._is_interruptible else SchemaTree(self.definition).root
        # With an empty registry, no `$ref` is ever fetched.
        self._validator = _validator_class(types.TYPE_CHECKER)(applied, registry=Registry())

    def validate_blocking(self, arguments: object) -> str | None:
        """Return what is wrong with the arguments, with no time limit. On the event loop, use `validate`."""
        errors = islice(self._validator.iter_errors(arguments), 5)
        return "; ".join(f"{error.json_path}: {_shorten(error.message)}" for error in errors) or None

    async def validate(self, arguments: dict[str, Any]) -> str | None:
        """Return what is wrong with the arguments. Those that take too long to check count as invalid."""
        try:
            with suppress(TimeoutError):
                return self._validate_inline(arguments)
            return await workers.run(validate_pickled, self._source, arguments)
        except workers.WorkLimitError as error:
            return f"checking them against the tool's schema {error}"
        except RecursionError:
            return "they are nested too deeply, or the tool's schema refers to itself without end"

    def _validate_inline(self, arguments: dict[str, Any]) -> str | None:
        """Validate on the event loop. Raises `TimeoutError` if that would take too long."""
        if not self._is_interruptible or len(msgspec.json.encode(arguments)) > _INLINE_BYTES:
            raise TimeoutError
        token = _deadline.set(time.perf_counter() + _INLINE_SECONDS)
        try:
            return self.validate_blocking(arguments)
        finally:
            _deadline.reset(token)


def validate_pickled(schema: bytes, arguments: dict[str, Any]) -> str | None:
    """Validate arguments against a pickled schema, in a worker process."""
    return _load_pickled(schema).validate_blocking(arguments)


@lru_cache(maxsize=32)
def _load_pickled(schema: bytes) -> Schema:
    return Schema(pickle.loads(schema))


def _require_valid(schema: dict[str, Any]) -> None:
    try:
        _DIALECT.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a JSON Schema at {error.json_path}: {error.message}") from None


def _shorten(message: str) -> str:
    """Cut the middle out of a long message, which quotes the value first and the problem last."""
    return message if len(message) < 300 else f"{message[:100]} ... {message[-150:]}"


def _time_left() -> float | None:
    """Return the seconds until the deadline, if there is one. Raises `TimeoutError` once it has passed."""
    if (deadline := _deadline.get()) is None:
        return None
    if (left := deadline - time.perf_counter()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    """Match as ECMA-262 does. jsonschema uses Python's `re`, whose `$` lets a newline through."""
    return patterns.compile_pattern(pattern).matches(text, _time_left())


def _pattern(validator: Any, source: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _matches(source, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {source!r}")


def _pattern_properties(validator: Any, schemas: dict[str, Any], value: Any, schema: Any) -> _Errors:
    for name in value if isinstance(value, dict) else ():
        for source, subschema in schemas.items():
            if _matches(source, name):
                yield from validator.descend(value[name], subschema, path=name)


def _additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        sources = schema.get("patternProperties", ())
        rest = {name: item for name, item in value.items() if not any(_matches(s, name) for s in sources)}
        declared = {"properties": schema.get("properties", {})}
        yield from _DIALECT.VALIDATORS["additionalProperties"](validator, subschema, rest, declared)


def _unevaluated_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, dict):
        evaluated = set(_evaluated_names(validator, value, schema))
        rest = {name: item for name, item in value.items() if name not in evaluated}
        yield from _DIALECT.VALIDATORS["unevaluatedProperties"](validator, subschema, rest, {})


def _evaluated_names(validator: Any, value: dict[str, Any], schema: Any) -> Iterator[str]:
    """Yield the names of the properties that a schema evaluates, itself or through its subschemas."""

    def accepts(subschema: Any, item: Any) -> bool:
        return next(validator.descend(item, subschema), None) is None

    if isinstance(schema, bool):
        return
    fallbacks = [schema[key] for key in ("additionalProperties", "unevaluatedProperties") if key in schema]
    for name, item in value.items():
        if (
            name in schema.get("properties", ())
            or any(_matches(source, name) for source in schema.get("patternProperties", ()))
            or any(accepts(fallback, item) for fallback in fallbacks)
        ):
            yield name
    applied = [subschema for name, subschema in schema.get("dependentSchemas", {}).items() if name in value]
    for keyword in ("allOf", "anyOf", "oneOf"):
        applied += [subschema for subschema in schema.get(keyword, ()) if accepts(subschema, value)]
    if "$ref" in schema:
        applied.append(schema["$ref"].target)
    if "if" in schema:
        branches = ("if", "then") if accepts(schema["if"], value) else ("else",)
        applied += [schema[keyword] for keyword in branches if keyword in schema]
    for subschema in applied:
        yield from _evaluated_names(validator, value, subschema)


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> _Errors:
    """Divide the numbers as they were written. With floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


def _unique_items(validator: Any, is_required: bool, value: Any, schema: Any) -> _Errors:
    """Find a repeated item in one pass, where jsonschema compares every pair of objects."""
    if is_required and isinstance(value, list):
        seen: dict[str, int] = {}
        for index, item in enumerate(value):
            _time_left()
            if (first := seen.setdefault(_canonical(item), index)) != index:
                yield jsonschema.ValidationError(f"has non-unique elements: items {first} and {index}")
                return


def _canonical(value: Any) -> str:
    """Return the same text for values that JSON Schema calls equal, such as 1 and 1.0, but not true."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name!r}:{_canonical(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _with_deadline(method: Callable[..., _Errors]) -> Callable[..., _Errors]:
    def checked(*arguments: Any, **keywords: Any) -> _Errors:
        _time_left()
        return method(*arguments, **keywords)

    return checked


@cache
def _validator_class(type_checker: Any) -> Any:
    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": _unevaluated_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    extended = jsonschema.validators.extend(_DIALECT, keywords, type_checker=type_checker)  # type: ignore[no-untyped-call]
    # Every subschema is applied through one of these two.
    extended.descend = _with_deadline(extended.descend)
    extended.iter_errors = _with_deadline(extended.iter_errors)
    return extended
