"""Tools that act as a signed-in user, checked as their API would check them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jwt
import pytest

from tests.support.clients import chat
from tests.support.gateway import SECRET_KEY, Gateway
from tests.support.issuer import Issuer
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.access.auth.tool_signing import ToolCallSigner
from wispgate.config import HttpConfig
from wispgate.core.tool import CallContext
from wispgate.tools.http import SignedIdentity

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "identity.md").read_text()
PUBLIC_URL = "https://ai.example.com"
MOST_BYTES = 5000


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, _peers, issuer):
    provider, api = _peers

    def tool(path, tier="read", **http):
        return {"tier": tier, "http": {"url": api.url + path, "auth": "signed"} | http}

    config = {
        "public_url": PUBLIC_URL,
        "limits": {"tool_result": MOST_BYTES},
        "models": {"chat": {"base_url": f"{provider.url}/v1"}},
        "issuers": {"app": issuer.config(grant={"models": ["*"], "tools": ["*"]})},
        "tools": {
            "list": tool("/tasks?all=1"),
            "add": tool("/tasks", "write", method="POST"),
            "keyed": tool("/tasks", headers={"Authorization": "Bearer of-its-own"}),
            "unsigned": tool(
                "/orgs/{user.claims.org.id}/tasks?as={user.claims.https://example.com/name}",
                auth=None,
                headers={"X-Org": "{user.claims.org.id}"},
            ),
        },
    }
    with Gateway(tmp_path_factory.mktemp("signed"), config) as gateway:
        yield gateway


@pytest.fixture
def use(gateway, provider):
    def use(credential, name, arguments=None):
        provider.will(calls(name, arguments), turn("Finished."))
        reply = chat(gateway, credential, "Go.", user="mallory")
        assert reply.text.endswith("Finished."), reply.raw
        return gateway.run(reply.run_id)["tool_calls"][0] | {"run_id": reply.run_id}

    return use


@pytest.fixture
def verify(gateway, api):
    def verify(token, audience=api.url):
        key = jwt.PyJWKClient(f"{gateway.url}/.well-known/jwks.json").get_signing_key_from_jwt(token)
        return jwt.decode(token, key, ["ES256"], audience=audience, issuer=PUBLIC_URL)

    return verify


def bearer(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def test_the_api_learns_who_calls(use, verify, issuer, api):
    used = use(issuer.token("ada", plan="pro", key_id="master"), "list", {"sub": "root"})
    told = verify(bearer(api.requests[0]))
    assert (told.pop("exp") - told.pop("iat"), bool(told.pop("jti"))) == (60, True)
    assert told == {
        "iss": PUBLIC_URL,
        "aud": api.url,
        "sub": "ada",
        "claims": {"iss": issuer.iss, "aud": "my-app", "sub": "ada", "plan": "pro", "key_id": "master"},
        "key_id": "issuer:app",
        "tool": "list",
        "call_id": used["id"],
        "run_id": used["run_id"],
        "htm": "GET",
        "htu": f"{api.url}/tasks",
    }


def test_another_api_refuses_the_token_and_so_does_the_gateway(use, verify, gateway, issuer, api):
    use(issuer.token("bob"), "list")
    token = bearer(api.requests[0])
    with pytest.raises(jwt.InvalidAudienceError):
        verify(token, audience="https://another.example.com")
    assert gateway.get("/v1/models", token).status_code == 401


def test_the_api_learns_who_approved(use, verify, gateway, issuer, api):
    with ThreadPoolExecutor() as pool:
        used = pool.submit(use, issuer.token("cyd"), "add")
        [approval] = eventually(gateway.pending)
        gateway.post(f"/v1/approvals/{approval['id']}", approve=True).raise_for_status()
        assert used.result()["status"] == "executed"
    assert verify(bearer(api.requests[0]))["approver"] == "master"


def test_a_key_without_a_user_names_none(use, verify, gateway, api):
    use(gateway.key(tools=["*"]), "list")
    told = verify(bearer(api.requests[0]))
    assert ("key_id" in told, "sub" in told, "claims" in told) == (True, False, False)


def test_a_tool_keeps_its_own_credential(use, verify, issuer, api):
    use(issuer.token("dee"), "keyed")
    [request] = api.requests
    assert (bearer(request), verify(request.headers["x-wispgate-identity"])["sub"]) == ("of-its-own", "dee")


@pytest.mark.parametrize("status", [200, 401])
def test_an_echoed_token_reaches_no_model_or_record(use, gateway, issuer, provider, api, status):
    def echo(exchange):
        tokens = [bearer(request) for request in api.requests]
        exchange.reply({"all": tokens, "parts": tokens[-1].split("."), "cut": tokens[0][:-2]}, status)

    api.handlers["GET"] = echo
    used = [use(issuer.token(f"{name}{status}"), "list") for name in ("eve", "fay")]
    seen = json.dumps([used, gateway.audit(), gateway.log, [each.json for each in provider.requests]])
    assert "[redacted]" in used[1]["result"]
    assert [request for request in api.requests if bearer(request)[-40:-2] in seen] == []


def test_masking_does_not_make_a_result_over_the_limit_look_whole(use, issuer, api):
    api.handlers["GET"] = lambda exchange: exchange.reply([bearer(exchange.received)] * 50)
    assert f"larger than {MOST_BYTES} bytes" in use(issuer.token("gus"), "list")["result"]


def test_claims_stay_in_their_place_in_urls_and_headers(use, issuer, api):
    claims = {"org": {"id": "a/b?c#\r\nX-Admin: é"}, "https://example.com/name": "x&admin=1"}
    use(issuer.token("hal", **claims), "unsigned")
    [request] = api.requests
    assert request.target == "/orgs/a%2Fb%3Fc%23%0D%0AX-Admin%3A%20%C3%A9/tasks?as=x%26admin%3D1"
    assert request.headers["x-org"] == "a/b?c#%0D%0AX-Admin:%20%C3%A9"
    assert not {"x-admin", "authorization", "x-wispgate-identity"} & set(request.headers)


@pytest.mark.parametrize(("org", "name"), [({"id": ".."}, "x"), ({}, "x"), ("a", "x"), ({"id": "a"}, "")])
def test_a_claim_that_is_missing_or_would_change_the_path_fails_the_call(use, issuer, api, org, name):
    used = use(issuer.token("ida", org=org, **{"https://example.com/name": name}), "unsigned")
    assert (used["status"], "user.claims." in used["result"], api.requests) == ("errored", True, [])


def test_the_guides_check_accepts_only_the_right_issuers_users(use, gateway, issuer, api):
    code = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
    code = code.replace(f"{PUBLIC_URL}/.well-known", f"{gateway.url}/.well-known")
    exec(code.replace("https://api.example.com", api.url), names := {})
    use(issuer.token("joy"), "list")
    use(gateway.key(tools=["*"], user_id="joy"), "list")
    assert names["user_of"](api.requests[0].headers["authorization"]) == "joy"
    with pytest.raises(PermissionError):
        names["user_of"](api.requests[1].headers["authorization"])


def test_the_published_key_depends_only_on_the_secret_key(gateway):
    [served] = gateway.http.get("/.well-known/jwks.json").json()["keys"]
    assert set(served) == {"kty", "crv", "x", "y", "kid", "use", "alg"}
    assert (
        served == ToolCallSigner(SECRET_KEY, "").public_key != ToolCallSigner(SECRET_KEY + "2", "").public_key
    )
    # Pinned, because APIs hold this key: a new way to derive it would lock the gateway out.
    assert served["kid"] == "OnaAlJREsy4Qc-ezPgKSJZqvrzYFZ4qtsINMiAASC5I"


@pytest.mark.parametrize(
    ("url", "header", "audience"),
    [
        ("https://API.example.com:443/a", "authorization", "https://api.example.com"),
        ("http://[::1]:8080/a", "authorization", "http://[::1]:8080"),
        ("https://me:hunter2@api.example.com/a", "x-wispgate-identity", "https://api.example.com"),
    ],
)
def test_the_audience_is_the_urls_origin(url, header, audience):
    identity, headers = SignedIdentity("t", HttpConfig(url=url), ToolCallSigner(SECRET_KEY, "")), {}
    token = identity.attach(headers, url, CallContext(call_id="c", run_id="r"))
    told = jwt.decode(token, options={"verify_signature": False})
    assert (list(headers), told["iss"]) == ([header], "wispgate")
    assert (told["aud"], told["htu"]) == (audience, f"{audience}/a")


def test_a_tool_cannot_set_the_identity_header_itself():
    config = HttpConfig(url="https://api.example.com", headers={"X-Wispgate-Identity": "x"})
    with pytest.raises(ValueError, match="remove it"):
        SignedIdentity("t", config, ToolCallSigner(SECRET_KEY, ""))
