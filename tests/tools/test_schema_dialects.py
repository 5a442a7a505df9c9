"""Schemas in older dialects, in the gate. The interop suite gives the same ones to Ajv."""

import copy
import json

import jsonschema
import pytest

from tests.support.dialects import CASES, STRING, draft
from wispgate.tools.json_schema.dialects import for_draft_7_validators
from wispgate.tools.json_schema.schema import Schema


@pytest.mark.parametrize("name", CASES)
def test_a_schema_means_what_its_author_meant(name):
    written, accepted, refused = CASES[name]
    untouched = copy.deepcopy(written)
    schema = Schema(written)
    assert [schema.validate_blocking(each) for each in accepted] == [None] * len(accepted)
    assert [each for each in refused if not schema.validate_blocking(each)] == []
    assert written == untouched
    assert Schema(schema.definition).definition == schema.definition


def test_a_current_schema_is_passed_on_byte_for_byte():
    written = {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/A[b]", "description": "A"}, "b": {"$ref": "#"}},
        "$defs": {"A[b]": {"oneOf": [STRING, {"type": "null"}], "enum": ["x", None]}},
        "required": ["a"],
    }
    definition = Schema(written).definition
    assert json.dumps(definition) == json.dumps(for_draft_7_validators(definition)) == json.dumps(written)


def test_draft_04_takes_no_float_for_an_integer():
    written = {"properties": {"a": {"type": "integer"}}}
    assert Schema(written | draft(4)).validate_blocking({"a": 1.0})
    assert Schema(written | draft(7)).validate_blocking({"a": 1.0}) is None


def test_a_subschema_that_yaml_shares_is_rewritten_in_each_place():
    shared = {"$ref": "#/definitions/s", "nullable": True}
    schema = Schema({"properties": {"a": shared, "b": shared}, "definitions": {"s": STRING}})
    assert schema.validate_blocking({"a": None, "b": None}) is None
    assert schema.validate_blocking({"b": 1})


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"$ref": "#/type"}}}, "does not lead to a schema"),
        ({"not": False, "properties": {"a": {"$ref": "#/not/x"}}}, "not in this schema"),
        ({"$ref": "#/$defs/s", "$defs": {"s": {"type": "int"}}} | draft(7), "not a JSON Schema"),
        ({"properties": {"a": {"items": [1]}}}, "not a JSON Schema"),
        ({"properties": {"a": {"dependencies": {"b": 1}}}}, "not a JSON Schema"),
        ({"properties": {"a": {"type": 1, "nullable": True}}}, "not a JSON Schema"),
        ({"properties": {"a": {"$ref": "#/x/y"}}, "x": {"y": {"pattern": "("}}}, "not an ECMA-262"),
        ({"properties": {"a": {"$ref": "#/x/y"}}, "x": {"y": {"enum": 1}}}, "not a JSON Schema"),
        (
            {"properties": {"x" * 50_000: {"$anchor": "a"}}, "allOf": [{"$ref": "#a"}] * 100},
            "references come to",
        ),
        (
            {"$defs": {name: {"$id": name, "$dynamicAnchor": "n", "$dynamicRef": "#n"} for name in "ab"}},
            "could mean several",
        ),
    ],
)
def test_what_no_dialect_explains_is_refused_with_its_cause(schema, cause):
    with pytest.raises(ValueError, match=cause):
        Schema(schema)


@pytest.mark.parametrize(
    ("number", "schema", "value"),
    [
        (7, {"not": {"type": "array", "prefixItems": [STRING]}}, [1]),
        (7, {"oneOf": [{"type": "object"}, {"dependentRequired": {"x": ["y"]}}]}, {"x": 1}),
        (7, {"if": {"unevaluatedProperties": False}, "then": {"required": ["y"]}}, {"x": 1}),
        (7, {"not": {"properties": {"x": {"$ref": "#/definitions/pair"}}}}, {"x": [1]}),
        (6, {"not": {"if": {}, "then": STRING}}, 1),
        (4, {"not": {"const": 2}}, 1),
        (3, {"disallow": [{"type": "integer", "multipleOf": 2}]}, 1),
    ],
)
def test_a_later_keyword_lets_nothing_through_that_the_declared_draft_refuses(number, schema, value):
    written = {"properties": {"a": schema}, "definitions": {"pair": {"prefixItems": [STRING]}}} | draft(
        number
    )
    assert not jsonschema.validators.validator_for(written)(written).is_valid({"a": value})
    assert Schema(written).validate_blocking({"a": value})


ONLY_A = {"patternProperties": {"^a$": {}}}


@pytest.mark.parametrize(
    "written",
    [
        ONLY_A,
        {"allOf": [ONLY_A, True]},
        {"anyOf": [ONLY_A, {"required": ["z"], "properties": {"b": {}}}]},
        {"$ref": "#/$defs/only", "$defs": {"only": ONLY_A}},
        {"if": ONLY_A, "else": {"properties": {"b": {}}}},
        {"if": True, "then": ONLY_A},
        {"if": False, "then": {"properties": {"b": {}}}, "else": ONLY_A},
        {"dependentSchemas": {"a": ONLY_A, "a\n": ONLY_A, "z": {"properties": {"b": {}}}}},
        {"patternProperties": {r"^(?=\p{Ll})a$": {}}},
    ],
)
def test_unevaluated_properties_reads_patterns_as_ecma_does(written):
    schema = Schema(written | {"unevaluatedProperties": False})
    assert schema.validate_blocking({"a": 1}) is None
    assert "Unevaluated properties are not allowed ('a\\n' was unexpected)" in schema.validate_blocking(
        {"a\n": 1}
    )
    assert "'b' was unexpected" in schema.validate_blocking({"a": 1, "b": 1})


def test_unevaluated_properties_may_have_a_schema():
    schema = Schema(ONLY_A | {"unevaluatedProperties": {"type": "string"}})
    assert schema.validate_blocking({"a": 1, "a\n": "x"}) is None
    assert "unevaluated and invalid" in schema.validate_blocking({"a\n": 1})
