"""Schemas and request templates."""

from urllib.parse import parse_qsl, unquote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wispgate import ToolError
from wispgate.config import HttpConfig
from wispgate.core.tool import User
from wispgate.tools.http import RequestTemplate
from wispgate.tools.json_schema.schema import Schema
from wispgate.tools.python import python_handler

NAMED = {"properties": {"a": {}}}
ADA = User("ada", {"org": "x&y"})


@pytest.mark.parametrize(
    ("pattern", "value", "valid"),
    [
        ("^[a-z]+$", "abc\n", False),
        (r"^\d+$", "١٢", False),
        (r"^\p{L}+$", "é", True),
        (r"^(?<word>\w+)\-x$", "a-x", True),
    ],
)
def test_patterns_are_ecma_262(pattern, value, valid):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    as_value = Schema(draft | {"properties": {"a": {"pattern": pattern}, "more": {"$ref": "#"}}})
    as_name = Schema({"patternProperties": {pattern: {}}, "additionalProperties": False})
    assert (
        as_value.validate_blocking({"more": {"a": value}}) is None,
        as_name.validate_blocking({value: 1}) is None,
    ) == (
        valid,
        valid,
    )
    assert "$schema" not in as_value.definition


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"type": "text"}}}, r"at \$.properties.a.type"),
        ({"type": "array"}, "must be object"),
        ({"properties": {"a": {"pattern": "("}}}, "not an ECMA-262"),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:1/a.json"}}}, "none is fetched"),
        ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "not in this schema"),
    ],
)
def test_a_schema_that_could_not_be_applied_is_refused_when_loaded(schema, cause):
    with pytest.raises(ValueError, match=cause):
        Schema(schema)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://{a}.example.com/", "host"),
        ("https://example.com{a}", "host"),
        ("file:///{a}", "http://"),
        ("https://example.com/{b}", "one of the `parameters`"),
    ],
)
def test_a_template_that_could_not_be_filled_safely_is_refused_when_loaded(url, cause):
    with pytest.raises(ValueError, match=cause):
        RequestTemplate(HttpConfig(url=url), NAMED)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("missing:f", "No module named"),
        ("json:missing", "no attribute"),
        ("os:getcwd", "too many positional"),
    ],
)
def test_a_handler_that_cannot_be_called_is_refused_when_loaded(tmp_path, reference, cause):
    with pytest.raises(ValueError, match=cause):
        python_handler(reference, tmp_path)


def test_a_module_that_exits_as_it_is_imported_is_refused(tmp_path):
    (tmp_path / "leaver.py").write_text("raise SystemExit(0)")
    with pytest.raises(ValueError, match="leaver called exit"):
        python_handler("leaver:handle", tmp_path)


@given(st.text(min_size=1) | st.text("./\\%2eF?#&=\r\n {}a", min_size=1))
def test_an_argument_stays_in_its_place(value):
    config = HttpConfig(url="https://example.com/x/{a}/y?org={user.claims.org}&q={a}", headers={"X-A": "{a}"})
    try:
        address, headers, _ = RequestTemplate(config, NAMED).fill({"a": value, "b": value}, ADA)
    except ToolError:
        assert {".", ".."} & set(value.replace("\\", "/").split("/"))
        return
    url = httpx.URL(address)
    path, _, query = url.raw_path.decode().partition("?")
    assert (url.host, list(map(unquote, path.split("/")))) == ("example.com", ["", "x", value, "y"])
    assert parse_qsl(query) == [("org", "x&y"), ("q", value), ("b", value)]
    assert (unquote(headers["x-a"]), headers["x-a"].isascii(), headers["x-a"].isprintable()) == (
        value,
        True,
        True,
    )


def test_a_claim_cannot_add_a_field_to_a_header():
    config = HttpConfig(url="https://example.com", headers={"Cookie": "org={user.claims.org}; role=guest"})
    _, headers, _ = RequestTemplate(config, NAMED).fill({}, User("ada", {"org": "a;role=admin,\\"}))
    assert headers["cookie"] == "org=a%3Brole=admin%2C%5C; role=guest"


@pytest.mark.parametrize(
    "arguments", [{"a": ""}, {"a": ".."}, {"a": "../x"}, {}, {"a": 1, "Owner[]": "root"}]
)
def test_an_argument_that_would_change_the_request_is_refused(arguments):
    with pytest.raises(ToolError):
        RequestTemplate(HttpConfig(url="https://example.com/{a}?owner={user.id}"), NAMED).fill(arguments, ADA)


@pytest.mark.parametrize(
    "arguments", [{"a": "%" * 70_000}, {"a": 1, "b": [1] * 40_000}], ids=["path", "query"]
)
def test_arguments_too_long_for_a_url_are_refused_before_they_are_encoded(arguments):
    with pytest.raises(ToolError, match="65536 characters"):
        RequestTemplate(HttpConfig(url="https://example.com/{a}"), NAMED).fill(arguments, ADA)
