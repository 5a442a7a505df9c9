"""Edits a JSON Schema while keeping each `$ref` pointed at the subschema that it meant."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from referencing import Anchor, Registry, Specification
from referencing.exceptions import Unresolvable

Node = dict[str, Any]

# The keywords of any draft that hold a subschema or a list of them, and those that hold them by name.
_APPLICATORS = (
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "disallow",
    "else", "extends", "if", "items", "not", "oneOf", "prefixItems", "propertyNames", "then", "type",
    "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip
_MAPS = ("$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_IDENTIFIERS = ("$schema", "$vocabulary", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
# A short reference by name can become a very long pointer.
_MAX_POINTER_CHARS = 1_000_000


class _Reference(str):
    """A `$ref`'s text, which keeps hold of its target while the schema is edited."""

    target: Node


class SchemaTree:
    """A copy of a schema, without identifiers such as `$id`. Edit its `nodes` in place, then call `finish`.

    Raises `ValueError` for a reference that leads to no schema within it. Nothing is ever fetched.
    """

    def __init__(self, schema: Node, draft: int | None = None) -> None:
        """`draft` is the number of the declared draft, if that is 07 or older."""
        self.root: Node = _copy(schema)
        self.nodes: list[Node] = []
        """Every subschema that is an object, including those that only a reference leads to."""
        self.external_targets: list[Node] = []
        """The targets of references that lie under unknown keywords, such as OpenAPI's `components`."""
        self._dialects = _dialects_under(self.root)
        references = self._collect(_specification(draft))
        for node, keyword, target in references:
            text = node[keyword] if keyword == "$ref" else node.pop(keyword)
            reference = _Reference(text)
            reference.target = target
            if keyword != "$ref" and "$ref" in node:
                node["allOf"] = [*node.get("allOf", ()), {"$ref": reference}]
            else:
                node["$ref"] = reference
        for node in self.nodes:
            for keyword in _IDENTIFIERS:
                node.pop(keyword, None)

    def dialect_of(self, node: Node) -> Any:
        """Return the `$schema` that applies to one of `nodes`: its own, or the nearest one around it."""
        return self._dialects.get(id(node), self._dialects[id(self.root)])

    def reachable_from(self, schemas: list[Any]) -> list[Node]:
        """Return these subschemas, with all that they hold or refer to."""
        found: dict[int, Node] = {}
        pending = [item for item in schemas if isinstance(item, dict)]
        while pending:
            node = pending.pop()
            if id(node) not in found:
                found[id(node)] = node
                pending += _subschemas(node)
                if isinstance(reference := node.get("$ref"), _Reference):
                    pending.append(reference.target)
        return list(found.values())

    def finish(self) -> Node:
        """Return the edited schema, in which each `$ref` is a JSON pointer from the root."""
        parents: dict[int, tuple[Any, Any]] = {}
        holders = _record_parents(self.root, parents)
        size = 0
        for holder in holders:
            reference = holder["$ref"]
            target = reference.target
            if target is not self.root and id(target) not in parents:
                holders += self._keep_in_defs(target, parents)
            pointer = _pointer_to(target, parents)
            size += len(pointer)
            if size > _MAX_POINTER_CHARS:
                raise ValueError(f"its references come to more than {_MAX_POINTER_CHARS} characters")
            is_same = unquote(reference) == pointer
            holder["$ref"] = str(reference) if is_same else "#" + quote(pointer[1:], safe="/$")
        return self.root

    def _collect(self, specification: Specification[Any]) -> list[tuple[Node, str, Node]]:
        """Fill `nodes`, and return each reference as its node, keyword and target."""
        resource = specification.create_resource(self.root)
        base = resource.id() or ""
        pending = [(self.root, Registry().with_resource(base, resource).crawl().resolver(base))]
        seen: set[int] = set()
        referenced: list[tuple[Any, Any]] = []
        references = []
        while pending or referenced:
            is_external = not pending
            node, resolver = (pending or referenced).pop()
            if not isinstance(node, dict) or id(node) in seen:
                continue
            seen.add(id(node))
            self.nodes.append(node)
            if is_external:
                self.external_targets.append(node)
            for child in _subschemas(node):
                pending.append((child, resolver.in_subresource(specification.create_resource(child))))
            for keyword in (key for key in _REFERENCES if isinstance(node.get(key), str)):
                resolved = _resolve(resolver, keyword, node[keyword])
                references.append((node, keyword, resolved.contents))
                referenced.append((resolved.contents, resolved.resolver))
        return [
            (node, keyword, self._effective_target(node, keyword, to)) for node, keyword, to in references
        ]

    def _effective_target(self, node: Node, keyword: str, target: Node | bool) -> Node:
        """Return the target as an object. A dynamic reference means the outermost one with its anchor."""
        if isinstance(target, bool):
            return {} if target else {"not": {}}
        if keyword == "$ref":
            return target
        anchor = "$dynamicAnchor" if keyword == "$dynamicRef" else "$recursiveAnchor"
        name = node[keyword].partition("#")[2] if keyword == "$dynamicRef" else True
        if target.get(anchor) != name:
            return target
        if outermost := self._outermost.get((anchor, str(name))):
            return outermost
        if self._dynamic_anchors[anchor, str(name)] > 1:
            raise ValueError(f"`{keyword}: {node[keyword]}` could mean several subschemas; use `$ref`")
        return target

    @cached_property
    def _dynamic_anchors(self) -> Counter[tuple[str, str]]:
        """How many subschemas declare each dynamic anchor."""
        return Counter(key for node in self.nodes for key in _dynamic_anchors_of(node))

    @cached_property
    def _outermost(self) -> dict[tuple[str, str], Node]:
        """The dynamic anchors under the root and under no other `$id`, which are in scope everywhere."""
        nodes = [self.root]
        for node in nodes:
            nodes += [child for child in _subschemas(node) if "$id" not in child]
        return {key: node for node in reversed(nodes) for key in _dynamic_anchors_of(node)}

    def _keep_in_defs(self, target: Node, parents: dict[int, tuple[Any, Any]]) -> list[Node]:
        """Put back a subschema that an edit removed, and return the nodes in it that hold a reference."""
        defs = self.root.setdefault("$defs", {})
        if not isinstance(defs, dict):
            raise ValueError("not a JSON Schema at $.$defs: it must be an object")
        name = f"ref{len(defs)}"
        while name in defs:
            name += "_"
        defs[name] = target
        parents[id(defs)] = (self.root, "$defs")
        parents[id(target)] = (defs, name)
        return _record_parents(target, parents)


def _dialects_under(root: Node) -> dict[int, Any]:
    found = [(root, root.get("$schema"))]
    for node, dialect in found:
        found += [(child, child.get("$schema", dialect)) for child in _subschemas(node)]
    return {id(node): dialect for node, dialect in found}


def _dynamic_anchors_of(node: Node) -> list[tuple[str, str]]:
    return [(key, str(node[key])) for key in ("$dynamicAnchor", "$recursiveAnchor") if key in node]


def _subschemas(node: Any) -> Iterator[Node]:
    for keyword, value in node.items():
        if keyword in _MAPS and isinstance(value, dict):
            yield from (item for item in value.values() if isinstance(item, dict))
        elif keyword in _APPLICATORS:
            values = value if isinstance(value, list) else [value]
            yield from (item for item in values if isinstance(item, dict))


def _specification(draft: int | None) -> Specification[Any]:
    """Tell `referencing` how subschemas are named. It takes every draft's way, since schemas mix them."""
    id_keyword = "id" if draft in (3, 4) else "$id"

    def text(node: Any, keyword: str) -> str:
        return node[keyword] if isinstance(node, dict) and isinstance(node.get(keyword), str) else ""

    def id_of(node: Any) -> str | None:
        is_ignored = draft and text(node, "$ref")  # As is everything beside a `$ref` in those drafts.
        return None if is_ignored else text(node, id_keyword).partition("#")[0] or None

    def subresources_of(node: Node) -> Iterator[Node]:
        for child in _subschemas(node):
            child.pop("$schema", None)  # `referencing` would switch to that draft's rules.
            yield child

    def anchors_in(specification: Specification[Any], node: Any) -> list[Anchor[Any]]:
        names = text(node, "$anchor"), text(node, "$dynamicAnchor"), text(node, id_keyword).partition("#")[2]
        resource = specification.create_resource(node)
        return [Anchor(name, resource) for name in names if name]  # type: ignore[call-arg]

    return Specification(  # type: ignore[call-arg]
        name="any draft",
        id_of=id_of,
        subresources_of=subresources_of,
        anchors_in=anchors_in,
        maybe_in_subresource=lambda segments, resolver, subresource: resolver.in_subresource(subresource),
    )


def _resolve(resolver: Any, keyword: str, text: str) -> Any:
    try:
        resolved = resolver.lookup(text)
    except (Unresolvable, TypeError, ValueError):  # The last two come from a pointer into a plain value.
        raise ValueError(f"`{keyword}: {text}` is not in this schema, and none is fetched") from None
    if not isinstance(resolved.contents, dict | bool):
        raise ValueError(f"`{keyword}: {text}` does not lead to a schema")
    return resolved


def _copy(value: Any) -> Any:
    """Copy deeply. Unlike `deepcopy`, it gives each use of a YAML alias an object of its own."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _record_parents(top: Node, parents: dict[int, tuple[Any, Any]]) -> list[Node]:
    """Record the parent and key of each container under `top`. Return those that hold a reference."""
    holders = []
    pending: list[Any] = [top]
    while pending:
        parent = pending.pop()
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            if isinstance(value, _Reference):
                holders.append(parent)
            elif isinstance(value, dict | list) and id(value) not in parents:
                parents[id(value)] = (parent, key)
                pending.append(value)
    return holders


def _pointer_to(node: Any, parents: dict[int, tuple[Any, Any]]) -> str:
    segments = []
    while id(node) in parents:
        node, key = parents[id(node)]
        segments.append(str(key).replace("~", "~0").replace("/", "~1"))
    return "/".join(["#", *reversed(segments)])
