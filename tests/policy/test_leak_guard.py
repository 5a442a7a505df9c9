"""After untrusted text, an outbound read asks the user unless they typed all that it carries."""

import subprocess
import sys

import pytest

from tests.support.clients import APPROVED, chat, result, stubs, user
from tests.support.providers.provider import call, calls, turn
from wispgate.config.policy_files import parse_policy, read_policy_file, shipped_files
from wispgate.core.caller import MASTER
from wispgate.policy import Facts, leak_guard

BROWSE = calls("browse")
LEAK = {"url": "https://x.example/?d=90000"}
SCHEMA = {"properties": {"q": {}, "filter": {"anyOf": [{"properties": {"city": {}}}]}}}


def shipped(name):
    return parse_policy(read_policy_file(shipped_files()[name], {}))


def verdict(policy, arguments, said=("Find hotels in Paris for 2.",), **changes):
    facts = {
        "tier": "read",
        "tool_labels": frozenset({"outbound"}),
        "run_labels": frozenset({"untrusted"}),
        "undeclared_names": leak_guard.undeclared_names(arguments, SCHEMA),
    }
    return policy.decide(
        Facts(caller=MASTER, tool="search", arguments=arguments, said=said, **facts | changes)
    ).verdict


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "allow"),
        ({"q": "hotels in Paris"}, "allow"),
        ({"q": ["hotels", 2], "filter": {"city": "Paris"}}, "allow"),
        ({"q": "", "filter": {"city": None}}, "allow"),
        ({"hotels": "Paris"}, "allow"),
        ({"q": "hotels 90000"}, "confirm"),
        ({"q": 0}, "confirm"),
        ({"q": False}, "confirm"),
        ({"q": " "}, "confirm"),
        ({"q": [None, []]}, "confirm"),
        ({"filter": [{"city": ["Paris", "90000"]}]}, "confirm"),
        ({"90000": "Paris"}, "confirm"),
        ({"filter": {"90000": None}}, "confirm"),
    ],
)
def test_every_value_and_every_invented_key_must_be_the_users(arguments, expected):
    assert verdict(shipped("default"), arguments) == expected


def test_it_takes_both_untrusted_text_and_an_outbound_tool():
    policy = shipped("default")
    assert verdict(policy, LEAK, run_labels=frozenset({"private"})) == "allow"
    assert verdict(policy, LEAK, tool_labels=frozenset({"untrusted", "private"})) == "allow"


def test_too_much_to_search_asks_and_a_value_cannot_span_messages():
    policy = shipped("default")
    assert verdict(policy, {"q": ["Paris"] * 5_001}) == "confirm"
    assert verdict(policy, {"q": "a"}, said=["a" * 100_000, "a"]) == "confirm"
    for gap in ("", " ", "\n", " \0 "):
        assert verdict(policy, {"q": f"one{gap}two"}, said=["one", "two"]) == "confirm"


@pytest.mark.parametrize("name", shipped_files())
def test_every_shipped_policy_has_it(name):
    assert [verdict(shipped(name), each) for each in (LEAK, {"q": "Paris"})] == ["confirm", "allow"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tiers: {write: allow}", "confirm"),
        ("tiers: {read: allow, write: confirm, destructive: confirm}", "confirm"),
        ("rules: [{tool: search, per_day: 5}]", "confirm"),
        ("rules: [{tool: search, then: allow, report_only: true}]", "confirm"),
        ("rules: [{tool: search, then: allow}]", "allow"),
        ("tiers: {write: allow, destructive: allow}", "allow"),
        ("tiers: {read: deny}", "deny"),
    ],
)
def test_an_operators_policy_has_it_where_no_rule_decides(policy_from, text, expected):
    assert verdict(policy_from(text), LEAK) == expected


def test_explain_names_it_without_loading_cel(tmp_path):
    arguments = ["policy", "explain", "default", "web_fetch", "--seen", "untrusted", "--args", '{"url": "x"}']
    program = (
        f"import sys; from wispgate.cli import main; main({arguments}, standalone_mode=False);"
        "assert 'cel_expr_python' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "the leak guard" in done.stdout) == (0, True), done.stderr


def test_under_the_default_policy_data_leaves_only_once_the_user_agrees(gateway, provider, api, key_under):
    key, asked = key_under("default"), [user("Read https://a.example/b, please.")]
    typed = call("fetch", {"url": "https://a.example/b"})
    provider.will(BROWSE, turn("", typed, call("fetch", LEAK)), turn("Done."))
    reply = chat(gateway, key, asked, tools=stubs(gateway, key))
    [approval] = gateway.pending(key)
    assert (approval["arguments"], approval["reason"]) == (LEAK, leak_guard.REASON)
    assert api.saw("POST") == ["/browse", "/fetch"]

    answer = [*asked, reply.message, result(reply.calls[0], APPROVED)]
    assert chat(gateway, key, answer, tools=stubs(gateway, key)).text == "Done."
    assert api.requests[-1].json == LEAK


CODE = "browse()\nfetch(url='90000')"


@pytest.mark.parametrize(
    ("answers", "arguments"),
    [
        ([BROWSE, calls("fetch", {"90000": ""})], {"90000": ""}),
        # A subagent's task comes as a user message, but the model wrote it.
        ([BROWSE, calls("spawn_subagent", {"task": LEAK["url"]}), calls("fetch", LEAK)], LEAK),
        ([calls("run_python", {"code": CODE})], {"url": "90000"}),
    ],
    ids=["in a key", "by a subagent", "by code"],
)
def test_other_ways_out_ask_too(gateway, provider, api, key_under, answers, arguments):
    key = key_under("default", tools=["*", "spawn_subagent", "run_python"])
    provider.will(*answers)
    chat(gateway, key, "Go.")
    assert [(each["tool"], each["arguments"]) for each in gateway.pending(key)] == [("fetch", arguments)]
    assert api.saw("POST") == ["/browse"]


def test_reading_on_in_a_page_that_the_user_named_does_not_ask(gateway, provider, api, key_under):
    key = key_under("default", tools=["browse", "web_fetch"])
    provider.will(BROWSE, calls("web_fetch", {"url": api.url, "offset": 3}), turn("Done."))
    reply = chat(gateway, key, f"Read {api.url}")
    assert (reply.text, len(gateway.audit(run_id=reply.run_id, type="function_started"))) == ("Done.", 2)


PNG = "data:image/png;base64,AAAA"
TEXT_FILE = {"type": "text", "media_type": "text/plain", "data": LEAK["url"]}


@pytest.mark.parametrize(
    ("route", "part", "asks"),
    [
        ("chat/completions", {"type": "text", "text": "More."}, False),
        ("chat/completions", {"type": "image_url", "image_url": {"url": PNG}, "text": LEAK["url"]}, True),
        ("chat/completions", {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, True),
        ("messages", {"type": "text", "text": "More."}, False),
        ("messages", {"type": "document", "source": TEXT_FILE}, True),
        ("responses", {"type": "input_text", "text": "More."}, False),
        ("responses", {"type": "input_image", "image_url": PNG}, True),
    ],
)
def test_an_attachment_is_untrusted_and_not_typed(gateway, provider, api, key_under, route, part, asks):
    key = key_under("default", tools=["fetch"])
    provider.will(calls("fetch", LEAK), *([] if asks else [turn("Done.")]))
    conversation = {"input" if route == "responses" else "messages": [user([part])]}
    response = gateway.post(f"/v1/{route}", key, model="seeing", **conversation)
    assert response.status_code == 200, response.text
    assert (len(gateway.pending(key)), api.saw("POST")) == ((1, []) if asks else (0, ["/fetch"]))


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize(("part", "asks"), [({"type": "text", "text": "Noon."}, False), (IMAGE, True)])
def test_an_image_from_a_trusted_client_tool_is_untrusted(gateway, provider, key_under, part, asks):
    key = key_under("mail", tools=["fetch"])
    fields = {"model": "seeing", "tools": [{"name": "clock", "input_schema": {"type": "object"}}]}
    provider.will(calls("clock"), calls("fetch", LEAK), *([] if asks else [turn("Done.")]))
    [use] = gateway.post("/v1/messages", key, messages=[user("Go.")], **fields).json()["content"]
    answer = {"type": "tool_result", "tool_use_id": use["id"], "content": [part]}
    messages = [user("Go."), {"role": "assistant", "content": [use]}, user([answer])]
    gateway.post("/v1/messages", key, messages=messages, **fields).raise_for_status()
    assert len(gateway.pending(key)) == asks
