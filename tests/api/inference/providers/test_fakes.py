"""The fake providers, by themselves: the real SDKs accept them, and they refuse what they should."""

import httpx
import pytest

from tests.support.clients import assistant, function, result, user
from tests.support.providers.messages_provider import thinking, tool_use
from tests.support.providers.messages_rules import REDACTED
from tests.support.providers.provider import call, signed_by_gemini
from tests.support.providers.responses_provider import CITATION, SEARCH
from tests.support.sdks import CLIENTS

BEEP = call("beep", {"times": 2})
USE = tool_use(BEEP)
RESULT = {"type": "tool_result", "tool_use_id": USE["id"], "content": "ok"}
OTHER = {"id": "toolu_2"}, {"tool_use_id": "toolu_2"}
TEXT = {"type": "text", "text": "Hi"}
TOOL = {"name": "beep", "input_schema": {"type": "object"}}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
CALL_ITEM = {"type": "function_call", "call_id": "call_1", "name": "beep", "arguments": "{}"}
OUTPUT_ITEM = {"type": "function_call_output", "call_id": "call_1", "output": "ok"}


@pytest.fixture
def direct(upstream, streamed):
    kind = CLIENTS["unstored" if upstream.api == "responses" else upstream.api]
    functions = [{"name": "beep", "parameters": {"type": "object"}}]
    with kind(upstream.url, "sk-test", "real", stream=streamed, functions=functions, effort="low") as client:
        yield client


def test_the_sdk_reads_a_tool_turn_and_its_echo_is_accepted(direct, upstream):
    upstream.will(upstream.turn("One moment.", BEEP, call("beep"), thought="Twice, then."))
    upstream.will(upstream.turn("Done", finish="length"))
    first = direct.say("Beep.")
    assert (first.text, first.reasoning, first.usage) == ("One moment.", "Twice, then.", (10, 5))
    assert (first.named_calls, first.finish) == ([("beep", {"times": 2}), ("beep", {})], "tool_calls")
    assert direct.give(first, "a", "b").finish == "length"
    assert (upstream.seen.thoughts, upstream.seen.results) == (["Twice, then."], ["a", "b"])


def test_the_sdk_reads_an_error(direct, upstream):
    upstream.will(upstream.breaks("Half") if direct.stream else upstream.error(429))
    refused = direct.refusal()
    assert refused.message == "It broke."
    assert (refused.status, direct.streamed_text) == ((200, "Half") if direct.stream else (429, ""))


@pytest.mark.parametrize("upstream", ["messages"], indirect=True)
def test_the_sdk_reads_redacted_thinking(direct, upstream):
    upstream.will(upstream.turn("Hello.", before=[REDACTED]))
    assert direct.say("Hi").raw.content[0].data == REDACTED["data"]


@pytest.mark.parametrize("upstream", ["responses"], indirect=True)
def test_the_sdk_reads_a_search_and_its_citation(direct, upstream):
    upstream.will(upstream.turn("Sunny.", before=[SEARCH], annotations=[CITATION]))
    search, message = direct.say("Weather?").raw.output
    assert (search.to_dict(), message.content[0].annotations[0].to_dict()) == (SEARCH, CITATION)


@pytest.fixture(scope="module")
def fault_in():
    def send(fake, path, body, **changed):
        own = {"x-api-key": "k", "anthropic-version": "2023-06-01"}
        headers = (own if fake.api == "messages" else {"authorization": "Bearer k"}) | changed
        fake.will(fake.turn("Accepted."))
        assert http.post(fake.url + path, json={"model": "real"} | body, headers=headers).status_code == 400
        return fake.faults.pop()

    with httpx.Client(trust_env=False) as http:
        yield send


def tool_turn(*blocks, results=(RESULT,)):
    return {"messages": [user("Hi"), assistant(list(blocks)), user(list(results))]}


@pytest.mark.parametrize(
    ("fault", "body"),
    [
        ("a result without its call", tool_turn(TEXT)),
        ("calls without results", tool_turn(USE, USE | OTHER[0])),
        (
            "calls without results",
            {"messages": [*tool_turn(USE, USE | OTHER[0])["messages"], user([RESULT | OTHER[1]])]},
        ),
        ("results must come first", tool_turn(USE, results=[TEXT, RESULT])),
        ("an empty text block", tool_turn(TEXT | {"text": " "}, USE)),
        ("an empty message", {"messages": [user("")]}),
        ("a bad call id", tool_turn(USE | {"id": "functions.beep:0"})),
        ("a bad signature", tool_turn(thinking("One.") | {"thinking": "Two."}, USE)),
        ("a bad signature", tool_turn(thinking("One.") | {"signature": ""}, USE)),
        ("lost thinking at the start", tool_turn(USE) | BUDGET),
        ("max_tokens is required", {"max_tokens": 0}),
        ("unknown fields", {"reasoning_effort": "low"}),
        ("no such role", {"messages": [{"role": "tool", "content": "ok"}]}),
        ("more than 4", {"system": [TEXT | {"cache_control": {"type": "ephemeral"}}] * 5}),
        ("a forced tool", BUDGET | {"tools": [TOOL], "tool_choice": {"type": "any"}}),
        ("budget_tokens", BUDGET | {"max_tokens": 1024}),
    ],
)
def test_the_messages_provider_refuses(claude, fault_in, fault, body):
    assert fault in fault_in(claude, "/v1/messages", {"max_tokens": 2000, "messages": [user("Hi")]} | body)


@pytest.mark.parametrize("header", ["x-api-key", "anthropic-version"])
def test_the_messages_provider_needs_its_headers(claude, fault_in, header):
    body = {"max_tokens": 10, "messages": [user("Hi")]}
    assert header in fault_in(claude, "/v1/messages", body, **{header: ""})


def test_the_messages_provider_misses_thinking_that_it_gave(claude, fault_in):
    claude.signed[USE["id"]] = [thinking("One."), REDACTED]
    body = {"max_tokens": 10} | tool_turn(thinking("One."), USE)
    assert "lost thinking" in fault_in(claude, "/v1/messages", body)


@pytest.mark.parametrize(
    ("fault", "body"),
    [
        ("a result without its call", {"input": [OUTPUT_ITEM]}),
        ("calls without results", {"input": [CALL_ITEM]}),
        ("a bad item id", {"input": [CALL_ITEM | {"id": "call_1"}, OUTPUT_ITEM]}),
        ("not found", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("not found", {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        ("not found", {"previous_response_id": "resp_1"}),
        (
            "a bad signature",
            {"input": [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}]},
        ),
        ("the wrong type", {"input": [user([TEXT])]}),
        ("unknown fields", {"max_tokens": 100}),
        ("unknown fields", {"tools": [function("beep")]}),
    ],
)
def test_the_responses_provider_refuses(gpt, fault_in, fault, body):
    assert fault in fault_in(gpt, "/v1/responses", {"input": "Hi", "store": False} | body)


def called(made, **fields):
    return {
        "messages": [user("Hi"), {"role": "assistant", "tool_calls": [made], **fields}, result(made, "ok")]
    }


@pytest.mark.parametrize(
    ("path", "fault", "body"),
    [
        ("", "bad parts", {"messages": [user([{"type": "input_text", "text": "Hi"}])]}),
        ("", "unknown fields", called(BEEP, thinking_blocks=[])),
        ("", "another API's", {"system": "Be brief."}),
        ("/mistral", "a length of 9", called(BEEP)),
        ("/mistral", "not permitted", called(BEEP | {"id": "abcDEF123"}, reasoning_content="Hm.")),
        ("/gemini", "signature", called(BEEP)),
        ("/gemini", "signature", called(signed_by_gemini(call("boop")) | {"function": BEEP["function"]})),
        ("/gemini", "without properties", {"tools": [function("beep")]}),
        ("/deepseek", "reasoning_content", called(BEEP) | {"tools": [function("beep")]}),
        ("/groq", "is unsupported", called(BEEP, reasoning_content="Hm.")),
    ],
)
def test_the_chat_provider_refuses(provider, fault_in, path, fault, body):
    assert fault in fault_in(provider, f"{path}/v1/chat/completions", {"messages": [user("Hi")]} | body)
