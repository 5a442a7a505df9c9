"""Translates between dialects of JSON Schema.

Tools come with schemas in every draft and in OpenAPI 3.0's dialect, often mixed and seldom declared. Each
older form is recognised by its shape, and rewritten as draft 2020-12, the only one that we apply.
"""

import json
import re
from typing import Any

import jsonschema
import regress

from wispgate.tools.json_schema.tree import Node, SchemaTree
from wispgate.wire.schemas import upgrade_exclusive_bounds

_DRAFTS: dict[Any, int] = {
    jsonschema.Draft3Validator: 3,
    jsonschema.Draft4Validator: 4,
    jsonschema.Draft6Validator: 6,
    jsonschema.Draft7Validator: 7,
    jsonschema.Draft201909Validator: 2019,
}
_META_SCHEMA = jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA)
# Older drafts leave these names free, and OpenAPI's `examples` is an object, so they may hold anything.
_LATER_ANNOTATIONS: dict[str, Any] = {
    "examples": list, "deprecated": bool, "readOnly": bool, "writeOnly": bool, "$comment": str,
    "contentEncoding": str, "contentMediaType": str, "contentSchema": dict | bool,
}  # fmt: skip
# These assert nothing, so they stay where they are when the rest of a subschema is moved or ignored.
_ANNOTATIONS = (
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment",
    "$defs", "definitions",
)  # fmt: skip
_NULLABLE = ("nullable", "x-nullable")  # OpenAPI 3.0, and Swagger 2.0
# Apart from `type` and `enum`, only these can refuse null.
_MAY_REFUSE_NULL = ("$ref", "const", "allOf", "anyOf", "oneOf", "not", "if")
_SINCE_DRAFT_7 = (
    "prefixItems", "dependentRequired", "dependentSchemas", "minContains", "maxContains", "unevaluatedItems",
    "unevaluatedProperties",
)  # fmt: skip
# The keywords that assert something, by the first draft that has them.
_INTRODUCED = {
    4: ("allOf", "anyOf", "oneOf", "not", "multipleOf", "minProperties", "maxProperties"),
    6: ("const", "contains", "propertyNames"),
    7: ("if", "then", "else"),
    2019: tuple(keyword for keyword in _SINCE_DRAFT_7 if keyword != "prefixItems"),
    2020: ("prefixItems",),
}
_INLINE_FLAGS = re.compile(r"\(\?[ims-]+:")


def draft_named_by(uri: Any) -> int:
    """Return the draft that a `$schema` names by its official URI. Anything else is read as 2020."""
    validator = jsonschema.validators.validator_for(
        {"$schema": str(uri)}, default=jsonschema.Draft202012Validator
    )
    return _DRAFTS.get(validator, 2020)


def to_2020_12(schema: Node) -> Node:
    """Return the same schema in draft 2020-12, without `$schema` or `$id`. What is invalid stays invalid."""
    root_draft = draft_named_by(schema.get("$schema"))
    tree = SchemaTree(schema, root_draft if root_draft <= 7 else None)
    negated = [item for node in tree.nodes for item in _negated_subschemas(node, tree)]
    for node in tree.reachable_from(negated):
        for keyword in _keywords_unknown_to(draft_named_by(tree.dialect_of(node))):
            node.pop(keyword, None)
    # Read first, since rewriting a property removes its flag.
    flagged = [_flagged_as_required(node) for node in tree.nodes]
    for node, required in zip(tree.nodes, flagged, strict=True):
        draft = draft_named_by(tree.dialect_of(node))
        _upgrade_required(node, required)
        # The root is left alone, since its `type` and `properties` describe the arguments.
        if root_draft <= 7 and draft <= 7 and "$ref" in node and node is not tree.root:
            _drop_siblings_of_ref(node)
        _drop_later_exemptions(node, draft)
        if draft == 3:
            _upgrade_draft_3(node)
        _upgrade_keywords(node)
        flags = [node.pop(keyword) for keyword in _NULLABLE if keyword in node]
        if True in flags and node is not tree.root:
            _allow_null(node)
    if root_draft <= 7:
        _drop_invalid_defs(tree.root)
    return tree.finish()


def for_draft_7_validators(schema: Node) -> Node:
    """Return a 2020-12 schema in a form that Ajv's default, draft-07 validator compiles too.

    It accepts all that the original does, and more where draft-07 can't say the same.
    """
    tree = SchemaTree(schema)
    loosened = [_loosen_for_draft_7(node) for node in tree.nodes]
    if any(loosened):
        # Under these keywords, a subschema that accepts more makes the whole accept less.
        for node in tree.nodes:
            for keyword in ("not", "if", "then", "else", "maxContains"):
                node.pop(keyword, None)
            if "oneOf" in node:
                node.setdefault("anyOf", node.pop("oneOf"))
    return tree.finish()


def _keywords_unknown_to(draft: int) -> list[str]:
    return [keyword for since, keywords in _INTRODUCED.items() if draft < since for keyword in keywords]


def _negated_subschemas(node: Node, tree: SchemaTree) -> list[Any]:
    """Return the subschemas in which one more rule can make the node accept more.

    Elsewhere a later draft's keyword is applied, since it only refuses more than the declared draft would.
    """
    keywords = [key for key in ("not", "oneOf", "if", "disallow", "maxContains") if key in node]
    unknown = _keywords_unknown_to(draft_named_by(tree.dialect_of(node))) if keywords else []
    holders = ("contains" if key == "maxContains" else key for key in keywords if key not in unknown)
    return [schema for holder in holders for schema in _as_list(node.get(holder))]


def _flagged_as_required(node: Node) -> list[str]:
    """Return the properties that say `required: true`, as in draft-03 and many hand-written schemas."""
    properties = node["properties"] if isinstance(node.get("properties"), dict) else {}
    return [name for name, sub in properties.items() if isinstance(sub, dict) and sub.get("required") is True]


def _upgrade_required(node: Node, flagged: list[str]) -> None:
    if isinstance(node.get("required"), bool):
        del node["required"]
    if flagged and isinstance(listed := node.setdefault("required", []), list):
        listed += [name for name in flagged if name not in listed]


def _drop_siblings_of_ref(node: Node) -> None:
    """Remove the keywords beside a `$ref`, which drafts up to 07 ignore."""
    for keyword in node.keys() - {"$ref", *_ANNOTATIONS, *_NULLABLE}:
        del node[keyword]


def _drop_later_exemptions(node: Node, draft: int) -> None:
    """Remove the keywords of later drafts that would exempt values from a rule of the declared one."""
    if draft < 2020 and ("items" in node or "unevaluatedItems" in node):
        node.pop("prefixItems", None)
    if draft <= 7 and node.get("minContains") == 0:
        del node["minContains"]


def _drop_invalid_defs(root: Node) -> None:
    """Remove what is no schema from `$defs`, which drafts up to 07 leave free. What is used is put back."""
    if isinstance(defs := root.get("$defs"), dict):
        root["$defs"] = {name: schema for name, schema in defs.items() if _META_SCHEMA.is_valid(schema)}
    else:
        root.pop("$defs", None)


def _upgrade_draft_3(node: Node) -> None:
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    for base in _as_list(node.pop("extends", [])):
        _add_condition(node, base)
    if "disallow" in node:
        node["not"] = _union(node.pop("disallow"))
    if any(item == "any" or isinstance(item, dict) for item in _as_list(node.get("type"))):
        _add_condition(node, _union(node.pop("type")))


def _union(types: Any) -> Node:
    """Return the schema for a draft-03 list of types, which may hold `any` and whole schemas."""
    options = [{"type": item} if isinstance(item, str) else item for item in _as_list(types)]
    return {} if {"type": "any"} in options else {"anyOf": options}


def _upgrade_keywords(node: Node) -> None:
    for keyword, kind in _LATER_ANNOTATIONS.items():
        if keyword in node and not isinstance(node[keyword], kind):
            del node[keyword]

    upgrade_exclusive_bounds(node)

    rest = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        if positions := node.pop("items"):
            node["prefixItems"] = positions
        if rest is not None:
            node["items"] = rest

    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            if isinstance(needs, list | str):
                _add_dependency(node, "dependentRequired", name, _as_list(needs))
            else:
                _add_dependency(node, "dependentSchemas", name, needs)


def _add_dependency(node: Node, keyword: str, name: str, needs: Any) -> None:
    known = node.setdefault(keyword, {})
    if isinstance(known, dict) and name not in known:
        known[name] = needs
    else:
        _add_condition(node, {keyword: {name: needs}})


def _allow_null(node: Node) -> None:
    if any(keyword in node for keyword in _MAY_REFUSE_NULL):
        rest = {keyword: node.pop(keyword) for keyword in list(node) if keyword not in _ANNOTATIONS}
        node["anyOf"] = [rest, {"type": "null"}]
        return
    if "type" in node and "null" not in _as_list(node["type"]):
        node["type"] = [*_as_list(node["type"]), "null"]
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"].append(None)


def _loosen_for_draft_7(node: Node) -> bool:
    """Remove what Ajv would throw on or read too strictly. Return whether Ajv then accepts more."""
    before = set(node)
    node.pop("$async", None)  # With it, Ajv returns a promise in place of a verdict.
    if "enum" in node:
        node["enum"] = list({_javascript_key(item): item for item in node["enum"]}.values())
        if not node["enum"]:
            del node["enum"]
    # Draft-07 applies `items` to every position.
    if "prefixItems" in node and node.pop("items", None) is False:
        node.setdefault("maxItems", len(node["prefixItems"]))
    if node.get("minContains") == 0:
        node.pop("contains", None)
    if not _compiles_in_ajv(node.get("pattern", "")):
        del node["pattern"]
    if not all(map(_compiles_in_ajv, node.get("patternProperties", ()))):
        del node["patternProperties"]
        node.pop("additionalProperties", None)
    return not before <= node.keys() or any(keyword in node for keyword in _SINCE_DRAFT_7)


def _javascript_key(value: Any) -> str:
    """Return the same text for values that JavaScript can't tell apart, such as 1 and 1.0."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _compiles_in_ajv(pattern: str) -> bool:
    """Return whether Ajv can compile a pattern.

    It uses Unicode mode, which refuses escapes such as `\\_`, and older engines lack inline flags.
    """
    try:
        regress.Regex(pattern, "u")
    except regress.RegressError:
        return False
    return not _INLINE_FLAGS.search(pattern)


def _add_condition(node: Node, condition: Any) -> None:
    node["allOf"] = [*_as_list(node.get("allOf", [])), condition]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
