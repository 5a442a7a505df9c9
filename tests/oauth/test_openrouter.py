"""Models that use each user's own OpenRouter account."""

import json
import re
import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256

import httpx
import pytest

from tests.support.clients import chat, user
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.provider import Provider, calls, error, event, stream, turn

either_way = pytest.mark.parametrize("tools", [[], ["list_tasks"]], ids=["relay", "run"])


class OpenRouter(Provider):
    def __init__(self):
        super().__init__()
        self.challenges, self.keys = {}, []

    def answer(self, exchange):
        if exchange.path != "/api/v1/auth/keys":
            return super().answer(exchange)
        sent = self.requests.pop().json
        proof = urlsafe_b64encode(sha256(sent["code_verifier"].encode()).digest()).decode().rstrip("=")
        if self.challenges.pop(sent["code"], None) != (sent["code_challenge_method"], proof):
            return error(403, "Invalid code or code_verifier")(exchange)
        self.keys.append(f"own-{secrets.token_hex(16)}")
        return exchange.reply({"key": self.keys[-1]})

    def keys_sent(self):
        return [each.headers["authorization"].removeprefix("Bearer ") for each in self.requests]


@pytest.fixture(scope="module")
def _routing(tmp_path_factory, _peers):
    directory, router = tmp_path_factory.mktemp("openrouter"), OpenRouter()
    config = standard_config(directory, *_peers) | {"public_url": "https://gateway.example.com"}
    own = {"provider": "openrouter", "base_url": f"{router.url}/api/v1", "auth": "oauth"}
    config["models"]["chat"] = own | {"model": "real", "price": {"input": 2, "output": 10}}
    with Gateway(directory, config) as gateway:
        yield gateway, router
    router.close()


@pytest.fixture
def gateway(_routing, api):
    gateway, router = _routing
    yield gateway
    stored = "".join(each.read_text("latin-1") for each in gateway.directory.rglob("*") if each.is_file())
    assert "connection_requested" in stored or not router.keys
    readable = stored + json.dumps(gateway.audit()) + str([each.body for each in router.requests])
    assert not any(key in readable for key in router.keys) and "wgc_" not in readable
    assert '"level":"error"' not in gateway.log and router.faults == []


@pytest.fixture
def router(_routing):
    _routing[1].reset()
    return _routing[1]


def come_back(gateway, router, refusal, *, code=None):
    """Follows the link in a refusal, and gives the page that the browser ends on."""
    assert refusal.error["code"] == "connection_needed"
    link = re.search(r"https://gateway\.example\.com(\S+)", refusal.error["message"])[1]
    url = httpx.URL(gateway.http.get(link).headers["location"])
    assert str(url).startswith(f"{router.url}/auth?")
    given = secrets.token_hex(8)
    router.challenges[given] = url.params["code_challenge_method"], url.params["code_challenge"]
    return gateway.http.get(httpx.URL(url.params["callback_url"]).path, params={"code": code or given})


def sign_in(gateway, router, refusal):
    return re.search(r"wgc_\w+", come_back(gateway, router, refusal).text)[0]


def connected(gateway, router, tools):
    key = gateway.key(user_id=new_user(), tools=tools)
    code = sign_in(gateway, router, chat(gateway, key, "Hi"))
    gateway.post("/v1/connections/confirm", key, code=code).raise_for_status()
    return key


def is_connected(gateway, key):
    [connection] = gateway.get("/v1/connections", key).json()["data"]
    return connection["name"] == "openrouter" and connection["connected"]


@either_way
def test_a_user_gets_a_link_and_pastes_the_code(gateway, router, tools):
    key = gateway.key(user_id=new_user(), tools=tools)
    refusal = chat(gateway, key, "Hi")
    assert refusal.status == 403 and router.requests == []
    router.will(turn("Hello."))
    assert chat(gateway, key, [user("Hi"), user(sign_in(gateway, router, refusal))]).text == "Hello."
    assert router.keys_sent() == router.keys[-1:] and is_connected(gateway, key)


def test_each_users_own_key_is_sent_in_every_round(gateway, router):
    ada, bob = connected(gateway, router, []), connected(gateway, router, ["list_tasks"])
    router.will(turn("One."), calls("list_tasks"), turn("Two."), turn("Three."))
    assert [chat(gateway, key, "Hi").text for key in (ada, bob, ada)] == ["One.", "Two.", "Three."]
    adas, bobs = router.keys[-2:]
    assert router.keys_sent() == [adas, bobs, bobs, adas]


@either_way
def test_a_401_ends_the_grant_and_gives_a_new_link(gateway, router, tools):
    key = connected(gateway, router, tools)
    router.will(error(401, f"No such key: {router.keys[-1]}"), turn("Hello."))
    refusal = chat(gateway, key, "Hi")
    assert router.keys[-1] not in refusal.raw and not is_connected(gateway, key)
    assert chat(gateway, key, sign_in(gateway, router, refusal)).text == "Hello."
    assert router.keys_sent() == router.keys[-2:]


@either_way
def test_other_failures_keep_the_grant_and_never_quote_the_key(gateway, router, tools):
    key = connected(gateway, router, tools)
    said = f"Not with {router.keys[-1]}"
    failures = [error(400, said), error(402, said), error(500, said), error(403, said)]
    for failure in (stream(event({"error": {"message": said}})), *failures):
        router.will(failure)
        reply = chat(gateway, key, "Hi")
        assert reply.error and router.keys[-1] not in reply.raw
    assert "your own OpenRouter key" in reply.error["message"] and is_connected(gateway, key)


def test_a_user_without_credit_is_told_that_the_key_is_their_own(gateway, router):
    key = connected(gateway, router, [])
    router.will(error(402, "Insufficient credits."))
    assert "Your own OpenRouter key has too little credit" in chat(gateway, key, "Hi").error["message"]


def test_a_code_that_openrouter_refuses_connects_nothing(gateway, router):
    key = gateway.key(user_id=new_user())
    page = come_back(gateway, router, chat(gateway, key, "Hi"), code="wrong")
    assert "Nothing was connected" in page.text and not is_connected(gateway, key)


@either_way
def test_a_credential_without_a_user_is_told_so(gateway, router, tools):
    reply = chat(gateway, gateway.key(tools=tools), "Hi")
    assert (reply.status, reply.error["code"], router.requests) == (403, "user_needed", [])


def test_a_key_without_such_a_model_has_nothing_to_connect(gateway, router):
    key = gateway.key(user_id=new_user(), models=["impatient"])
    assert gateway.get("/v1/connections", key).json() == {"data": []}
    assert gateway.post("/v1/connections", key, name="openrouter").status_code == 404
