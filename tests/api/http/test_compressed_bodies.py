"""Request bodies with a `Content-Encoding`."""

import gzip
import json
import tracemalloc
import zlib

import pytest

from tests.support.clients import user
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import turn
from wispgate.wire.compression import decompress, zstd

COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
each_encoding = pytest.mark.parametrize("encoding", COMPRESSORS)


def post(gateway, path, body, encoding, key=MASTER_KEY):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"x-api-key": key, "content-encoding": encoding}
    return gateway.http.post(path, content=body, headers=headers)


def packed(encoding, **fields):
    return COMPRESSORS[encoding](json.dumps(fields).encode())


@each_encoding
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"messages": [user("Café")]}),
        ("/v1/messages", {"messages": [user("Café")], "max_tokens": 9}),
        ("/v1/responses", {"input": "Café"}),
    ],
)
def test_a_models_routes_decompress(gateway, provider, encoding, path, fields):
    provider.will(turn("Hello."))
    response = post(gateway, path, packed(encoding, model="chat", **fields), encoding.upper(), gateway.key())
    assert (response.status_code, provider.last["messages"]) == (200, [user("Café")])
    assert "content-encoding" not in provider.requests[0].headers


@each_encoding
def test_admin_routes_and_mcp_decompress(gateway, encoding):
    key = post(gateway, "/key/generate", packed(encoding, tools=["list_tasks"]), encoding).json()["key"]
    response = post(
        gateway, "/mcp", packed(encoding, jsonrpc="2.0", id=1, method="tools/list"), encoding, key
    )
    assert response.status_code == 200 and '"list_tasks"' in response.text


@each_encoding
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/key/generate", "/mcp"])
def test_the_limit_holds_after_decompression(gateway, key, encoding, path):
    body = COMPRESSORS[encoding](bytes(32 * 2**20 + 1))
    response = post(gateway, path, body, encoding, MASTER_KEY if "key" in path else key)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")


@each_encoding
def test_no_more_than_the_limit_is_ever_held(encoding):
    body = COMPRESSORS[encoding](bytes(2**25))
    tracemalloc.start()
    size = len(decompress(body, encoding, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == 1001 and peak < 2**20


@each_encoding
def test_frames_are_joined_up_to_a_bound(encoding):
    frame = COMPRESSORS[encoding](b"ab")
    assert decompress(frame * 3, encoding, 6) == b"ababab"
    with pytest.raises(ValueError, match="more than 64 frames"):
        decompress(frame * 65, encoding, 1000)


@each_encoding
def test_a_damaged_body_is_named_as_such(gateway, encoding):
    whole = packed(encoding, key_alias="a")
    for body in (b"{}", whole[:-3], whole + b"junk"):
        response = post(gateway, "/key/generate", body, encoding)
        assert response.status_code == 400 and f"not valid {encoding}" in response.text


@pytest.mark.parametrize("encoding", ["br", "gzip, zstd"])
@pytest.mark.parametrize("path", ["/v1/messages", "/mcp"])
def test_another_encoding_is_a_415_that_names_the_known_ones(gateway, key, encoding, path):
    response = post(gateway, path, b"{}", encoding, key)
    assert (response.status_code, response.headers["accept-encoding"]) == (415, "gzip, deflate, zstd")
    assert encoding in response.json()["error"]["message"]


@pytest.mark.parametrize("word", ["identity", "UTF-8", "none", "application/json"])
def test_a_word_that_names_no_compression_is_ignored(gateway, word):
    assert post(gateway, "/key/generate", b"{}", word).status_code == 200
    assert post(gateway, "/key/generate", packed("gzip"), f"gzip, {word}").status_code == 200
