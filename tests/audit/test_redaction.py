import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.audit.ledger import ADA
from wispgate import audit
from wispgate.audit.records import WITHHELD, redact_with
from wispgate.audit.redaction import RedactionRules
from wispgate.config import Duration, load_config
from wispgate.config.schema.settings import RedactConfig
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets

KEY = "sk-" + "a1B2" * 8


def stored(**fields):
    return json.loads(audit.record("function_executed", ADA, **fields).value)


def configure(secrets=(), **rules):
    redact_with(RedactionRules(RedactConfig(**rules), Secrets(secrets)))


def test_values_are_redacted_by_name_at_any_depth_and_in_any_spelling():
    args = {
        "newPassword": "a",
        "list": [{"X-API-Key": {"b": 1}}],
        "body": '{"access_token": 5}',
        "max_tokens": 9,
    }
    assert stored(args=args)["args"] == {
        "newPassword": "[redacted]",
        "list": [{"X-API-Key": "[redacted]"}],
        "body": '{"access_token": "[redacted]"}',
        "max_tokens": 9,
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1,\n "password" : ["x", {"y": "]"}], "b": 2.50}', '{"a": 1,\n "password" : "#", "b": 2.50}'),
        (r'{"pass\u0077ord": "x\"y", "password": null}', r'{"pass\u0077ord": "#", "password": "#"}'),
        (r'{"body": "{\"secret\": \"x\", \"n\": 1}"}', r'{"body": "{\"secret\": \"#\", \"n\": 1}"}'),
        (f'["line\\n{KEY}", "\\ud83d"]', '["line\\n#", "\\ud83d"]'),
        ('A 5" disk: {"token": "x y", "n": 1}', 'A 5" disk: {"token": #, "n": 1}'),
        (r'Got "{\"token\": \"x\\\"y\", \"n\": 1}" back', r'Got "{\"token\": #, \"n\": 1}" back'),
        ('{"n": 1, "secret": {"cut": "sho', '{"n": 1, "secret": #'),
        ("KeyError: {'password': 'it\\'s', 'n': 1}", "KeyError: {'password': #, 'n': 1}"),
        ("GET https://a.example/?api_key=x1&n=1 failed", "GET https://a.example/?api_key=#&n=1 failed"),
        ("Cookie: a=1; b=2\r\nHost: c", "Cookie: #\r\nHost: c"),
        (f"password: {KEY} and more\nnext", "password: #\nnext"),
        ("postgres://app:hunter2@db/main", "postgres://app:#@db/main"),
        ("sent Bearer abcdefgh12345678.x today", "sent Bearer # today"),
        ("eyJhbGciOiJub25lIn0.eyJzdWIiOiJhZGEifQ.c2ln!", "#!"),
        ("a -----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY----- b", "a # b"),
        (f"wgt-{'a' * 43} sk_live_{'a' * 24} ghp_{'a' * 36} github_pat_{'a' * 40}", "# # # #"),
        (f"xoxb-{'1' * 12} AKIA{'A' * 16} AIza{'a' * 35}", "# # #"),
        ("The task-list-for-the-whole-team has 3 tokens: a, b", None),
    ],
)
def test_text_is_redacted_and_otherwise_left_as_it_was(text, expected):
    record = stored(error=text, reason=text, **audit.result_fields(text))
    assert {record["result"], record["error"], record["reason"]} == {
        (expected or text).replace("#", "[redacted]")
    }
    assert ("result_sha256" in record) == (expected is None)


leaves = st.none() | st.integers() | st.text()
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5)


@settings(max_examples=40)
@given(values, st.text(), st.integers(1, 3), st.booleans())
def test_a_hidden_value_never_survives_in_nested_json(neighbour, noise, depth, as_ascii):
    value = {"before": neighbour, "password": [noise + "hunter2", neighbour]}
    for _ in range(depth):
        value = [neighbour, json.dumps(value, ensure_ascii=as_ascii)]
    assert "hunter2" not in json.dumps(stored(args=value, **audit.result_fields(value[1])))


@pytest.mark.parametrize("shape", ["{}", '["{}"]'])
def test_a_secret_across_the_cut_is_redacted_before_it(shape):
    kept = stored(**audit.result_fields(shape.format("x" * 4080 + f" {KEY} " + "y" * 9000)))["result"]
    assert (len(kept), "sk-" in kept) == (4096, False)


def test_text_that_redaction_draws_into_view_is_redacted_too():
    text = json.dumps([{"secret": "x" * 20_000}] * 3 + [{"token": "hunter2"}])
    assert json.loads(stored(result=text)["result"])[-1] == {"token": "[redacted]"}


def test_a_hidden_argument_is_redacted_where_it_is_quoted():
    arguments = json.dumps({"login": {"password": "hun\\ter2"}, "name": "hunter"})
    kept = stored(error=audit.preview(r"'hun\\ter2' is wrong for hunter", arguments))["error"]
    assert kept == "'[redacted]' is wrong for hunter"


def test_the_operators_rules_and_known_secrets_apply_but_not_to_who_called():
    configure(["tool-credential"], fields=["*_iban"], patterns=["ada", r"\d{16}"], defaults=False)
    record = stored(args={"payerIban": "DE1", "ada": 4111111111111111, "password": "a tool-credential"})
    assert record["args"] == {
        "payerIban": "[redacted]",
        "[redacted]": "[redacted]",
        "password": "a [redacted]",
    }
    assert record["user"] == "ada"


def test_a_value_whose_redaction_takes_too_long_is_withheld():
    configure(patterns=["(a|aa)+$"], timeout=Duration(0.02))
    text = "a" * 200 + "! hunter2"
    record = stored(args={"text": text}, reason="Fine.", **audit.result_fields(text))
    assert (record["args"], record["result"], record["reason"]) == (WITHHELD, WITHHELD, "Fine.")
    assert "result_sha256" not in record


def test_a_value_whose_redaction_fails_is_withheld():
    assert stored(result="[" * 100_000 + '"hunter2"' + "]" * 100_000)["result"] == WITHHELD
    assert stored(args={"password": object()})["args"] == WITHHELD


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{redact: {patterns: ['(a']}}", r"audit\.redact\.patterns.*not a regular expression"),
        ("{redact: {patterns: ['a*']}}", "matches empty text"),
        ("{redact: {fields: ['']}}", "names no field"),
        ("{retention: 0}", "a duration above zero"),
    ],
)
def test_a_mistake_in_the_settings_stops_start_up(tmp_path, section, words):
    (tmp_path / "wispgate.yaml").write_text(f"audit: {section}")
    with pytest.raises(SetupError, match=words):
        load_config(tmp_path / "wispgate.yaml", environ={})
