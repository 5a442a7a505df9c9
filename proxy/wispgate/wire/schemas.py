"""Rewrites JSON Schemas into the subset that a model's API takes.

What a rewrite takes out goes into the description, so the model still knows of it. The gate checks calls
against the original schema.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct

from wispgate.core.errors import bad_request
from wispgate.core.profile import Profile
from wispgate.core.units import MIB
from wispgate.wire import json
from wispgate.wire.fields import parse_raw

Schema = dict[str, Any]

_SCHEMA_KEYWORDS = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_SCHEMA_LIST_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_REFERENCE_KEYWORDS = ("$ref", "$defs", "definitions", "$schema", "$id")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = ("enum", "const", "not")
# OpenAI compiles patterns with Python's `re`, which lacks these parts of JavaScript's syntax.
_JAVASCRIPT_ONLY = re.compile(r"\\[pPu]\{|\\k<|\\c[A-Za-z]|\(\?<[^=!]|\[\^\]|\\[wds]-[^\]]{1,100}\]")
_STRICT_FORMATS = (
    "date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid",
)  # fmt: skip
_TYPE_NAMES = {
    str: "string", int: "number", float: "number", bool: "boolean", dict: "object", list: "array",
    type(None): "null",
}  # fmt: skip
_ALL_TYPES = list(dict.fromkeys(_TYPE_NAMES.values()))
_MAX_DEPTH = 100
# References can double a schema's size at each level.
_MAX_INLINED_BYTES = MIB // 2
# More than a model's context could hold, with their descriptions.
_MAX_SUBSCHEMAS = 30_000
_MAX_MERGED_BYTES = 2 * MIB
_MAX_CACHED_BYTES = MIB // 4


class _Subset(Struct, frozen=True):
    """The keys of a profile that are about schemas, as a cache key."""

    level: str = "any"
    keywords: tuple[str, ...] = ()
    strict_keywords: tuple[str, ...] = ()
    argument_names: str = ""


def fit_schemas(fields: dict[str, Any], profile: Profile) -> None:
    """Rewrite the schemas of a request's tools and of its structured output, in any of the APIs."""
    subset = _Subset(
        profile.schemas,
        tuple(profile.unsupported_keywords),
        tuple(profile.unsupported_strict_keywords),
        profile.argument_names,
    )
    if fields.get("tools") and subset != _Subset():
        tools = json.encode(fields["tools"])
        fit = _fit_tools_cached if len(tools) <= _MAX_CACHED_BYTES else _fit_tools
        fields["tools"] = fit(tools, subset)
    if subset.strict_keywords:
        rewriter = _Rewriter(_Subset(strict_keywords=subset.strict_keywords))
        for name in fields.keys() & {"response_format", "text", "output_config"}:
            match fields[name] if isinstance(fields[name], dict) else parse_raw(fields[name]):
                case ({"json_schema": parent} | {"format": parent}) as value if _has_schema(parent):
                    schema = rewriter.output_schema(parent["schema"])
                    inner = "format" if "format" in value else "json_schema"
                    fields[name] = value | {inner: parent | {"schema": schema}}


def _has_schema(parent: Any) -> bool:
    return isinstance(parent, dict) and isinstance(parent.get("schema"), dict)


def _fit_tools(encoded: bytes, subset: _Subset) -> Raw:
    tools = parse_raw(Raw(encoded))
    rewriter = _Rewriter(subset)
    for tool in tools or ():
        if subset.level not in ("any", "object") and isinstance(tool.get("function"), dict):
            tool["function"]["parameters"] = tool["function"].get("parameters") or {}
        namespaced = tool["tools"] if isinstance(tool.get("tools"), list) else []
        for parent in (tool, tool.get("function"), *namespaced):
            for name in ("parameters", "input_schema") if isinstance(parent, dict) else ():
                if isinstance(parent.get(name), dict):
                    parent[name] = rewriter.tool_schema(parent[name], is_strict=bool(parent.get("strict")))
    return Raw(json.encode(tools))


# Every round and turn of a conversation has the same tools.
_fit_tools_cached: Callable[[bytes, _Subset], Raw] = lru_cache(32)(_fit_tools)


class _Rewriter:
    """Rewrites the schemas of one request, which share the limits on that work."""

    def __init__(self, subset: _Subset) -> None:
        self._subset = subset
        self._inline_budget = _MAX_INLINED_BYTES
        self._subschemas = 0
        self._merged_bytes = 0

    def tool_schema(self, schema: Schema, *, is_strict: bool) -> Schema:
        self._count_subschemas(schema)
        level = self._subset.level
        needs_merging = level != "any" and any(name in schema for name in (*_COMBINATORS, "$ref"))
        # Merging moves the branches, into which references may point.
        if level in ("plain", "typed") or needs_merging:
            schema = self._inline(schema, schema, ("#",), 0)
        if level != "any":
            choices = {name: schema[name] for name in ("anyOf", "oneOf") if name in schema}
            schema = _merge_branches(schema, self._count_merged) | {"type": "object"}
            if choices:
                _add_description(schema, f"The arguments must also match: {_to_json(choices)}")
            _move_to_description(schema, *_REFUSED_AT_ROOT)
        if level not in ("any", "object"):
            schema.setdefault("properties", {})
            if schema.get("required") == [] and not is_strict:
                del schema["required"]
        schema = self._fit(schema, is_strict, 0)
        if self._subset.argument_names:
            _describe_odd_arguments(schema, self._subset.argument_names)
        return schema

    def output_schema(self, schema: Schema) -> Schema:
        self._count_subschemas(schema)
        return self._fit(schema, is_strict=True, depth=0)

    def _count_subschemas(self, schema: Schema) -> None:
        """Refuse a request with too many subschemas, before the slow work on them begins."""
        self._count(1)
        pending = [schema]
        while pending:
            for name, value in pending.pop().items():
                if name in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                    inner = list(value.values())
                elif name in _SCHEMA_LIST_KEYWORDS or name in _SCHEMA_KEYWORDS:
                    inner = value if isinstance(value, list) else [value]
                else:
                    continue
                self._count(len(inner))
                pending += [item for item in inner if isinstance(item, dict)]

    def _count(self, subschemas: int) -> None:
        self._subschemas += subschemas
        if self._subschemas > _MAX_SUBSCHEMAS:
            message = f"The schemas have more than {_MAX_SUBSCHEMAS} parts, too many to adapt for this model."
            raise bad_request(message, "tools")

    def _count_merged(self, branches: list[Any]) -> None:
        self._merged_bytes += len(json.encode(branches))
        if self._merged_bytes > _MAX_MERGED_BYTES:
            message = "The `allOf`, `anyOf` and `oneOf` at the roots of the schemas are too large to merge."
            raise bad_request(message, "tools")

    def _inline(self, schema: Schema, root: Schema, entered: tuple[str, ...], depth: int) -> Schema:
        """Replace each `$ref` with what it points to."""
        if self._inline_budget < 0 or depth > _MAX_DEPTH:
            raise bad_request("The tools' schemas are too large with their `$ref`s written out.", "tools")
        copy = {name: value for name, value in schema.items() if name not in _REFERENCE_KEYWORDS}
        if isinstance(reference := schema.get("$ref"), str):
            # A schema that holds itself can't be written out, so there any object will do.
            target = {"type": "object"} if reference in entered else _resolve_pointer(root, reference)
            self._inline_budget -= len(json.encode(target))
            self._count_subschemas(target)
            return self._inline(target | copy, root, (*entered, reference), depth + 1)
        return _map_subschemas(copy, lambda inner: self._inline(inner, root, entered, depth + 1))

    def _fit(self, schema: Schema, is_strict: bool, depth: int) -> Schema:
        if depth > _MAX_DEPTH:
            raise bad_request(f"A schema is nested more than {_MAX_DEPTH} levels deep.", "tools")
        level = self._subset.level
        schema = dict(schema)
        types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        if level != "any":
            _upgrade_draft(schema)
        if level not in ("any", "object"):
            if "array" in types:
                schema.setdefault("items", {})
            if _JAVASCRIPT_ONLY.search(str(schema.get("pattern", ""))):
                _move_to_description(schema, "pattern")
            by_pattern = schema.get("patternProperties")
            if isinstance(by_pattern, dict) and any(map(_JAVASCRIPT_ONLY.search, by_pattern)):
                _move_to_description(schema, "patternProperties", "additionalProperties")
        if level in ("plain", "typed") and "object" in types:
            schema.setdefault("properties", {})
        _remove_keywords(schema, self._subset.keywords)
        if is_strict and (refused := self._subset.strict_keywords):
            # An API that refuses `format` there still takes the common ones.
            kept = "format" if schema.get("format") in _STRICT_FORMATS else None
            _remove_keywords(schema, tuple(name for name in refused if name != kept))
            if schema.get("properties"):
                schema.setdefault("additionalProperties", False)
        # Last, or a description that quotes descriptions would double in size at each level.
        schema = _map_subschemas(schema, lambda inner: self._fit(inner, is_strict, depth + 1))
        if level == "typed":
            _add_types(schema)
        return schema


def _map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Copy a schema, with each schema directly inside it changed."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for name, value in schema.items():
        if isinstance(value, list) and name in (*_SCHEMA_LIST_KEYWORDS, "items"):
            copy[name] = [changed(item) for item in value]
        elif isinstance(value, dict) and name in _SCHEMA_MAP_KEYWORDS:
            copy[name] = {key: changed(item) for key, item in value.items()}
        elif name in _SCHEMA_KEYWORDS:
            copy[name] = changed(value)
    return copy


def _merge_branches(schema: Schema, count: Callable[[list[Any]], None]) -> Schema:
    """Turn `allOf`, `anyOf` and `oneOf` at the root into one object that has every branch's properties."""
    merged = {name: value for name, value in schema.items() if name not in _COMBINATORS}
    for combinator in _COMBINATORS:
        if not isinstance(given := schema.get(combinator), list):
            continue
        count(given)
        branches = [_merge_branches(item, count) for item in given if isinstance(item, dict)]
        variants: dict[str, dict[bytes, Any]] = {}
        for branch in branches:
            for name, inner in _properties(branch).items():
                variants.setdefault(name, {})[json.encode(inner)] = inner
        joiner = "allOf" if combinator == "allOf" else "anyOf"
        properties = {
            name: next(iter(found.values())) if len(found) == 1 else {joiner: list(found.values())}
            for name, found in variants.items()
        }
        merged["properties"] = properties | _properties(merged)

        required_by_branch = [_required(branch) for branch in branches]
        required = [name for names in required_by_branch for name in names]
        if combinator != "allOf":
            common = set(required).intersection(*required_by_branch)
            required = [name for name in required if name in common]
        if required:
            merged["required"] = list(dict.fromkeys(_required(merged) + required))
    return merged


def _upgrade_draft(schema: Schema) -> None:
    """Rewrite the forms of older drafts that are not valid in 2020-12, which providers check against."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    upgrade_exclusive_bounds(schema)


def upgrade_exclusive_bounds(schema: Schema) -> None:
    """Turn draft-04's boolean `exclusiveMinimum` and `exclusiveMaximum` into the bounds themselves."""
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)


def _add_types(schema: Schema) -> None:
    """Give each property a `type`, or else an `anyOf`, never both, and require only listed properties."""
    properties = _properties(schema)
    for name, inner in properties.items():
        inner = properties[name] = inner if isinstance(inner, dict) else {}
        if isinstance(inner.get("anyOf"), list):
            shared = {"type": inner.pop("type")} if "type" in inner else {}
            inner["anyOf"] = [shared | item for item in inner["anyOf"] if isinstance(item, dict)]
        elif "type" not in inner:
            types = _ALL_TYPES
            if isinstance(inner.get("enum"), list):
                kinds = dict.fromkeys(map(type, inner["enum"]))
                types = list(dict.fromkeys(_TYPE_NAMES[kind] for kind in kinds))
            inner |= {"type": types[0]} if len(types) == 1 else {"anyOf": [{"type": item} for item in types]}
    if unlisted := [name for name in _required(schema) if name not in properties]:
        schema["required"] = [name for name in _required(schema) if name in properties]
        _add_description(schema, _to_json({"required": unlisted}))


def _remove_keywords(schema: Schema, keywords: tuple[str, ...]) -> None:
    """Express these keywords with another keyword where there is one, and else in the description."""
    if "oneOf" in keywords and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "const" in keywords and "const" in schema:
        schema["enum"] = [schema.pop("const")]
    _move_to_description(schema, *keywords)


def _describe_odd_arguments(schema: Schema, pattern: str) -> None:
    properties = _properties(schema)
    if odd := {name: inner for name, inner in properties.items() if not re.fullmatch(pattern, name)}:
        required = [name for name in _required(schema) if name in odd]
        schema["properties"] = {name: inner for name, inner in properties.items() if name not in odd}
        schema["required"] = [name for name in _required(schema) if name not in odd]
        schema.pop("additionalProperties", None)
        more = _to_json({"properties": odd, "required": required})
        _add_description(schema, f"It also takes these arguments: {more}")


def _move_to_description(schema: Schema, *keywords: str) -> None:
    if moved := {name: schema.pop(name) for name in keywords if name in schema}:
        _add_description(schema, _to_json(moved))


def _add_description(schema: Schema, text: str) -> None:
    schema["description"] = f"{schema['description']}\n\n{text}" if schema.get("description") else text


def _properties(schema: Schema) -> Schema:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _required(schema: Schema) -> list[str]:
    found = schema.get("required")
    return [name for name in found if isinstance(name, str)] if isinstance(found, list) else []


def _to_json(value: Any) -> str:
    return json.encode(value).decode()


def _resolve_pointer(root: Any, reference: str) -> Schema:
    """Follow a JSON pointer. One that leads outside the schema, or nowhere, allows anything."""
    node = root if reference.startswith("#/") else None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list) and step.isdecimal() and len(step) < 9 and int(step) < len(node):
            node = node[int(step)]
        else:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}
