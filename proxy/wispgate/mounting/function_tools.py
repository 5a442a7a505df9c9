"""Makes a server tool of a function that `@tool` has marked, with a JSON Schema from its type hints."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CallContext, Tier
from wispgate.mounting import ToolOptions, tool_options_for
from wispgate.policy import LABELS
from wispgate.tools.definition import Tool
from wispgate.tools.json_schema.schema import Schema
from wispgate.tools.python import call_function


def build_function_tool(function: Callable[..., Any], default_timeout: float) -> Tool:
    """Build the tool, or raise a `ValueError` that says what to fix."""
    if not (options := tool_options_for(function)):
        raise ValueError("mark it with @wispgate.tool(tier=...)")
    name = function.__name__ if options.name is None else options.name
    _check_options(name, options)
    body = inspect.unwrap(function)
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise ValueError("a tool returns its result, so it can't yield")
    if isinstance(body, partial):
        raise ValueError(
            "a model could replace the arguments that a partial binds; use a closure or a method"
        )
    parameters = Parameters(function)
    schema = Schema(parameters.schema)

    async def validate(arguments: dict[str, Any]) -> str | None:
        """Check the schema and the types, so that nobody is asked to approve a call that can't be made."""
        if found := await schema.validate(arguments):
            return found
        try:
            parameters.decode(arguments)
        except ValueError as error:
            return str(error)
        return None

    async def handle(arguments: dict[str, Any], context: CallContext) -> Any:
        contexts = dict.fromkeys(parameters.context_names, context)
        return await call_function(function, **parameters.decode(arguments), **contexts)

    return Tool(
        spec=ToolSpec(name, inspect.getdoc(function) or "", schema.definition),
        tier=options.tier,
        labels=frozenset(options.labels),
        validate=validate,
        handler=handle,
        timeout=options.timeout or default_timeout,
        # Without the module, which is `__main__` or not by how the program was started.
        fingerprint=digest(name, options.tier, schema.definition, function.__qualname__),
    )


def _check_options(name: object, options: ToolOptions) -> None:
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z0-9_-]{1,64}", name)):
        raise ValueError("a tool's name is 1 to 64 letters, digits, _ or -; give it such a `name`")
    if options.tier not in get_args(Tier):
        raise ValueError(f"`tier` is one of {', '.join(get_args(Tier))}")
    if not (isinstance(options.labels, list | tuple | set | frozenset) and LABELS.issuperset(options.labels)):
        raise ValueError(f"`labels` is a list of any of {', '.join(sorted(LABELS))}")
    timeout = options.timeout
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ValueError("`timeout` is a number of seconds above zero")


class Parameters:
    """A function's parameters: their JSON Schema, and their values from a call's arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raise `ValueError` for a parameter that a model couldn't fill."""
        self.context_names: list[str] = []
        self._hints: dict[str, Any] = {}
        self._decoders: dict[str, msgspec.json.Decoder[Any]] = {}
        self._definitions: dict[str, Any] = {}
        declared = inspect.signature(function).parameters
        for parameter in declared.values():
            try:
                self._add(parameter, getattr(inspect.unwrap(function), "__globals__", {}))
            except (TypeError, ValueError, NameError, AttributeError, SyntaxError) as error:
                raise ValueError(f"the parameter `{parameter.name}` has no schema: {error}") from None

        # All at once, so that two classes of one name get a definition each.
        schemas, shared = msgspec.json.schema_components(
            self._hints.values(), schema_hook=self._pydantic_schema
        )
        properties = {
            name: schema | _default_keyword(declared[name])
            for name, schema in zip(self._hints, schemas, strict=True)
        }
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": properties,
            "required": [name for name in properties if declared[name].default is inspect.Parameter.empty],
            "additionalProperties": False,
        }
        self._define(shared)
        if self._definitions:
            self.schema["$defs"] = self._definitions

    def decode(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert the arguments, or raise `ValueError` for one that fits only the schema, like 02-30."""
        values = {}
        for name, value in arguments.items():
            try:
                values[name] = self._decoders[name].decode(msgspec.json.encode(value))
            except Exception as error:  # A class's own checks may raise anything.
                raise ValueError(f"$.{name}: {error}") from None
        return values

    def _add(self, parameter: inspect.Parameter, namespace: dict[str, Any]) -> None:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError("a tool takes named arguments, so do without *args, **kwargs and /")
        if parameter.annotation is parameter.empty:
            raise TypeError("give it a type hint")
        hint = _resolve_hint(parameter.annotation, namespace)
        if hint in (CallContext, CallContext | None):
            self.context_names.append(parameter.name)
            return
        hint = _with_description(hint)
        _, parts = msgspec.json.schema_components([hint], schema_hook=self._pydantic_schema)
        if CallContext.__name__ in parts:
            raise TypeError("a model would write this `CallContext`; give it a parameter of its own")
        self._hints[parameter.name] = hint
        self._decoders[parameter.name] = msgspec.json.Decoder(hint, dec_hook=_decode_pydantic)

    def _pydantic_schema(self, kind: type) -> dict[str, Any]:
        """Return a Pydantic model's schema. No other class that msgspec doesn't know says what it holds."""
        if not hasattr(kind, "model_json_schema"):
            raise TypeError(f"{kind.__name__} has no JSON form; use a JSON type, an enum or a dataclass")
        schema: dict[str, Any] = kind.model_json_schema()
        self._define(schema.pop("$defs", {}))
        return schema

    def _define(self, definitions: dict[str, Any]) -> None:
        for name, schema in definitions.items():
            if not _is_same_schema(self._definitions.setdefault(name, schema), schema):
                raise ValueError(f"two schemas are named {name}; rename one of the classes")


def _is_same_schema(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Compare enums by their values alone, since msgspec and Pydantic describe one enum differently."""
    if "enum" in first and "enum" in second:
        return set(map(repr, first["enum"])) == set(map(repr, second["enum"]))
    return first == second


def _resolve_hint(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Resolve one hint alone, since the return's hint may name what is imported only for type checkers."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    return get_type_hints(holder, namespace, {}, include_extras=True)["hint"]


def _with_description(hint: Any) -> Any:
    """Turn the text in an `Annotated` hint into its description."""
    _refuse_foreign_metadata(hint)
    if get_origin(hint) is not Annotated:
        return hint
    kind, *notes = get_args(hint)
    return Annotated[kind, *(msgspec.Meta(description=n) if isinstance(n, str) else n for n in notes)]


def _refuse_foreign_metadata(hint: Any) -> None:
    """Refuse another library's annotations, since one may be a constraint that would go unenforced."""
    for note in hint.__metadata__ if get_origin(hint) is Annotated else ():
        if not isinstance(note, str | msgspec.Meta):
            raise TypeError(f"`Annotated` takes a description or a msgspec.Meta, not {type(note).__name__}")
    for part in get_args(hint):
        _refuse_foreign_metadata(part)


def _default_keyword(parameter: inspect.Parameter) -> dict[str, Any]:
    """Return the schema's `default`, which only informs the model. The function applies its own."""
    if parameter.default is not parameter.empty and parameter.default is not None:
        with suppress(TypeError):
            return {"default": msgspec.json.decode(msgspec.json.encode(parameter.default))}
    return {}


def _decode_pydantic(kind: Any, value: Any) -> Any:
    return kind.model_validate_json(msgspec.json.encode(value))
