"""Answers that are whole but unusual, which must neither crash nor pass for what they aren't."""

import json

import pytest

from tests.api.inference.samples import BEEP
from tests.support.clients import chat, function, user
from tests.support.fixtures import new_user
from tests.support.providers import responses_provider
from tests.support.providers.provider import call, calls, error, turn, whole
from tests.support.providers.scripted import named_event, stream

MESSAGES = {"messages": [user("Hi")], "max_tokens": 2000}


def message(text, **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part], **fields}


def only_the_end(kind, **response):
    return stream(named_event({"type": f"response.{kind}", "response": response}))


@pytest.mark.parametrize(
    ("finish", "stop_reason"),
    [
        ("model_length", "max_tokens"),
        ("SAFETY", "refusal"),
        ("eos_token", "end_turn"),
        ("novel", "max_tokens"),
    ],
)
def test_only_a_known_word_for_the_end_is_a_whole_answer(gateway, plain_key, provider, finish, stop_reason):
    provider.will(turn("The total is", finish=finish))
    assert (
        gateway.post("/v1/messages", plain_key, model="via-chat", **MESSAGES).json()["stop_reason"]
        == stop_reason
    )


def test_a_call_that_the_provider_found_malformed_is_a_failure(gateway, plain_key, provider):
    provider.will(turn("", finish="function_call_filter: MALFORMED_FUNCTION_CALL"))
    assert gateway.post("/v1/messages", plain_key, model="via-chat", **MESSAGES).status_code == 502


def test_a_failed_response_needs_no_status_to_fail(gateway, plain_key, gpt):
    gpt.will(only_the_end("failed", error={"message": "It broke."}))
    assert chat(gateway, plain_key, "Hi", model="via-responses").status == 502


def test_items_that_come_only_with_the_end_are_kept(gateway, plain_key, gpt):
    beep = {"type": "function_call", "call_id": "c", "name": "beep", "arguments": {"loud": True}}
    gpt.will(only_the_end("completed", output=[message("Beeping."), beep]))
    reply = chat(gateway, plain_key, "Hi", model="via-responses", tools=[function("beep")])
    assert (reply.text, reply.named_calls) == ("Beeping.", [("beep", '{"loud":true}')])


@pytest.mark.parametrize("odd", [{"content": 5}, {"content": [7]}, {"content": [{"annotations": 5}]}])
def test_a_misshapen_item_is_the_providers_failure(gateway, plain_key, gpt, odd):
    gpt.will(lambda exchange: exchange.reply({"output": [message("Hi") | odd]}))
    reply = chat(gateway, plain_key, "Hi", model="via-responses", stream=False)
    assert reply.error["code"] == "provider_answer_malformed"


HOSTED = {"type": "mcp_call", "id": "mcp_1", "name": "look", "arguments": "{}", "server_label": "theirs"}


@pytest.mark.parametrize("odd", [{"id": None}, {"name": None}, {"arguments": 7}, {"status": "a\nb"}])
def test_a_misshapen_hosted_call_is_the_providers_failure(gateway, plain_key, gpt, odd):
    call = {name: value for name, value in (HOSTED | odd).items() if value is not None}
    gpt.will(lambda exchange: exchange.reply({"output": [call]}))
    answer = gateway.post("/v1/responses", plain_key, model="via-responses", input="Hi")
    assert answer.json()["error"]["code"] == "provider_answer_malformed"


def test_items_with_fields_missing_or_unknown_reach_a_stored_response(gateway, plain_key, gpt):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "part": 7}
    gpt.will(lambda exchange: exchange.reply({"output": [thought, {"type": "novel"}, HOSTED]}))
    answer = gateway.post("/v1/responses", plain_key, model="via-responses", input="Hi").json()
    assert [item["type"] for item in answer["output"]] == ["reasoning", "novel", "mcp_call"]


@pytest.mark.parametrize("kind", ["text", "thinking"])
def test_a_change_that_would_spoil_its_block_is_passed_over(gateway, key, claude, kind):
    changes = [{"type": f"{kind}_delta", kind: "Hello."}, {"type": "novel_delta", "citations": 7}]
    events = [
        {"type": "message_start", "message": {"id": "m"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": kind, kind: ""}},
        *({"type": "content_block_delta", "index": 0, "delta": change} for change in changes),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    claude.will(stream(*map(named_event, events)))
    answer = gateway.post("/v1/messages", key, model="via-messages", stream=True, **MESSAGES)
    assert ("Hello." in answer.text, "message_stop" in answer.text) == (True, True)


def test_a_hosted_call_cut_off_by_the_cap_is_a_cut_answer(gateway, plain_key, claude):
    block = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    events = [
        {"type": "message_start", "message": {"id": "m"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": '{"q'},
        },
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
    ]
    claude.will(stream(*map(named_event, events)))
    assert chat(gateway, plain_key, "Hi", model="via-messages").finish == "length"


def test_a_stored_response_keeps_phases_and_encrypted_reasoning(connect, plain_key, gpt, streamed):
    aside = message("Let me look.", phase="commentary", status="completed")
    gpt.will(responses_provider.turn("Found.", thought="Hm.", before=[aside]))
    thought, first, last = connect("responses", gpt, plain_key, stream=streamed).say("Hi").raw.output
    assert thought.encrypted_content
    assert [(each.phase, each.content[0].text) for each in (first, last)] == [
        ("commentary", "Let me look.\n\n"),
        (None, "Found."),
    ]


def test_a_refusal_is_not_passed_off_as_the_structured_answer(gateway, plain_key, provider):
    provider.will(whole({"role": "assistant", "content": None, "refusal": "No."}))
    answer = gateway.post("/v1/responses", plain_key, model="via-chat", input="Hi", store=False).json()
    assert answer["output"][0]["content"] == [{"type": "refusal", "refusal": "No."}]


def test_a_namespaced_call_reaches_the_client_of_a_stored_response(gateway, plain_key, gpt):
    made = {"type": "function_call", "call_id": "c", "name": "beep", "namespace": "ui", "arguments": "{}"}
    gpt.will(lambda exchange: exchange.reply({"output": [made]}))
    tools = [{"type": "namespace", "name": "ui", "description": "", "tools": [{"type": "function", **BEEP}]}]
    [item] = gateway.post("/v1/responses", plain_key, model="via-responses", input="Hi", tools=tools).json()[
        "output"
    ]
    assert (item["type"], item["name"], item["namespace"]) == ("function_call", "beep", "ui")


def test_arguments_that_messages_cannot_carry_go_back_to_the_model(gateway, provider, api):
    key = gateway.key(tools=["add_task"], policy="open")
    provider.will(calls("add_task", {"title": "a"}), calls("beep", '{"ti'), turn("Sorry."))
    tools = [{"name": "beep", "input_schema": BEEP["parameters"]}]
    answer = gateway.post("/v1/messages", key, model="via-chat", tools=tools, **MESSAGES).json()
    assert (answer["content"][0]["text"], len(api.requests)) == ("Sorry.", 1)
    assert "not a JSON object" in json.loads(provider.results()[-1])["error"]


def test_reasoning_encrypted_by_one_provider_goes_to_no_other(own_gateway, gpt):
    model = {"base_url": f"{gpt.url}/v1", "api_key": "k", "profile": {"apis": ["responses"]}}
    gateway = own_gateway(models={"chat": model | {"fallbacks": ["x"]}, "x": model | {"provider": "xai"}})
    gpt.will(gpt.turn("", call("list_tasks"), thought="Hm."), error(500), gpt.turn("Two."))
    assert chat(gateway, gateway.key(tools=["list_tasks"], user_id=new_user()), "Hi").text == "Two."
    assert [b"encrypted_content" in each.body for each in gpt.requests] == [False, True, False]


def test_a_run_stays_with_the_deployment_that_began_it(gateway, key, provider):
    provider.will(*[calls("list_tasks") for _ in range(8)], turn("Done."))
    chat(gateway, key, "Hi", model="pair")
    assert [each.json["model"] for each in provider.requests] in (["a"] * 9, ["b"] * 9)


def test_embeddings_may_be_larger_than_an_event(own_gateway, provider):
    gateway = own_gateway(limits={"provider_event": 100, "embeddings": 1000})
    provider.will(*(lambda exchange, n=n: exchange.reply({"data": [[0] * n]}) for n in (100, 1000)))
    small, large = (gateway.post("/v1/embeddings", model="chat", input=["a"]) for _ in range(2))
    assert (small.status_code, "limits.embeddings" in large.text) == (200, True)
