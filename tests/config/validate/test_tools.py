import pytest


def test_a_tool_needs_only_a_tier_and_a_handler(load):
    tool = load("tools: {a: {tier: read, http: {method: post, url: 'http://h/{id}'}}}").settings.tools["a"]
    assert (tool.http.method, tool.http.url) == ("POST", "http://h/{id}")
    assert tool.parameters == {"type": "object", "properties": {}}


def test_a_blank_credential_gets_a_warning(load):
    text = "tools: {a: {tier: read, http: {url: u, headers: {Authorization: 'Bearer ${TOKEN}'}}}}"
    [warning] = load(text, TOKEN="").warnings
    assert "tools.a.http.headers.Authorization: this header's value is blank" in warning


def test_parameters_are_plain_json(load):
    tool = load("""
        tools:
          a: {tier: read, python: app.tasks:a, parameters: {enum: [2024-01-02, no, "1", 1, null], 200: true}}
    """).settings.tools["a"]
    assert tool.parameters == {"enum": ["2024-01-02", "no", "1", 1, None], "200": True}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a.b: {tier: read, python: m:f}", "tools.a.b: a tool's name is 1 to 64"),
        (
            "a: {python: m:f}",
            "tools.a.tier: this key is required; set it to one of: read, write, destructive",
        ),
        ("a: {tier: read}", "tools.a: a tool needs exactly one"),
        ("a: {tier: read, python: m:f, http: {url: u}}", "tools.a: a tool needs exactly one"),
        ("a: {tier: read, python: m.f}", "tools.a.python: expected module:function"),
        ("a: {tier: read, python: m.py:f}", "tools.a.python: expected module:function"),
        (
            "a: {tier: read, python: m:f, parameters: {maximum: .inf}}",
            "parameters.maximum: JSON has no infinity",
        ),
    ],
)
def test_a_malformed_tool_is_refused(load_error, entry, message):
    assert message in load_error(f"tools: {{{entry}}}")
