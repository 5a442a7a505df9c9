"""Sign-in tokens, from an issuer on loopback."""

import asyncio
import hmac
import json
import subprocess
import sys
import threading
import time
from base64 import urlsafe_b64encode

import jwt
import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.issuer import AUDIENCE, DISCOVERY, KEYS, Issuer, SigningKey
from wispgate.access.auth import issuers as issuers_module
from wispgate.access.auth import jwks
from wispgate.access.auth.issuers import Issuers
from wispgate.access.auth.sign_in_token import SignInToken
from wispgate.config import IssuerConfig
from wispgate.core.caller import Grant
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.usage_limits import NANO, Account
from wispgate.net.clients import HttpClients

pytestmark = pytest.mark.anyio


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
async def trusting(issuer):
    clients = HttpClients()
    yield lambda name="app", **settings: Issuers(
        {name: msgspec.convert(issuer.config(**settings), IssuerConfig)}, clients
    )
    await clients.close()


@pytest.fixture
def skip_ahead(monkeypatch):
    skipped = []
    monkeypatch.setattr(jwks, "monotonic", lambda: time.monotonic() + sum(skipped))
    monkeypatch.setattr(issuers_module, "time", lambda: time.time() + sum(skipped))
    return skipped.append


@pytest.fixture
def signature_checks(monkeypatch):
    checked, check = [], SignInToken.is_signed_by
    monkeypatch.setattr(SignInToken, "is_signed_by", lambda *both: checked.append(both) or check(*both))
    return checked


async def refusal(issuers, token, status=401, code="invalid_token"):
    with pytest.raises(GatewayError) as caught:
        await issuers.identify(token)
    assert (caught.value.problem.status, caught.value.problem.code) == (status, code)
    return caught.value.problem.message


def unavailable(issuers, token):
    return refusal(issuers, token, 503, "issuer_unavailable")


def encoded(*parts):
    raw = [part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts]
    return ".".join(urlsafe_b64encode(part).decode().rstrip("=") for part in raw)


def down(exchange):
    exchange.reply({}, 500)


async def test_a_token_gives_its_user_the_issuers_grant_and_accounts(issuer, trusting):
    grant = {"models": ["a"], "tools": ["b"], "policy": "c", "origins": ["https://d"], "max_output_tokens": 9}
    issuers = trusting(grant=grant, per_user={"max_budget": 1}, total={"rpm_limit": 5})
    caller = await issuers.identify(issuer.token("auth0|1", org="acme"))
    assert (caller.kind, caller.key_id, caller.user_id) == ("jwt", "issuer:app", "auth0|1")
    assert caller.claims == {"iss": issuer.iss, "aud": AUDIENCE, "sub": "auth0|1", "org": "acme"}
    assert caller.grant == Grant(("a",), ("b",), "c", ("https://d",), 9)
    assert caller.accounts == (
        Account("issuer:app", "app", requests=5),
        Account(digest("issuer:app", "auth0|1"), "user", budget=NANO),
    )
    assert issuers.origins == {"https://d"}
    assert (await trusting().identify(issuer.token())).accounts == (Account("issuer:app", "app"),)


async def test_a_refreshed_token_gives_the_same_caller(issuer, trusting):
    issuers = trusting()
    first = await issuers.identify(issuer.token(a=1, b=2, sid="s1", fva=[0, -1], nonce="x"))
    second = await issuers.identify(issuer.token(b=2, a=1, sid="s2", fva=[1, -1], ttl=900, nbf=1))
    assert first == second


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize("algorithm", ["RS256", "RS512", "PS256", "ES256", "ES384", "ES512", "EdDSA"])
async def test_asymmetric_algorithms_are_accepted(issuer, trusting, algorithm):
    issuer.keys = [SigningKey(algorithm)]
    token = issuer.token(header={"typ": "at+jwt", "cat": "x" * 600, "x5t": "abc"})
    assert (await trusting().identify(token)).user_id == "ada"


@pytest.mark.parametrize("path", ["/", "/auth/v1", "/realms/a/"])
async def test_keys_are_discovered_under_the_issuers_path(issuer, trusting, path):
    issuer.iss += path
    assert (await trusting().identify(issuer.token())).user_id == "ada"


async def test_a_configured_key_set_needs_no_discovery(issuer, trusting):
    await trusting(issuer="my-auth", jwks_url=issuer.url + KEYS).identify(issuer.token(iss="my-auth"))
    assert [request.target for request in issuer.requests] == [KEYS]


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": None}, "`exp`"),
        ({"exp": "never"}, "exp"),
        ({"exp": True}, "exp"),
        ({"exp": float("inf")}, "malformed"),
        ({"exp": 10**400}, "malformed"),
        ({"sub": None}, "`sub`"),
        ({"sub": ""}, "`sub`"),
        ({"sub": 7}, "sub"),
        ({"sub": "a\x00b"}, "`sub`"),
        ({"sub": "a" * 256}, "`sub`"),
        ({"iss": None}, "`iss`"),
        ({"iss": "another"}, "not among the gateway's `issuers`"),
        ({"aud": None}, "issuers.app.audience"),
        ({"aud": f"not-{AUDIENCE}"}, "issuers.app.audience"),
        ({"aud": {AUDIENCE: 1}}, "issuers.app.audience"),
        ({"aud": "another", "ttl": -100}, "issuers.app.audience"),
        ({"nbf": 2**40}, "clock"),
        ({"iat": 2**40}, "clock"),
        ({"padding": "x" * 20_000}, "longer than"),
        ({"deep": json.loads("[" * 40 + "]" * 40)}, "nested"),
        ({"header": {"kid": "another"}}, "`kid`"),
        ({"header": {"typ": "logout+jwt"}}, "`typ`"),
        ({"header": {"crit": ["exp"]}}, "`crit`"),
    ],
)
async def test_a_refusal_names_its_cause(issuer, trusting, claims, cause):
    assert cause in await refusal(trusting(), issuer.token(**claims))


@pytest.mark.parametrize(
    "token",
    [
        "..",
        "a.b.c",
        "é.\ud800.c",
        encoded(["alg"], {}, b"x"),
        encoded({"alg": ["ES256"]}, {}, b"x"),
        encoded({"alg": "ES256", "kid": {}}, {}, b"x"),
        encoded({"alg": "ES256"}, b'{"iss": "\xff"}', b"x"),
        encoded(b"[" * 5000, {}, b"x"),
    ],
    ids=range(8),
)
async def test_what_is_not_a_token_is_refused_without_a_fetch(issuer, trusting, token):
    await refusal(trusting(), token)
    assert issuer.requests == []


async def test_a_missing_trailing_slash_is_pointed_out(issuer, trusting):
    assert "trailing slash" in await refusal(trusting(), issuer.token(iss=issuer.iss + "/"))


async def test_unsigned_and_symmetric_tokens_are_refused(issuer, trusting):
    [key] = issuer.keys = [SigningKey("RS256")]
    for none in ("none", "None"):
        assert "asymmetric" in await refusal(trusting(), encoded({"alg": none}, issuer.claims(), b""))
    body = encoded({"alg": "HS256", "kid": key.kid}, issuer.claims())
    pem = key.private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    confused = f"{body}.{encoded(hmac.digest(pem, body.encode(), 'sha256'))}"
    assert "asymmetric" in await refusal(trusting(), confused)


async def test_a_key_serves_only_its_own_algorithm(issuer, trusting):
    [key] = issuer.keys = [SigningKey("RS256")]
    for algorithm in ("PS256", "ES256"):
        assert "signature" in await refusal(trusting(), issuer.token(key=SigningKey(algorithm, kid=key.kid)))


async def test_a_token_cannot_bring_its_own_key(issuer, trusting):
    with Issuer() as other:
        [key] = other.keys
        url = other.url + KEYS
        for name, value in {"jwk": key.published, "jku": url, "x5u": url, "x5c": ["AAAA"]}.items():
            assert f"`{name}`" in await refusal(trusting(), issuer.token(key=key, header={name: value}))
        assert other.requests == []


async def test_one_issuers_key_does_not_vouch_for_anothers_users(issuer):
    with Issuer() as other:
        clients, entries = HttpClients(), {"a": issuer.config(), "b": other.config()}
        issuers = Issuers(msgspec.convert(entries, dict[str, IssuerConfig]), clients)
        owners = {(await issuers.identify(each.token())).owner for each in (issuer, other)}
        assert owners == {"issuer:a:ada", "issuer:b:ada"}
        await refusal(issuers, other.token(iss=issuer.iss))
        await clients.close()


async def test_a_changed_token_is_refused_though_the_real_one_is_remembered(issuer, trusting):
    issuers, token = trusting(), issuer.token()
    await issuers.identify(token)
    header, payload, signature = token.split(".")
    for changed in (
        f"{header}.{encoded(issuer.claims('root'))}.{signature}",
        f"{header}.{encoded(issuer.claims(ttl=-100))}.{signature}",
        f"{header}.{payload}.{encoded(bytes(64))}",
        f"{header}.{payload}.a",
        f"{header}.{payload}.",
    ):
        assert "signature" in await refusal(issuers, changed)


async def test_clocks_may_differ_a_little(issuer, trusting):
    issuers = trusting()
    await issuers.identify(issuer.token(ttl=-2, nbf=time.time() + 5))
    await refusal(issuers, issuer.token(ttl=-11), code="expired_token")


async def test_authorized_parties_stand_in_for_an_audience(issuer, trusting):
    issuers = trusting(audience="", authorized_parties=["https://app.example.com"])
    await issuers.identify(issuer.token(aud=None, azp="https://app.example.com"))
    for azp in (None, "https://example.com", ["https://app.example.com"]):
        assert "authorized_parties" in await refusal(issuers, issuer.token(aud=None, azp=azp))


def cognito_access_token(issuer, **claims):
    return issuer.token(**{"aud": None, "token_use": "access", "client_id": AUDIENCE} | claims)


async def test_cognitos_access_tokens_are_admitted_by_their_client_id(issuer, trusting):
    issuers = trusting(audience="", authorized_parties=[AUDIENCE])
    caller = await issuers.identify(cognito_access_token(issuer))
    assert issuers.renew(caller).user_id == "ada"
    for change in ({"client_id": "another"}, {"client_id": None}, {"token_use": "id"}, {"azp": "another"}):
        assert "authorized_parties" in await refusal(issuers, cognito_access_token(issuer, **change))


async def test_a_client_id_stands_in_for_no_audience_and_for_no_other_issuers_azp(issuer, trusting):
    assert "use issuers.app.authorized_parties" in await refusal(trusting(), cognito_access_token(issuer))
    both = trusting(authorized_parties=[AUDIENCE])
    assert "`aud`" in await refusal(both, cognito_access_token(issuer, aud="another-api"))
    by_party = trusting(audience="", authorized_parties=[AUDIENCE])
    assert "binds it to an API" in await refusal(by_party, cognito_access_token(issuer, aud="another-api"))
    await both.identify(cognito_access_token(issuer, aud=AUDIENCE))
    assert "`azp`" in await refusal(by_party, issuer.token(aud="another-api", client_id=AUDIENCE))


async def test_required_claims_may_be_nested_or_in_a_list(issuer, trusting):
    issuers = trusting(required_claims={"verified": True, "app.plan": "pro", "https://a.example/roles": "x"})
    good = {"verified": True, "app": {"plan": "pro"}, "https://a.example/roles": ["w", "x"]}
    await issuers.identify(issuer.token(aud=["another", AUDIENCE], **good))
    for change in ({"verified": 1}, {"verified": None}, {"app": "pro"}, {"https://a.example/roles": "wx"}):
        assert "required_claims" in await refusal(issuers, issuer.token(**good | change))


async def test_a_token_may_leave_out_its_kid_only_while_there_is_one_key(issuer, trusting):
    token = issuer.token(header={"kid": None})
    await trusting().identify(token)
    issuer.keys.append(SigningKey())
    assert "`kid`" in await refusal(trusting(), token)


@pytest.mark.filterwarnings("ignore:.*(2048|bits)")
async def test_unfit_keys_are_ignored_and_spoil_no_other(issuer, trusting):
    short = SigningKey("RS256", private=rsa.generate_private_key(65537, 1024))
    for_sealing, leaked, good = SigningKey(), SigningKey(), SigningKey()
    for_sealing.published["use"] = "enc"
    leaked.published |= jwt.get_algorithm_by_name("ES256").to_jwk(leaked.private, as_dict=True)
    odd = [{}, {"kty": "oct", "k": "AAAA"}, {"kty": "RSA", "n": 1}, good.published | {"crv": "?", "kid": "z"}]
    published = [*odd, *(key.published for key in (short, for_sealing, leaked, good))]
    issuer.handlers[KEYS] = lambda exchange: exchange.reply({"keys": published})
    issuers = trusting()
    await issuers.identify(issuer.token(key=good))
    for key in (short, for_sealing, leaked):
        assert "usable keys" in await refusal(issuers, issuer.token(key=key))


async def test_a_new_key_costs_one_fetch_however_many_ask(issuer, trusting, skip_ahead):
    issuers = trusting()
    await issuers.identify(issuer.token())
    issuer.keys.append(SigningKey())
    skip_ahead(jwks.FETCH_FLOOR)
    callers = await asyncio.gather(*(issuers.identify(issuer.token(f"user-{n}")) for n in range(30)))
    assert (len({caller.user_id for caller in callers}), issuer.fetches) == (30, 2)


async def test_unknown_keys_cannot_make_the_gateway_hammer_the_issuer(issuer, trusting):
    issuers = trusting()
    for _ in range(20):
        await refusal(issuers, issuer.token(key=SigningKey()))
    assert issuer.fetches == 1


async def test_a_request_that_leaves_does_not_cancel_the_fetch_for_others(issuer, trusting):
    issuers = trusting()
    leaving, staying = (asyncio.create_task(issuers.identify(issuer.token())) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert ((await staying).user_id, issuer.fetches) == ("ada", 1)


@pytest.mark.parametrize("successor", ["another id", "the same id", "none"])
async def test_a_withdrawn_key_takes_its_remembered_tokens_along(issuer, trusting, skip_ahead, successor):
    issuers, token = trusting(), issuer.token(ttl=9000)
    await issuers.identify(token)
    kid = issuer.keys[0].kid if successor == "the same id" else None
    issuer.keys = [] if successor == "none" else [SigningKey(kid=kid)]
    skip_ahead(jwks.FRESH_FOR)
    await refusal(issuers, token)


async def test_cached_keys_serve_through_a_short_outage_only(issuer, trusting, skip_ahead):
    issuers, token = trusting(), issuer.token(ttl=9000)
    await issuers.identify(token)
    issuer.handlers[KEYS] = down
    skip_ahead(jwks.FRESH_FOR)
    for each in (token, issuer.token("bob", ttl=9000)):
        await issuers.identify(each)
    skip_ahead(jwks.USABLE_FOR)
    for _ in range(5):
        assert "status 500" in await unavailable(issuers, token)
    assert issuer.fetches == 3
    issuer.handlers.clear()
    skip_ahead(jwks.FETCH_FLOOR)
    assert (await issuers.identify(token)).user_id == "ada"


async def test_in_an_outage_known_keys_do_not_wait_for_the_next_attempt(issuer, trusting, skip_ahead):
    issuers, token = trusting(), issuer.token(ttl=9000)
    await issuers.identify(token)
    issuer.handlers[KEYS] = down
    skip_ahead(jwks.FRESH_FOR)
    await issuers.identify(token)

    new, served = SigningKey(), threading.Event()
    issuer.handlers[KEYS] = lambda exchange: served.wait(20) and exchange.reply({"keys": [new.published]})
    skip_ahead(jwks.FETCH_FLOOR)
    await issuers.identify(token)
    served.set()
    assert (await issuers.identify(issuer.token("bob", key=new, ttl=9000))).user_id == "bob"


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        (DISCOVERY, lambda exchange: exchange.reply({"issuer": "x", "jwks_uri": ""}), "another issuer, 'x'"),
        (DISCOVERY, lambda exchange: exchange.reply(b"<html>"), "discovery document is malformed"),
        (KEYS, lambda exchange: exchange.reply({"kid": "a certificate"}), "`keys`"),
        (KEYS, lambda exchange: exchange.reply(b"", 302, {"location": "/elsewhere"}), "status 302"),
        (KEYS, lambda exchange: exchange.reply(b" " * 300_000), "larger than"),
        (KEYS, lambda exchange: exchange.cut(), "request failed"),
    ],
)
async def test_keys_that_cannot_be_had_are_a_503_with_the_cause(issuer, trusting, path, answer, cause):
    issuer.handlers[path] = answer
    assert cause in await unavailable(trusting(), issuer.token())


async def test_a_silent_issuer_is_given_up_on(issuer, trusting, monkeypatch):
    monkeypatch.setattr(jwks, "FETCH_TIMEOUT", 0.1)
    issuer.handlers[KEYS] = lambda exchange: exchange.peer_leaves()
    assert "within 0.1 s" in await unavailable(trusting(), issuer.token())


async def test_discovery_cannot_point_at_anything_but_https(issuer, trusting):
    document = {"issuer": issuer.iss, "jwks_uri": issuer.url.replace("http", "ftp") + KEYS}
    issuer.handlers[DISCOVERY] = lambda exchange: exchange.reply(document)
    assert "not an https URL" in await unavailable(trusting(), issuer.token())


async def test_a_signature_is_checked_once_until_the_token_expires(
    issuer, trusting, skip_ahead, signature_checks
):
    issuers, token = trusting(), issuer.token(ttl=1000)
    for _ in range(3):
        await issuers.identify(token)
        skip_ahead(400)
    await refusal(issuers, token, code="expired_token")
    assert len(signature_checks) == 1


async def test_only_the_most_recently_used_tokens_are_remembered(
    issuer, trusting, signature_checks, monkeypatch
):
    monkeypatch.setattr(issuers_module, "MAX_CACHED_TOKENS", 2)
    issuers, tokens = trusting(), {name: issuer.token(name) for name in "abc"}
    for name in "abacab":
        await issuers.identify(tokens[name])
    assert [token.claims["sub"] for token, _ in signature_checks] == list("abcb")


async def test_a_run_goes_on_under_todays_config(issuer, trusting):
    required = {"required_claims": {"sid": "s1"}}
    caller = await trusting(**required).identify(issuer.token(sid="s1"))
    renewed = trusting(grant={"models": ["small"]}, per_user={"rpm_limit": 1}, **required).renew(caller)
    assert (renewed.owner, renewed.claims) == (caller.owner, caller.claims)
    assert (renewed.grant.models, renewed.accounts[1].requests) == (("small",), 1)


@pytest.mark.parametrize(
    "change", [{"name": "b"}, {"issuer": "another"}, {"audience": "b"}, {"required_claims": {"plan": "pro"}}]
)
async def test_a_run_stops_once_its_user_would_be_refused(issuer, trusting, change):
    caller = await trusting().identify(issuer.token())
    with pytest.raises(GatewayError) as caught:
        trusting(**change).renew(caller)
    assert caught.value.problem.status == 401


def test_a_gateway_without_issuers_refuses_tokens_without_loading_joserfc():
    script = """
import asyncio, sys, wispgate.app
from wispgate.access.auth.issuers import Issuers
try:
    asyncio.run(Issuers({}, None).identify("a.b.c"))
except Exception as error:
    print(error, "joserfc" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.endswith("has no `issuers`. False\n")
