"""What a request signer is given, and which credential wins."""

import pytest

from tests.support.providers.provider import turn
from wispgate.config import ModelConfig
from wispgate.net.pool import ConnectionPool
from wispgate.providers import http
from wispgate.providers.signing import RequestSigner, signer_for

pytestmark = pytest.mark.anyio


class Recording(RequestSigner):
    async def sign(self, method, url, headers, body):
        self.seen = method, url, headers, body
        return headers | {"x-signature": "signed"}


async def test_a_signer_sees_the_request_as_the_provider_gets_it(provider):
    model = ModelConfig(base_url=f"{provider.url}/v1?version=1", headers={"X-Team": "red", "x-beta": "a"})
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
    provider.otherwise = turn("Hello")
    pool, signer = ConnectionPool(), Recording()
    endpoint = pool.post_endpoint(http.url_for(model, "/chat/completions"), 5)
    await http.HttpRequest(endpoint, signer, http.headers_for(model, {}, {"x-beta": "b"}), body).fetch(2**20)
    await pool.close()

    [received] = provider.requests
    method, url, headers, signed_body = signer.seen
    assert (method, url, signed_body) == (received.method, provider.url + received.target, received.body)
    assert headers == {"content-type": "application/json", "x-team": "red", "x-beta": "a,b"}
    assert (headers | {"x-signature": "signed"}).items() <= received.headers.items()


@pytest.mark.parametrize(("own", "sent"), [({}, "Bearer key"), ({"Authorization": "Basic own"}, "Basic own")])
async def test_the_api_key_gives_way_only_to_the_models_own_header(own, sent):
    model = ModelConfig(api_key="key", headers=own)
    headers = http.headers_for(model, {"authorization": "Bearer the client's"}, {})
    signed = await (await signer_for(model)).sign("POST", "", headers, b"")
    assert signed["authorization"] == sent
