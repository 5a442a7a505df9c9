import pytest

PUBLIC = "public_url: https://ai.example.com\n"


def console(**fields):
    usual = {"issuer": "https://id.example.com", "client_id": "console", "operators": ["Ada@Example.com"]}
    return f"console: {{oidc: {usual | fields}}}\n"


def test_addresses_lose_their_case_and_the_secret_is_known(load):
    config = load(PUBLIC + console(client_secret="c1f09b7e4d2a6358"))
    assert config.settings.console.oidc.operators == ["ada@example.com"]
    assert "c1f09b7e4d2a6358" in config.secrets


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (console(), "public_url: with `console.oidc`"),
        (PUBLIC + console(issuer="http://id.example.com"), "use https"),
        (PUBLIC + console(issuer="https://id.example.com/.well-known/openid-configuration"), "leave out"),
        (PUBLIC + console(client_id=""), "client_id: this is empty"),
        (PUBLIC + console(client_secret="${UNSET:-}"), "$UNSET): this is empty"),
        *(
            (PUBLIC + console(operators=[each]), "one whole e-mail address")
            for each in ("*@example.com", "example.com", "a@b.com, c@b.com", "\N{KELVIN SIGN}im@example.com")
        ),
    ],
    ids=range(9),
)
def test_a_mistake_is_named(load_error, text, told):
    assert told in load_error(text)
