from pathlib import Path

import pytest

from wispgate.config import Settings, load_config, load_storage
from wispgate.core.errors import SetupError

SECRET = "sk-planted-0123456789"


def test_an_empty_file_or_section_gives_the_defaults_and_writes_nothing(load, tmp_path):
    empty = load("").settings
    assert (
        empty
        == load("tools:\nmodels:\nlimits:\ncors_origins:").settings
        == Settings(tool_sets=empty.tool_sets)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["wispgate.yaml"]


def test_paths_are_relative_to_the_file(write, tmp_path, monkeypatch):
    write("project/wispgate.yaml", "data_dir: state")
    monkeypatch.chdir(tmp_path)
    assert load_config(Path("project/wispgate.yaml"), environ={}).data_dir == tmp_path / "project/state"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"absent\.yaml: can't read the file: No such file"):
        load_config(tmp_path / "absent.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_load_as_editors_save_them(load, encoding, newline):
    text = f"models:{newline}  café: {{provider: mock}}{newline}"
    assert list(load(text.encode(encoding)).settings.models) == ["café"]


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("tool_call", "90", 90),
        ("tool_call", "90s", 90),
        ("tool_call", "1.5m", 90),
        ("tool_call", "'90'", 90),
        ("tool_result", "2 MiB", 2 << 20),
        ("tool_result", "1e6", 1_000_000),
        ("tool_result_chars", "8_000", 8000),
    ],
)
def test_quantities_have_several_spellings(load, key, written, value):
    assert getattr(load(f"limits: {{{key}: {written}}}").settings.limits, key) == value


@pytest.mark.parametrize("key", ["tool_call", "tool_result", "json_depth"])
@pytest.mark.parametrize("value", ["0", "-1", ".inf", ".nan", "true", "soon", "[1]"])
def test_limits_are_positive(load_error, key, value):
    assert load_error(f"limits:\n  {key}: {value}").startswith(f"wispgate.yaml:2: limits.{key}: expected a")


def test_a_reply_need_not_be_held(load):
    assert load("approvals: {hold: 0}").settings.approvals.hold == 0


def test_anchors_merge_and_own_keys_win(load):
    models = load("""
        x-local: &local {provider: ollama, timeout: 5}
        x-other: &other {provider: vllm, model: m}
        models:
          a: {timeout: 9, <<: *local}
          b: {<<: [*local, *other]}
    """).settings.models
    assert (models["a"].provider, models["a"].timeout) == ("ollama", 9)
    assert (models["b"].provider, models["b"].model) == ("ollama", "m")


def test_origins_are_spelled_as_browsers_send_them(load):
    config = load("cors_origins: ['HTTPS://App.Example.com:443/', 'http://[::1]:5173', 'tauri://localhost']")
    assert config.settings.cors_origins == [
        "https://app.example.com",
        "http://[::1]:5173",
        "tauri://localhost",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {}", ":1: model: unknown key; did you mean models?"),
        ("weather: {}", ":1: weather: unknown key; use one of: master_key,"),
        ("other_secret_keys: ['']", "this is empty; give an earlier secret_key"),
        ("runs:\n  lease: 1\n  lease: 2", ":3: runs.lease: this key is already set on line 2"),
        ("runs: {max_rounds: 1.5}", "runs.max_rounds: expected a whole number"),
        ("runs:\n\tlease: 1", ":2: this is not valid YAML; indent with spaces"),
        ("runs: {lease: ${LEASE}}", 'a variable needs quotes: "${NAME}"'),
        ("models:\n  *: {}", "starts with * needs quotes"),
        ("runs: {}\n---\nruns: {}", "several documents"),
        ("models: &loop {a: *loop}", "an anchor contains itself"),
        ("runs:\xa0{}\nlimits: {}", "line 1 has a no-break space"),
        ("```yaml\nruns: {}\n```", "remove any Markdown"),
        ("- models", "expected `name: value` entries"),
        ("# café".encode("cp1252"), "save it as UTF-8"),
        ("cors_origins: ['*']", "cors_origins[0]: an origin can't hold a wildcard"),
        ("cors_origins: [localhost:3000]", "cors_origins[0]: expected a URL"),
        ("cors_origins: [https://example.com/app]", "cors_origins[0]: an origin is a scheme, a host"),
        ("public_url: example.com", "public_url: expected a URL"),
        ("store: redis://localhost", "secret_key: replicas that share a Redis store must share this key"),
    ],
)
def test_a_mistake_names_its_place_and_fix(load_error, text, message):
    assert message in load_error(text)


@pytest.mark.parametrize(
    "text",
    [
        "master_key: 'SECRET",
        "master_key: *SECRET",
        "master_key: !SECRET",
        "master_key: [SECRET]",
        "master_key:SECRET",
        "master_key: SECRET: x",
        "master_key: SECRET\nmaster_key: SECRET",
        "master_key: ${SECRET}",
        "runs: {lease: SECRET}",
        "store: postgres://user:SECRET@db",
        "store: redis://user:SECRET/x@db",
        "models: {a: {api_key:SECRET}}",
        "models: {a: {provider: SECRET}}",
        "models: {a: {provider: openai, headers: {Bearer SECRET: x}}}",
    ],
)
def test_a_mistake_never_quotes_a_value(load_error, text):
    assert SECRET not in load_error(text.replace("SECRET", SECRET))


def test_a_short_master_key_is_only_a_warning(load):
    [warning] = load("master_key: sk-1234").warnings
    assert "master_key: this key is short" in warning
    assert "sk-1234" not in warning


def test_storage_loads_without_provider_keys(write):
    path = write(
        "wispgate.yaml",
        """
        runs: {retention: 1d}
        public_url: ${UNSET}
        models: {a: {provider: openai, api_key: "${UNSET}"}}
        model_list: [{model_name: b, litellm_params: {model: openai/b, api_key: os.environ/UNSET}}]
        general_settings: {master_key: os.environ/MASTER}
        """,
    )
    settings = load_storage(path, environ={"MASTER": SECRET}).settings
    assert (settings.master_key, settings.runs.retention, settings.models) == (SECRET, 86400, {})


def test_storage_refuses_a_typo_that_would_open_another_store(write):
    with pytest.raises(SetupError, match="did you mean data_dir"):
        load_storage(write("wispgate.yaml", "datadir: state"), environ={})


def test_policies_overlay_the_shipped_ones(load, write):
    assert load("").policies["default"].tiers.write == "confirm"
    write("policies/default.yml", "tiers: {write: deny}")
    write("policies/support.yaml", "tiers: {destructive: approve}")
    write("policies/._support.yaml", b"\0\5")
    policies = load("policies: ./policies").policies
    assert (policies["default"].tiers.write, policies["support"].tiers.destructive) == ("deny", "approve")


def test_no_part_of_a_policy_is_ignored(load_error, write):
    assert "policies: can't list the directory" in load_error("policies: p")
    write("p/a.yaml", "tiers: {}\nrule: []")
    assert "p/a.yaml:2: rule: unknown key" in load_error("policies: p")
    write("p/a.yaml", "tiers: {write: alow}")
    assert "tiers.write: unknown value; did you mean allow?" in load_error("policies: p")
    write("p/a.yaml", "")
    assert "this policy is empty" in load_error("policies: p")
    write("p/a.yml", "")
    assert "a.yaml names the same policy" in load_error("policies: p")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{url: hooks.example, secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==}", "webhook.url: expected a URL"),
        ("{url: 'https://hooks.example', secret: my password}", "webhook.secret: expected whsec_"),
    ],
)
def test_a_webhook_that_could_not_work_is_a_mistake(load, entry, words):
    with pytest.raises(SetupError, match=words):
        load(f"webhook: {entry}")


@pytest.mark.parametrize(
    "text",
    ["runs: {retention: 30}", "runs: {retention: '30'}", "agents: {a: {model: m, memory_retention: 30}}"],
)
def test_a_retention_that_may_have_meant_days_needs_a_unit(load_error, text):
    assert "retention: it needs a unit: 30d for days" in load_error(text)


def test_a_retention_that_is_plainly_seconds_needs_none(load):
    assert load("runs: {retention: 86400}").settings.runs.retention == 86400
