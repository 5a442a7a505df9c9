"""Arguments that are slow to check get the right answer, or a refusal, and never hold the event loop."""

import asyncio
import random

import jsonschema
import pytest
import regress

from tests.support.fixtures import new_user
from tests.support.one_call import use
from wispgate.core import workers
from wispgate.tools.json_schema import patterns
from wispgate.tools.json_schema.schema import Schema

WORDS = r"^([A-Za-z0-9]+\s?)*$"
SENTENCE = "The quick brown fox jumps over the lazy dog"
ENDLESS = r"^(a|a)+\1$"
TRAP = "a" * 60 + "!"


def doubling(keyword, last):
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$defs": levels | {"d40": last}, "$ref": "#/$defs/d0"}


def one(schema):
    return {"properties": {"a": schema}}


@pytest.fixture
async def limit():
    yield lambda seconds: workers.set_limits(seconds, workers.DEFAULT_MEMORY)
    workers.stop_idle()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (one({"pattern": ENDLESS}), {"a": TRAP}),
        ({"patternProperties": {"^(a|a)+$": {}}}, {TRAP: 1}),
        ({"unevaluatedProperties": False} | doubling("allOf", {}), {"a": 1}),
        (doubling("anyOf", {"required": ["b"]}), {}),
        ({"not": {"propertyNames": {"pattern": ENDLESS}}}, {TRAP: 1}),
    ],
    ids=["pattern", "patternProperties", "unevaluatedProperties", "anyOf", "not"],
)
async def test_a_check_without_end_is_a_refusal(limit, schema, arguments):
    limit(0.1)
    assert "takes too long (limits.work_time)" in await Schema(schema).validate(arguments)


@pytest.mark.anyio
async def test_a_long_check_gets_its_answer_while_the_loop_goes_on(limit):
    schema = Schema(one({"items": {"type": "integer"}}))
    check = asyncio.create_task(schema.validate({"a": [1] * 10_000}))
    await asyncio.sleep(0)
    assert not check.done()
    assert await check is None
    assert "$.a[10000]: 'x' is not" in await schema.validate({"a": [1] * 10_000 + ["x"]})
    assert "refers to itself" in await Schema({"$ref": "#"}).validate({})


@pytest.mark.anyio
async def test_an_ordinary_call_needs_no_worker(monkeypatch):
    monkeypatch.delattr(workers, "run")
    monkeypatch.setattr("wispgate.tools.json_schema.schema._INLINE_SECONDS", 60)  # The machine may be busy.
    schema = Schema(one({"uniqueItems": True, "items": {"pattern": WORDS}}))
    assert await schema.validate({"a": [SENTENCE, {"b": 1}]}) is None
    assert "does not match" in await schema.validate({"a": [SENTENCE + "."]})


def test_unique_items_agrees_with_jsonschema_on_each_pair():
    values = [
        0,
        1,
        1.0,
        -0.0,
        1.5,
        True,
        False,
        None,
        "1",
        "None",
        2**53 + 1,
        float(2**53),
        [],
        {},
        [1],
        [True],
    ]
    values += [[1.0], {"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": "1,'b':2"}, ["a", "b"], ["a','b"]]
    ours = Schema(one({"uniqueItems": True}))
    theirs = jsonschema.Draft202012Validator({"uniqueItems": True})
    for pair in ([first, second] for first in values for second in values):
        assert (ours.validate_blocking({"a": pair}) is None) == theirs.is_valid(pair), pair


def test_multiples_are_judged_in_decimal():
    cents = Schema(one({"multipleOf": 0.01}))
    assert [
        cents.validate_blocking({"a": each}) for each in (19.99, 0.07, -3, 1e308, 10**400, "x", True)
    ] == [None] * 7
    assert "19.995 is not a multiple of 0.01" in cents.validate_blocking({"a": 19.995})


def test_a_translated_pattern_matches_what_the_standard_one_does():
    syntax = r"""
        a b é 😀 - - _ . ^ $ | | * + ? *? {2} {1,2} {,2} { } ( ( ) ) (?: (?= (?! (?<= [ [ [^ ] ] ] a-c && ~~
        \d \D \w \W \s \S \b \B \- \. \\ \] \n \v \x61 \u00e9 \1 \A \Z \p{L} [:alpha:] [\w- [\S # 0
    """
    pieces = syntax.split()
    letters = "aabc0_-.^ []\\&#:{2}Aé😀١\n\r\v\b\x1c\x85\xa0\u2028\ufeff"  # noqa: RUF001
    chance = random.Random(1)
    compared = 0
    for _ in range(8000):
        source = "".join(chance.choices(pieces, k=chance.randint(1, 7)))
        try:
            ours = patterns.Pattern(source)
            ours.matches("", timeout=60)
        except (ValueError, TimeoutError):
            continue
        try:
            standard = regress.Regex(source, "u")
        except regress.RegressError:
            standard = regress.Regex(source)
        compared += 1
        for _ in range(30):
            text = "".join(chance.choices(letters, k=chance.randint(0, 4)))
            assert ours.matches(text, timeout=60) == bool(standard.find(text)), (source, text)
    assert compared > 1000


def test_a_pattern_with_huge_counts_is_not_written_out():
    pattern = patterns.Pattern("^((a{9999}){9999}){9999}$|b")
    assert (pattern.matches("b"), pattern.matches("a")) == (True, False)


def test_a_configured_tool_is_checked_within_the_configured_limit(own_gateway, provider):
    properties = {"rows": {"uniqueItems": True}, "words": {"pattern": WORDS}, "trap": {"pattern": ENDLESS}}
    tool = {"tier": "read", "python": "handlers:act", "parameters": {"properties": properties}}
    gateway = own_gateway(tools={"act": tool}, limits={"work_time": 0.5})
    key = gateway.key(tools=["*"], user_id=new_user())
    rows = [{"id": number} for number in range(2000)]
    assert "not valid" not in use(gateway, provider, key, "act", {"rows": rows, "words": SENTENCE})
    assert "items 7 and 2000" in use(gateway, provider, key, "act", {"rows": [*rows, {"id": 7}]})
    assert "does not match" in use(gateway, provider, key, "act", {"words": SENTENCE + "."})
    assert "limits.work_time" in use(gateway, provider, key, "act", {"trap": TRAP})
