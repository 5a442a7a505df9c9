"""What an issuer's answer must be. tests/system/interop has the same sign-in against a real one."""

import time
from base64 import b64encode

import httpx
import pytest

from tests.console.operators import ADA, CLIENT, PUBLIC_URL, Browser, PliantIssuer
from tests.server.observing import hang_up
from tests.support.issuer import SigningKey
from tests.support.servers import eventually

CONSOLE = f"{PUBLIC_URL}/console/"


def assert_refused(browser, answer, word, cause):
    assert answer.headers["location"] == f"{CONSOLE}#/sign-in?error={word}"
    assert browser.session()["operator"] is None
    lines, request = browser.gateway.log_lines, answer.headers["x-request-id"]
    [line] = eventually(lambda: [each for each in lines() if each.get("id") == request])
    assert cause in line["error"]


def test_an_operator_signs_in_whatever_the_case_of_their_address(browser, issuer, gateway):
    assert browser.through(issuer, "Ada@Example.COM").ended_at == CONSOLE
    assert browser.session()["operator"] == {"name": ADA} and browser.is_admitted
    authorization, form = issuer.redemptions[-1]
    assert authorization == f"Basic {b64encode(':'.join(CLIENT.values()).encode()).decode()}"
    assert form["redirect_uri"] == f"{CONSOLE}oidc/callback"
    kept = gateway.log + gateway.stored_bytes().decode()
    assert [
        each
        for each in (issuer.id_tokens[-1], form["code_verifier"], CLIENT["client_secret"])
        if each in kept
    ] == []


def test_beginning_stores_nothing_and_shares_nothing_between_sign_ins(browser, gateway):
    first, second = (httpx.URL(browser.get("/console/oidc").headers["location"]).params for _ in range(2))
    assert (first["scope"], first["code_challenge_method"]) == ("openid email", "S256")
    secrets = {each[name] for each in (first, second) for name in ("state", "nonce", "code_challenge")}
    assert len(secrets) == 6 and not any(each.encode() in gateway.stored_bytes() for each in secrets)
    [cookie] = browser.cookies.values()
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"].lower()) == (True, True, "lax")


def test_a_browser_at_another_of_the_gateways_addresses_is_moved_to_the_public_one_once(browser, issuer):
    inside = {"host": "localhost:4000"}
    moved = browser.get("/console/oidc", inside).headers["location"]
    assert moved.startswith(f"{CONSOLE}oidc") and not browser.cookies
    assert browser.get(moved, inside).headers["location"].startswith(f"{issuer.url}/authorize?")


@pytest.mark.parametrize(
    ("claims", "word", "cause"),
    [
        ({"email": "eve@example.com"}, "not_allowed", "'eve@example.com' is not among"),
        ({"email": f"{ADA}.example.org"}, "not_allowed", "is not among"),
        ({"email": "\N{KELVIN SIGN}im@example.com"}, "not_allowed", "no verified"),
        ({"email_verified": False}, "not_allowed", "no verified"),
        ({"email_verified": "false"}, "not_allowed", "no verified"),
        ({"email_verified": False, "xms_edov": True}, "not_allowed", "no verified"),
        ({"email": [ADA]}, "failed", "malformed"),
        ({"nonce": "another"}, "failed", "nonce"),
        ({"nonce": None}, "failed", "nonce"),
        ({"aud": "another"}, "failed", "aud"),
        ({"aud": ["console", "another"], "azp": "another"}, "failed", "azp"),
        ({"iss": "https://other.example.com"}, "failed", "iss"),
        ({"ttl": -60}, "failed", "expired"),
        ({"key": SigningKey()}, "failed", "signature"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_wrong_id_token_signs_nobody_in(browser, issuer, claims, word, cause):
    assert_refused(browser, browser.get(issuer.answer_for(browser, **claims)), word, cause)


def test_user_info_is_believed_only_of_the_same_person_and_as_a_whole(browser, issuer):
    issuer.user_info = {"sub": "person-2", "email": ADA, "email_verified": True}
    assert_refused(browser, browser.get(issuer.answer_for(browser, None)), "failed", "someone other")
    issuer.user_info = {"sub": "person-1", "email": ADA}
    assert_refused(browser, browser.get(issuer.answer_for(browser, None)), "not_allowed", "no verified")
    issuer.user_info["email_verified"] = "true"
    assert browser.through(issuer, None).is_admitted


def as_entra(issuer, xms_edov):
    """Returns the claims of Entra's ID token. Neither that nor its user info has `email_verified`."""
    issuer.user_info = {"sub": "person-1", "email": ADA}
    return {"email_verified": None, "xms_edov": xms_edov, "preferred_username": ADA, "upn": ADA}


@pytest.mark.parametrize("xms_edov", [True, "1", "true"])
def test_an_operator_signs_in_through_entra_if_the_domains_owner_is_verified(browser, issuer, xms_edov):
    assert browser.through(issuer, **as_entra(issuer, xms_edov)).is_admitted


@pytest.mark.parametrize(
    ("xms_edov", "cause"), [(False, "no verified"), ("0", "no verified"), (None, "optional claim `xms_edov`")]
)
def test_entras_unverified_address_signs_nobody_in(browser, issuer, xms_edov, cause):
    answer = browser.get(issuer.answer_for(browser, **as_entra(issuer, xms_edov)))
    assert_refused(browser, answer, "not_allowed", cause)


def test_the_id_tokens_verification_does_not_cover_an_address_from_user_info(browser, issuer):
    answer = browser.get(issuer.answer_for(browser, None, **as_entra(issuer, True)))
    assert_refused(browser, answer, "not_allowed", "no verified")


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(browser, issuer, gateway):
    back, asked = issuer.answer_for(browser), len(issuer.redemptions)
    stranger = Browser(gateway)
    assert_refused(stranger, stranger.get(back), "failed", "did not begin")
    stranger.get("/console/oidc")
    for url in (back, f"{back}%C3%A9", f"{CONSOLE}oidc/callback"):
        assert_refused(stranger, stranger.get(url), "failed", "did not begin")
    assert browser.get(back).headers["location"] == CONSOLE
    assert browser.get(back).headers["location"].endswith("=failed")
    assert len(issuer.redemptions) == asked + 1


def test_a_sign_in_lapses(browser, gateway):
    from wispgate.access.auth.sessions import Sessions
    from wispgate.config import Settings

    sessions, seed = (
        Sessions(None, Settings(secret_key=gateway.config["secret_key"])),
        f"{int(time.time()) - 1}.x",
    )
    browser.cookies[f"{sessions.cookie_name}-oidc"] = seed
    answer = browser.get("/console/oidc/callback", code="code-1", state=sessions.keyed_hash(f"state {seed}"))
    assert_refused(browser, answer, "failed", "ten minutes")


def test_issuers_of_other_habits_and_broken_ones(own_gateway):
    with PliantIssuer() as issuer:
        gateway = own_gateway(
            public_url=PUBLIC_URL, console=issuer.console(), limits={"auth_failures_per_minute": 2}
        )
        browser, good = Browser(gateway), issuer.metadata
        for change, cause in [
            ({"issuer": f"{issuer.iss}/"}, "must match exactly"),
            ({"authorization_endpoint": "javascript:1"}, "`authorization_endpoint` is not an https URL"),
            ({"jwks_uri": None}, "malformed"),
        ]:
            issuer.metadata = good | change
            assert_refused(browser, browser.get("/console/oidc"), "failed", cause)

        issuer.metadata = good | {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
        assert Browser(gateway).through(issuer).is_admitted
        assert issuer.redemptions[-1][1].items() >= CLIENT.items()
        del gateway.config["console"]["oidc"]["client_secret"]
        gateway.write_config()
        hang_up(gateway)
        assert Browser(gateway).through(issuer).is_admitted
        authorization, form = issuer.redemptions[-1]
        assert (authorization, form["client_id"], "client_secret" in form) == (None, "console", False)

        issuer.handlers["/token"] = lambda exchange: exchange.reply({"error": "invalid_grant"}, 400)
        for cause in ("invalid_grant", "invalid_grant", "auth_failures_per_minute"):
            assert_refused(browser, browser.get(issuer.answer_for(browser)), "failed", cause)
        assert len(issuer.redemptions) == 4
