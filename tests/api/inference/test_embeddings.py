"""`/v1/embeddings`."""

import base64
import struct

import openai
import pytest

from tests.api.inference.samples import model_calls, spend
from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import error

VECTOR = [0.5, -0.25]
PACKED = base64.b64encode(struct.pack("<2f", *VECTOR)).decode()


def vectors(exchange):
    request = exchange.received.json
    vector = PACKED if request.get("encoding_format") == "base64" else VECTOR
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(len(request["input"]))]
    usage = {"prompt_tokens": 8, "total_tokens": 8}
    exchange.reply({"object": "list", "model": "real", "data": data, "usage": usage})


@pytest.fixture
def embed(connect):
    def create(key, model="via-chat", texts=("one", "two"), **fields):
        embeddings = connect("chat", model, key).sdk.embeddings
        return embeddings.create(model=model, input=list(texts), **{"encoding_format": "float"} | fields)

    return create


def test_vectors_are_relayed_and_their_input_is_billed(gateway, embed, either_key, provider):
    provider.will(vectors)
    assert [each.embedding for each in embed(either_key, dimensions=2).data] == [VECTOR] * 2
    [sent] = provider.requests
    assert (sent.target, sent.headers["authorization"]) == ("/v1/embeddings", f"Bearer {PROVIDER_KEY}")
    assert sent.json == {
        "model": "real",
        "input": ["one", "two"],
        "dimensions": 2,
        "encoding_format": "float",
    }
    assert spend(gateway, either_key) == 0.000016


def test_the_sdks_default_encoding_works(gateway, plain_key, provider):
    provider.will(vectors)
    # Strict validation refuses base64, from OpenAI too.
    with openai.OpenAI(base_url=gateway.url, api_key=plain_key, max_retries=0) as sdk:
        assert sdk.embeddings.create(model="via-chat", input=[[1, 2, 3]]).data[0].embedding == VECTOR


def always(vector):
    """A server that ignores `encoding_format`."""
    data = [{"object": "embedding", "index": 0, "embedding": vector}]
    usage = {"prompt_tokens": 8, "total_tokens": 8}
    return lambda it: it.reply({"object": "list", "model": "real", "data": data, "usage": usage})


@pytest.mark.parametrize("sent", [VECTOR, PACKED], ids=["floats", "base64"])
@pytest.mark.parametrize(("asked", "wanted"), [("base64", PACKED), ("float", VECTOR), (None, VECTOR)])
def test_vectors_come_in_the_encoding_that_was_asked_for(gateway, plain_key, provider, sent, asked, wanted):
    provider.will(always(sent))
    fields = {"encoding_format": asked} if asked else {}
    answer = gateway.post("/v1/embeddings", plain_key, model="via-chat", input=["one"], **fields).json()
    assert answer["data"] == [{"object": "embedding", "index": 0, "embedding": wanted}]
    assert (answer["model"], answer["usage"]["total_tokens"]) == ("real", 8)


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("base64", [[0.5], [0.25]]),
        ("base64", [0.5, None]),
        ("base64", [1e300]),
        ("float", "not base64"),
        ("float", "AAA="),
    ],
)
def test_a_vector_that_cannot_be_converted_is_relayed_as_it_came(gateway, plain_key, provider, asked, sent):
    provider.will(always(sent))
    answer = gateway.post("/v1/embeddings", plain_key, model="via-chat", input=["one"], encoding_format=asked)
    assert (answer.status_code, answer.json()["data"][0]["embedding"]) == (200, sent)


def test_a_failure_goes_on_to_the_other_deployment(gateway, embed, plain_key, provider):
    provider.will(error(500), vectors)
    assert len(embed(plain_key, "pair").data) == 2
    assert sorted(each.json["model"] for each in provider.requests) == ["a", "b"]
    assert ["error" in each for each in model_calls(gateway, plain_key, 2)] == [True, False]


def test_a_budget_sends_no_cap_and_refuses_what_it_cannot_hold(gateway, embed, provider):
    key = gateway.key(max_budget=0.001)
    provider.will(vectors)
    assert len(embed(key).data) == 2
    with pytest.raises(openai.APIStatusError) as refused:
        embed(key, texts=["word " * 2000])
    assert (refused.value.status_code, len(provider.requests)) == (402, 1)


@pytest.mark.parametrize(("model", "status"), [("third", 403), ("via-messages", 400)])
def test_a_model_that_is_not_granted_or_has_no_embeddings_is_refused(gateway, embed, model, status):
    with pytest.raises(openai.APIStatusError) as refused:
        embed(gateway.key(models=["via-*"]), model)
    assert refused.value.status_code == status


@pytest.mark.parametrize(
    "answer", [error(401, f"Bad key {PROVIDER_KEY}"), error(200), lambda it: it.reply(b"<p>")]
)
def test_a_providers_failure_is_never_a_success(embed, plain_key, provider, answer):
    provider.will(answer)
    with pytest.raises(openai.APIStatusError) as refused:
        embed(plain_key)
    assert (refused.value.status_code, PROVIDER_KEY in refused.value.message) == (502, False)
