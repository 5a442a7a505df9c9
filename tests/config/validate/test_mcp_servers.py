from pathlib import Path

import pytest

from wispgate.config import McpServerConfig, load_storage

PUBLIC = "public_url: https://ai.example.com\n"
URL = "url: 'https://h/mcp'"
KEY = "f00dfeed12345678"


def one_server(fields):
    return f"{PUBLIC}mcp_servers: {{s: {{{fields}}}}}"


def test_a_server_needs_only_an_address_or_a_command(load, tmp_path):
    config = load(f"mcp_servers: {{a: {{{URL}}}, b: {{command: run, args: [--port, 08, 1.10, ' x']}}}}")
    assert config.settings.mcp_servers == {
        "a": McpServerConfig(url="https://h/mcp", allow=["*"]),
        "b": McpServerConfig(command="run", args=["--port", "08", "1.10", " x"], cwd=str(tmp_path)),
    }
    assert (config.warnings, config.settings.connections) == ((), {})


def test_a_commands_paths_are_read_like_any_other(load, tmp_path):
    assert load(one_server("command: x, cwd: sub")).settings.mcp_servers["s"].cwd == str(tmp_path / "sub")
    server = load(one_server("command: ~/x, cwd: ~/sub")).settings.mcp_servers["s"]
    assert (server.command, server.cwd) == (str(Path.home() / "x"), str(Path.home() / "sub"))


def test_a_command_line_in_one_text_gets_a_warning(load, write):
    [warning] = load(one_server("command: npx -y server")).warnings
    assert warning.endswith("s.command: no shell splits this at its spaces; put arguments in `args`")
    write("my tools/run", "")
    assert load(one_server("command: ./my tools/run")).warnings == ()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("", ": a server needs exactly one of `url` and `command`"),
        (f"{URL}, command: x", ": a server needs exactly one"),
        ("url: h/mcp", ".url: expected a URL such as"),
        ("url: '${UNSET}'", ".url (from $UNSET): the variable UNSET is not set; export it"),
        (f"{URL}, colour: red", ".colour: unknown key; use one of"),
        (f"{URL}, args: [a]", ".args: only a server with a `command` takes this"),
        (f"{URL}, env: {{A: b}}", ".env: only a server with a `command`"),
        (f"{URL}, cwd: a", ".cwd: only a server with a `command`"),
        (f"{URL}, headers: {{A: é}}", ".headers.A: this goes in an HTTP header; remove"),
        ("url: 'https://u:p@h', headers: {authorization: k}", ".url: a password here needs"),
        ("command: x, headers: {A: b}", ".headers: only a server with a `url` takes this; give"),
        ("command: x, auth: oauth", ".auth: only a server with a `url`"),
        ("command: x, args: -y server", ".args: expected a list"),
        ("command: x, args: [~]", ".args[0]: this has no value; give it one, with quotes around ~"),
        ('command: x, args: ["C:\\0"]', ".args[0]: this holds a NUL or half of a character; put"),
        ("command: x, env: {A: }", ".env.A: this has no value"),
        ("command: x, env: {A=secret}", ".env: write the variable on line 2 as `NAME: value`"),
        (f"{URL}, auth: bearer", ".auth: unknown value; use one of: none, oauth, client_credentials"),
        (f"{URL}, scopes: [a]", ".scopes: this needs `auth: oauth` or"),
        (f"{URL}, auth: oauth, headers: {{Authorization: k}}", ".auth: this sets the Authorization header"),
        ("url: 'https://u:p@h', auth: oauth", ".auth: this sets the Authorization header; remove"),
        (f"{URL}, auth: oauth, issuer: h", ".issuer: expected a URL"),
        (f"{URL}, auth: oauth, client_secret: x", ".client_id: the server's other OAuth settings need"),
        (f"{URL}, auth: oauth, client_id: x, token_url: 'https://t'", ".authorization_url: the server's"),
        (f"{URL}, auth: oauth, client_id: x, authorization_url: 'https://a'", ".token_url: the server's"),
        (f"{URL}, auth: client_credentials, client_id: x", ".client_secret: the server's other"),
        (f"{URL}, auth: client_credentials, authorization_url: 'https://a'", ".authorization_url: nobody"),
        (f"{URL}, deny: ['']", ".deny[0]: this names no tool; write"),
        (f"{URL}, deny: [s__drop]", ".deny[0]: this takes the server's own names for its tools; leave out"),
        (f"{URL}, tiers: {{s__a: read}}", ".tiers.s__a: this takes the server's own names"),
        (f"{URL}, tiers: {{a: reed}}", ".tiers.a: unknown value; did you mean read?"),
        (f"{URL}, labels: {{a: [privat]}}", ".labels.a[0]: unknown value; did you mean private?"),
        (f"{URL}, labels: {{a: }}", ".labels.a: this is blank; list the labels, or write [] for none"),
        (f"{URL}, auth: oauth, sessions: shared", ".sessions: with `auth: oauth` each user has their own"),
        (f"{URL}, auth: oauth, max_sessions: 5", ".max_sessions: this does not apply with `auth: oauth`"),
        ("command: x, max_sessions: 5", ".max_sessions: this needs `sessions: per_user`"),
        (f"{URL}, max_sessions: 0", ".max_sessions: expected"),
        (f"{URL}, timeout: 0", ".timeout: expected a duration above zero"),
    ],
)
def test_a_mistake_in_a_server_has_its_full_path(load_error, fields, message):
    assert load_error(one_server(fields)).startswith(f"wispgate.yaml:2: mcp_servers.s{message}")


@pytest.mark.parametrize("name", ["a__b", "a_", "_a", "a.b", "a b", "é", "a" * 41])
def test_a_name_must_be_told_from_its_tools(load_error, name):
    assert f"mcp_servers.{name}: a server's name is 1 to 40" in load_error(
        f"mcp_servers: {{{name}: {{{URL}}}}}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_server(URL) + "\ntools: {s__a: {tier: read, python: m:f}}", "tools.s__a: names that begin s__"),
        (f"mcp_servers: {{confirm: {{{URL}, auth: oauth}}}}", "confirm: /v1/connections uses this name"),
        (f"mcp_servers: {{openrouter: {{{URL}, auth: oauth}}}}", "rename the server"),
        (f"mcp_servers: {{s: {{{URL}, auth: oauth}}}}", "public_url: with `auth: oauth`, users are sent"),
        ("models: {m: {provider: openrouter, auth: oauth}}", "public_url: with `auth: oauth`"),
        (
            PUBLIC + "models: {a: &a {provider: openrouter, auth: oauth}, b: {<<: *a, base_url: 'http://h'}}",
            "models: those with `auth: oauth` share each user's key; give them one base_url",
        ),
        ("mcp_servers: [a]", "mcp_servers: expected `name: value` entries"),
        ("egress: {allow: ['https://h']}", "egress.allow[0]: expected a host or a network"),
        ("egress: {allow: ['h:8080']}", "with no scheme, port or *"),
        ("egress: {allow: ['*.example.com']}", "with no scheme, port or *"),
        ("egress: {allow: [10.0.0]}", "egress.allow[0]: expected a host or a network"),
        ("limits: {mcp_tools: 0}", "limits.mcp_tools: expected a whole number above zero"),
        ("limits: {mcp_message: big}", "limits.mcp_message: expected a size"),
    ],
)
def test_settings_must_fit_together(load_error, text, message):
    found = load_error(text)
    assert found.startswith("wispgate.yaml")
    assert message in found


def test_users_connect_to_oauth_servers_and_to_openrouter(load):
    text = one_server(f"{URL}, auth: oauth") + "\nmodels: {m: {provider: openrouter, auth: oauth}}"
    config = load(text, OPENROUTER_API_KEY="sk-operator")
    assert {name: server.url for name, server in config.settings.connections.items()} == {
        "s": "https://h/mcp",
        "openrouter": "https://openrouter.ai/api/v1",
    }
    assert (config.settings.models["m"].api_key, config.warnings) == ("", ())


def test_egress_has_one_spelling(load):
    settings = load("egress: {allow: [Login.Example.com., login.example.com, 10.1.2.3/8, '::1']}").settings
    assert settings.egress.allow == ["login.example.com", "10.0.0.0/8", "::1/128"]


def test_a_policy_may_name_a_servers_tools(load, write):
    write("policies/default.yaml", "rules: [{tool: [github__a, 'git*', 'githb__*'], then: deny}]")
    [warning] = load(f"policies: policies\nmcp_servers: {{github: {{{URL}}}}}").warnings
    assert warning.endswith("no tool matches githb__*; did you mean github__*?")


@pytest.mark.parametrize("start", ["", "model_list:\n"])
@pytest.mark.parametrize("fields", ["url: '${UNSET}'", "auth_type: os.environ/UNSET, allowed_params: {a: }"])
def test_storage_loads_without_a_servers_variables(write, start, fields):
    text = f"{start}other_secret_keys: [earlier]\n{one_server(fields)}"
    settings = load_storage(write("wispgate.yaml", text), environ={}).settings
    assert (settings.mcp_servers, settings.other_secret_keys) == ({}, ["earlier"])


@pytest.mark.parametrize(
    "fields",
    [
        f"{URL}, headers: {{Authorization: Bearer {KEY}}}",
        f"{URL}, headers: {{X-Shop: '${{SHOP}}'}}",
        f"{URL}, auth: oauth, client_id: public-client-1, client_secret: {KEY}",
        f"url: 'https://h/mcp?api_key={KEY}'",
        f"url: 'https://user:{KEY}@h/mcp'",
        f"command: x, env: {{API_TOKEN: {KEY}}}",
        "command: x, env: {STORE: '${SHOP}'}",
        f"command: x, env: {{DATABASE: 'postgres://u:{KEY}@h/d'}}",
        f"""command: x, env: {{HEADERS: '{{"Authorization": "Bearer {KEY}"}}'}}""",
        "command: x, args: ['${SHOP}']",
        f"command: x, args: [--api-key, {KEY}, other-argument-1]",
        f"command: x, args: [--token={KEY}]",
        f"command: x, args: [-e, API_KEY={KEY}]",
        f"command: x, args: [--header, 'X-Api-Key: {KEY}']",
        f"command: x, args: ['postgres://u:{KEY}@h/d']",
    ],
)
def test_a_servers_credentials_are_known(load, fields):
    assert load(one_server(fields), **({"SHOP": KEY} if "SHOP" in fields else {})).secrets == {KEY}


def test_a_key_in_a_servers_path_and_earlier_secret_keys_are_known(load):
    text = one_server(f"url: 'https://h/tools-2025-06/{KEY * 2}/mcp'") + "\nother_secret_keys: [earlier-1]"
    assert load(text).secrets == {KEY * 2, "earlier-1"}


def test_a_commands_ordinary_values_are_not_secrets(load):
    text = """
        mcp_servers:
          s:
            command: docker
            args: [-e, GITHUB_TOKEN, org/server-2025, --no-auth, server.py, --auth-mode, device-code, --token,
                   --read-only, --key-file, keys/a.pem, "${DATA}", "/home/${USER}/a", --project, "${APP}"]
            env: {SSH_KEY: /home/me/.ssh/id_ed25519, TOKEN_URL: "https://h/token", APP_ID: "${APP}"}
    """
    assert load(text, DATA="/srv/data-2025/x", USER="jane.doe-1990", APP="my-project-2025").secrets == set()
