import pytest

from wispgate.config import McpServerConfig

URL = "url: 'https://h/mcp'"
PUBLIC = {"WISPGATE_PUBLIC_URL": "https://ai.example.com"}
CLIENT = "auth_type: oauth2, client_id: c, client_secret: x"
ENDPOINTS = "authorization_url: 'https://a', token_url: 'https://t'"


def one_server(fields):
    return f"model_list:\nmcp_servers: {{s: {{{fields}}}}}"


def ignored(config):
    return [warning.split()[1].rstrip(":").rpartition(".")[2] for warning in config.warnings]


@pytest.mark.parametrize("start", ["", "model_list:"])
def test_a_typical_block_is_honoured_in_either_kind_of_file(load, tmp_path, start):
    config = load(
        f"""
        {start}
        mcp_servers:
          github_mcp:
            alias: github
            url: https://h/mcp
            transport: http
            description: Issues
            auth_type: bearer_token
            auth_value: os.environ/PAT
            static_headers: {{X-Team: a}}
            allowed_tools: [list_issues]
            disallowed_tools: [delete_repo]
            timeout: 30
            tiers: {{"list_*": read}}
            trust_annotations: true
          files: {{transport: stdio, command: run, args: [-y], env: {{A: b}}}}
          plain: {{command: run}}
        """,
        PAT="ghp_0123456789",
    )
    assert config.settings.mcp_servers == {
        "github": McpServerConfig(
            url="https://h/mcp",
            description="Issues",
            headers={"Authorization": "Bearer ghp_0123456789", "X-Team": "a"},
            allow=["list_issues"],
            deny=["delete_repo"],
            timeout=30,
            tiers={"list_*": "read"},
            trust_annotations=True,
        ),
        "files": McpServerConfig(command="run", args=["-y"], env={"A": "b"}, cwd=str(tmp_path)),
        "plain": McpServerConfig(command="run", cwd=str(tmp_path)),
    }
    assert (config.warnings, config.secrets) == ((), {"ghp_0123456789"})


def test_an_entry_of_litellms_leaves_the_rest_of_the_file_strict(load_error):
    text = f"mcp_servers:\n  a: {{{URL}, transport: http}}\n"
    assert "colour: unknown key" in load_error(text + "colour: red")
    assert "b.colour: unknown key" in load_error(text + f"  b: {{{URL}, colour: red}}")


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ("auth_type: none", {}),
        ("auth_type: api_key, auth_value: k", {"X-API-Key": "k"}),
        ("auth_type: token, authentication_token: k", {"Authorization": "token k"}),
        ("auth_type: basic, auth_value: 'u:p'", {"Authorization": "Basic dTpw"}),
        ("auth_type: authorization, auth_value: Key k", {"Authorization": "Key k"}),
        ("auth_type: token, auth_value: k, static_headers: {authorization: s}", {"authorization": "s"}),
        ("auth_type: token, static_headers: {Authorization: s}", {"Authorization": "s"}),
        ("static_headers: {A: theirs, B: b}, headers: {a: ours}", {"a": "ours", "B": "b"}),
    ],
)
def test_a_fixed_credential_becomes_a_header(load, fields, headers):
    config = load(one_server(f"{URL}, {fields}"))
    assert (config.settings.mcp_servers["s"].headers, config.warnings) == (headers, ())


def test_a_basic_password_is_a_secret_in_both_spellings(load):
    config = load(one_server(f"{URL}, auth_type: basic, auth_value: 'me:pass-word-1'"))
    assert config.secrets == {"pass-word-1", "bWU6cGFzcy13b3JkLTE="}


@pytest.mark.parametrize(
    ("fields", "auth", "token_url", "warned"),
    [
        ("auth_type: oauth2", "oauth", "", []),
        (f"{CLIENT}, {ENDPOINTS}", "oauth", "https://t", []),
        (f"{CLIENT}, oauth2_flow: authorization_code", "oauth", "", []),
        (f"auth_type: oauth2, {ENDPOINTS}", "oauth", "", ["authorization_url", "token_url"]),
        (
            f"{CLIENT}, oauth2_flow: client_credentials, {ENDPOINTS}",
            *("client_credentials", "https://t", ["authorization_url"]),
        ),
        ("auth_type: true_passthrough, auth: oauth", "oauth", "", ["auth_type"]),
    ],
)
def test_a_flow_picks_the_auth(load, fields, auth, token_url, warned):
    config = load(one_server(f"{URL}, scopes: a b, {fields}"), **PUBLIC)
    server = config.settings.mcp_servers["s"]
    assert (server.auth, server.token_url, server.scopes) == (auth, token_url, ["a", "b"])
    assert ignored(config) == warned


def test_litellms_own_address_stands_in_for_public_url_only_where_users_sign_in(load):
    text, proxy = one_server(f"{URL}, auth_type: oauth2"), {"PROXY_BASE_URL": "https://proxy/"}
    assert load(text, **proxy).settings.public_url == "https://proxy"
    assert load(text, **proxy, **PUBLIC).settings.public_url == "https://ai.example.com"
    assert load(one_server(URL), **proxy).settings.public_url == ""


@pytest.mark.parametrize(
    ("fields", "allow", "deny"),
    [
        ("allowed_tools: []", ["*"], []),
        ("allowed_tools: ['a*', s-b]", ["a[*]", "s-b", "b"], []),
        ("alias: t, disallowed_tools: [t-a], deny: [b]", ["*"], ["b", "t-a", "a"]),
    ],
)
def test_lists_of_tools_open_no_more_than_in_litellm(load, fields, allow, deny):
    [server] = load(one_server(f"{URL}, {fields}")).settings.mcp_servers.values()
    assert (server.allow, server.deny) == (allow, deny)


def test_an_alias_may_come_from_litellm_settings(load):
    aliases = "\nlitellm_settings: {mcp_aliases: {t: s, second: s, lost: nowhere}}"
    config = load(one_server(f"{URL}, disallowed_tools: [t-a]") + aliases)
    assert (config.settings.mcp_servers["t"].deny, ignored(config)) == (["t-a", "a"], ["second", "lost"])


def test_a_name_is_made_to_fit(load):
    config = load(one_server(f"{URL}, alias: My docs.v2"))
    assert list(config.settings.mcp_servers) == ["My_docs_v2"]
    assert config.warnings[0].endswith("so its tools begin My_docs_v2__")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("spec_path: a.json, url: os.environ/UNSET, allowed_params: {a: [b]}", "OpenAPI"),
        (f"{URL}, spec_path: api.json", "OpenAPI"),
        (f"{URL}, auth_type: aws_sigv4, aws_region_name: r", "not signed for AWS"),
        (f"{URL}, auth_type: oauth2_token_exchange, audience: a", "not exchanged"),
        (f"{URL}, auth_type: true_passthrough", "never passed on"),
        (f"{URL}, auth_type: bearer_token", "never passed on"),
        (f"{URL}, extra_headers: [Authorization]", "never passed on"),
        ("command: x, env: {TOKEN: '${X-GITHUB-TOKEN}'}", "never passed on"),
        (f"{URL}, env_vars: [name: A], static_headers: {{B: '${{A}}'}}", "env_vars"),
        (f"{URL}, auth_type: oauth2", "set `public_url`"),
    ],
)
def test_a_server_that_cannot_be_served_is_skipped_with_one_warning(load, fields, reason):
    config = load(one_server(fields))
    [warning] = config.warnings
    assert reason in warning.partition("wispgate.yaml:2: mcp_servers.s: this server is skipped: ")[2]
    assert config.settings.mcp_servers == {}


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        (
            f"{URL}, access_groups: [a], extra_headers: [X-A], new: 1",
            ["access_groups", "extra_headers", "new"],
        ),
        (f"{URL}, auth_value: os.environ/UNSET, client_id: c", ["auth_value", "client_id"]),
        (f"{URL}, transport: http, command: x", ["command"]),
        (f"{URL}, transport: stdio, command: x, static_headers: {{A: b}}", ["url", "static_headers"]),
        (f"{URL}, available_on_public_internet: true", ["available_on_public_internet"]),
        ("url: 'https://h/sse'", []),
        ("url: 'https://h/sse', transport: sse", []),
        (f"{URL}, auth_type: token, auth_value: ''", ["auth_value"]),
    ],
)
def test_what_is_not_honoured_is_named(load, fields, warned):
    config = load(one_server(fields))
    assert (list(config.settings.mcp_servers), ignored(config)) == (["s"], warned)


def test_a_setting_gets_one_warning_however_many_servers_have_it(load):
    [warning] = load(f"mcp_servers: {{a: &a {{{URL}, allow_all_keys: true}}, b: *a}}").warnings
    assert "allow_all_keys: this LiteLLM setting is ignored in 2 places; a key has only" in warning


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("allowed_params: {a: [b]}", "allowed_params: Wispgate can't enforce this"),
        ("token_validation: {team: a}", "token_validation: Wispgate can't enforce this"),
        ("available_on_public_internet: false", "available_on_public_internet: Wispgate can't enforce"),
        ("disalowed_tools: [a]", "disalowed_tools: unknown key; did you mean disallowed_tools?"),
        ("alias: 文書", "alias: this begins its tools' names; write it in ASCII"),
        ("denny: [a]", "denny: unknown key; did you mean deny?"),
        ("disallowed_tools: a", "disallowed_tools: expected a list"),
        ("allowed_tools: [a], allow: [b]", "allow: allowed_tools says this too; keep one"),
        ("transport: htp", "transport: unknown value; did you mean http?"),
        ("auth_type: bearer-token", "auth_type: unknown value; did you mean bearer_token?"),
        ("auth_type: token, auth_value: os.environ/A", "auth_value (from $A): the variable A is not set"),
        ("auth_type: token, auth_value: é", "auth_value: this goes in an HTTP header"),
        (f"{CLIENT}, token_url: 'https://t'", "oauth2_flow: set it to client_credentials for one account"),
        (f"{CLIENT}, oauth2_flow: password", "oauth2_flow: unknown value; use one of"),
    ],
)
def test_a_mistake_is_reported_in_litellms_words(load_error, fields, message):
    assert load_error(one_server(f"{URL}, {fields}")).startswith(f"wispgate.yaml:2: mcp_servers.s.{message}")


def test_two_servers_cannot_share_an_alias(load_error):
    message = load_error(f"mcp_servers: {{a: {{{URL}}}, b: {{{URL}, alias: a}}}}")
    assert "mcp_servers.b: mcp_servers.a goes by the same name" in message
