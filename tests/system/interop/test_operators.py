"""Operators sign in at the real oidc-provider, which checks PKCE, the client and the redirect itself."""

import pytest

from tests.console.operators import ADA, PUBLIC_URL, Browser
from tests.support.fixtures import on_both_stores
from tests.system.interop.identity_provider import IdentityProvider

CONSOLE = f"{PUBLIC_URL}/console/"


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with IdentityProvider(tmp_path_factory.mktemp("issuer")) as server:
        yield server


def answer_for(browser, issuer, **choices):
    return issuer.visit(browser.get("/console/oidc").headers["location"], **choices)


def ends_at(browser, back):
    return browser.get(str(back)).headers["location"].removeprefix(CONSOLE)


@on_both_stores
def test_a_sign_in_begins_on_one_replica_and_ends_on_another(own_gateway, issuer):
    settings = {"public_url": PUBLIC_URL, "console": issuer.console(PUBLIC_URL, ADA)}
    first, second = own_gateway(**settings), own_gateway(**settings)
    browser = Browser(first)
    back = answer_for(browser, issuer, account=ADA)
    browser.gateway = second
    assert ends_at(browser, back) == ""
    browser.gateway = first
    assert browser.session()["operator"] == {"name": ADA} and browser.is_admitted
    assert [each["key_id"] for each in first.audit(type="operator_signed_in")] == [f"operator:{ADA}"]
    assert back.params["code"] not in first.log + second.log


def test_nobody_else_gets_in(own_gateway, issuer):
    """The client is a public one here, so that PKCE alone ties a code to its browser."""
    console = issuer.console(PUBLIC_URL, ADA, token_endpoint_auth_method="none")
    gateway = own_gateway(public_url=PUBLIC_URL, console=console)
    eve, ada = Browser(gateway), Browser(gateway)
    for choices, word in [
        ({"account": "eve@example.com"}, "not_allowed"),
        ({"account": f"{ADA}?"}, "not_allowed"),
        ({"deny": 1}, "failed"),
    ]:
        assert ends_at(eve, answer_for(eve, issuer, **choices)) == f"#/sign-in?error={word}"

    adas_code = answer_for(ada, issuer, account=ADA).params["code"]
    mixed = answer_for(eve, issuer, account="eve@example.com").copy_set_param("code", adas_code)
    assert ends_at(eve, mixed) == "#/sign-in?error=failed"
    assert eve.session()["operator"] is None and gateway.audit(type="operator_signed_in") == []
    assert "access_denied" in gateway.log and "invalid_grant" in gateway.log
    assert ends_at(ada, answer_for(ada, issuer, account=ADA)) == ""
