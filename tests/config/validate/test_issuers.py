import json

import pytest

from wispgate.config.yaml.addresses import check_key_source

ENTRY = {
    "issuer": "https://auth.example.com/",
    "audience": "my-app",
    "grant": {"models": ["*"]},
    "total": {"max_budget": 5},
}


def text(**entries):
    return json.dumps({"issuers": {name: ENTRY | entry for name, entry in entries.items()}})


@pytest.mark.parametrize(
    "entry",
    [
        {"issuer": "https://auth.example.com/"},
        {"issuer": "http://localhost:8080/realms/a"},
        {"issuer": "http://127.0.0.1:54321/auth/v1"},
        {"issuer": "http://[::1]:9000"},
        {"issuer": "my-auth", "jwks_url": "https://auth.example.com/keys?v=2"},
    ],
)
def test_an_issuer_is_kept_as_it_is_spelled(load, entry):
    config = load(text(app=entry))
    assert (config.settings.issuers["app"].issuer, config.warnings) == (entry["issuer"], ())


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"total": {"max_budget": 5, "budget_duration": "30"}}, "total.budget_duration: it needs a unit"),
        ({"audience": None}, "issuers.app: set `audience`, or `authorized_parties`"),
        ({"audience": "${EMPTY}", "authorized_parties": ["a"]}, "audience (from $EMPTY): this is empty"),
        ({"issuer": "${EMPTY}"}, "issuer (from $EMPTY): this is empty"),
        ({"jwks_url": "${EMPTY}"}, "jwks_url (from $EMPTY): this is empty"),
        ({"authorized_parties": ["${EMPTY}"]}, "this is empty"),
        ({"required_claims": {"org": "${EMPTY}"}}, "required_claims.org (from $EMPTY): this is empty"),
        ({"required_claims": {"org": None}}, "required_claims.org: this is empty"),
        ({"issuer": "https://${EMPTY}.example.com"}, "issuer: expected a URL"),
        ({"issuer": "auth.example.com"}, "issuer: expected a URL"),
        ({"issuer": "https://a:b@auth.example.com"}, "no password"),
        ({"issuer": "http://auth.example.com"}, "issuer: use https"),
        ({"issuer": "http://localhost.example.com"}, "issuer: use https"),
        ({"jwks_url": "http://auth.example.com/keys"}, "jwks_url: use https"),
        ({"issuer": "https://auth.example.com/.well-known/openid-configuration"}, "the tokens' `iss`"),
        ({"grant": {"models": []}}, "grant.models: this grants nothing"),
        ({"grant": {"models": ["*"], "origins": ["*"]}}, "wildcard"),
        ({"grant": {"models": ["*"], "policy": "defualt"}}, "did you mean default?"),
    ],
)
def test_a_mistake_names_its_place_and_fix(load_error, entry, message):
    assert message in load_error(text(app=entry), EMPTY="")


def test_a_name_cannot_run_into_a_users_id(load_error):
    assert "1 to 64 letters" in load_error(text(**{"app:ada": {}}))


def test_an_issuer_has_one_entry(load_error):
    assert "issuers.b.issuer: issuers.a has the same issuer" in load_error(text(a={}, b={"audience": "b"}))


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"total": {"rpm_limit": 5}}, "without limit"), ({"issuer": "https://a.eu.auth0.com"}, "a slash")],
)
def test_a_likely_slip_gets_a_warning(load, entry, message):
    [warning] = load(text(app=entry)).warnings
    assert message in warning


def test_a_remote_issuer_cannot_send_the_gateway_to_plain_http_on_localhost():
    with pytest.raises(ValueError, match="use https"):
        check_key_source("http://localhost/keys", loopback=False)
