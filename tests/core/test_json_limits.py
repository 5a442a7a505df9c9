"""JSON with very many values is refused before it is parsed."""

import json as standard
import random

import msgspec
import pytest

from tests.support.clients import chat, function
from tests.support.providers.provider import turn
from wispgate.config import ModelConfig
from wispgate.core.caller import MASTER
from wispgate.core.errors import GatewayError
from wispgate.core.profile import Profile
from wispgate.providers.targets import target_for
from wispgate.wire import json
from wispgate.wire.chat.client_request import ChatRequest
from wispgate.wire.schemas import fit_schemas
from wispgate.wire.translation import encode_prompt

ANY = msgspec.json.Decoder()


def decode(value):
    return json.decode(standard.dumps(value).encode(), ANY, max_depth=128)


@pytest.mark.parametrize("item", [[], {}, "", '"[{\\'])
def test_values_are_counted_exactly(item):
    assert len(decode([item] * (json.MAX_VALUES - 1))) == json.MAX_VALUES - 1
    with pytest.raises(ValueError, match="more than 400000 objects, arrays and strings"):
        decode([item] * json.MAX_VALUES)


def test_text_counts_once_and_numbers_have_a_higher_limit():
    assert decode(['[{"a", ' * json.MAX_VALUES])
    assert len(decode([1] * 2_000_000)) == 2_000_000
    with pytest.raises(ValueError, match="more than 2000000 items"):
        decode([1] * 2_000_001)


def test_only_lone_surrogates_are_mended():
    chance = random.Random(1)
    for _ in range(2000):
        text = '"' + "".join(chance.choices([r"\ud83d", r"\uDE00", r"\\", "ud83d", r"\u00e9"], k=6)) + '"'
        expected = standard.loads(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        assert json.decode(text.encode(), ANY, max_depth=1) == expected


def test_a_request_of_tiny_values_reaches_no_provider(gateway, provider, either_key):
    refused = chat(gateway, either_key, "Hi.", metadata={"a": [[]] * json.MAX_VALUES})
    assert (refused.status, provider.requests) == (400, [])
    assert "objects, arrays and strings" in refused.error["message"]
    provider.will(turn("Hello."))
    assert chat(gateway, either_key, "Hi.", tools=[function("beep")]).text == "Hello."


def test_arguments_in_a_history_count_together_when_they_must_be_parsed():
    def encode(count):
        call = {"name": "f", "arguments": standard.dumps({"a": [[]] * 150_000})}
        calls = [{"id": f"c{n}", "type": "function", "function": call} for n in range(count)]
        body = standard.dumps({"model": "m", "messages": [{"role": "assistant", "tool_calls": calls}]})
        prompt = ChatRequest(body.encode(), max_depth=128, headers={}).prompt
        model = ModelConfig(provider="anthropic", model="m", profile=Profile(apis=["messages"]))
        return encode_prompt(prompt, target_for(MASTER, prompt, model))

    assert encode(2).path.endswith("/messages")
    with pytest.raises(GatewayError, match="JSON in the tool calls is too large"):
        encode(3)


def nested_choices(levels):
    schema = {"properties": {"a": {"description": "x" * 100_000}}}
    for _ in range(levels):
        schema = {"anyOf": [schema]}
    return schema


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {f"p{n}": True for n in range(16_000)}}, "more than 30000 parts"),
        (nested_choices(15), "too large to merge"),
    ],
    ids=["wide", "nested"],
)
def test_a_requests_schemas_share_the_limits_on_rewriting(schema, cause):
    tool = function("f", parameters=schema)
    fit_schemas({"tools": [tool]}, Profile(schemas="typed"))
    with pytest.raises(GatewayError, match=cause):
        fit_schemas({"tools": [tool, tool]}, Profile(schemas="typed"))
