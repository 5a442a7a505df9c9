"""A conversation survives translation there and back, and no request crashes it."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.errors import GatewayError
from wispgate.wire.client_api import client_api_for
from wispgate.wire.media import find_media
from wispgate.wire.provider_api import Target
from wispgate.wire.translation import encode_prompt

APIS = ("chat", "messages", "responses")
WORDS = st.text(min_size=1, max_size=6).filter(str.strip)
NAMES = st.sampled_from(["add", "look_up"])
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
PARTS = st.one_of(
    WORDS.map(lambda words: {"type": "text", "text": words}),
    st.sampled_from(["https://images.test/a.png", "data:image/png;base64,AAAA"]).map(
        lambda url: {"type": "image_url", "image_url": {"url": url}}
    ),
    st.just({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}),
)
MIXED = st.lists(PARTS, max_size=3).filter(lambda parts: any(part["type"] != "text" for part in parts))
OPTIONS = {
    "temperature": st.sampled_from([0, 0.5]),
    "top_p": st.just(0.9),
    "user": WORDS,
    "reasoning_effort": st.sampled_from(["low", "high"]),
    "response_format": st.just(
        {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}
    ),
    "parallel_tool_calls": st.just(False),
}


@st.composite
def requests(draw):
    messages = [{"role": "system", "content": draw(WORDS)}] * draw(st.booleans())
    for _ in range(draw(st.integers(1, 3))):
        messages.append({"role": "user", "content": draw(WORDS | MIXED)})
        for names in draw(st.lists(st.lists(NAMES, min_size=1, max_size=3), max_size=2)):
            calls = [
                {"id": f"c{len(messages)}_{place}", "type": "function", "function": called(name, draw(WORDS))}
                for place, name in enumerate(names)
            ]
            messages.append({"role": "assistant", "content": draw(st.none() | WORDS), "tool_calls": calls})
            messages += [
                {"role": "tool", "tool_call_id": each["id"], "content": draw(WORDS)} for each in calls
            ]
        messages.append({"role": "assistant", "content": draw(WORDS)})
    tools = [
        {"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("add", "look_up")
    ]
    options = draw(st.fixed_dictionaries({}, optional=OPTIONS))
    forced = ["required", {"type": "function", "function": {"name": "add"}}] * (
        "reasoning_effort" not in options
    )
    choice = draw(st.sampled_from(["auto", *forced]))
    return {
        "model": "m",
        "messages": messages,
        "tools": tools,
        "tool_choice": choice,
        "max_tokens": 99,
    } | options


def called(name, value):
    return {"name": name, "arguments": json.dumps({"a": value}, separators=(",", ":"), ensure_ascii=False)}


def translate(request, source, target, **more):
    prompt = (
        client_api_for(source).request_type(json.dumps(request).encode(), max_depth=128, headers={}).prompt
    )
    return json.loads(encode_prompt(prompt, Target(api=target, model="m", **more)).body)


@pytest.mark.parametrize(
    "way", [["messages"], ["responses"], ["messages", "responses"], ["responses", "messages"]], ids="-".join
)
@settings(max_examples=40)
@given(request=requests())
def test_a_conversation_survives_translation_there_and_back(way, request):
    translated = request
    for source, target in zip(["chat", *way], [*way, "chat"], strict=True):
        translated = translate(translated, source, target)
    # Responses has to be told what chat assumes.
    named = translated.get("response_format", {}).get("json_schema", {})
    assert named.pop("strict", False) is False
    assert translated == request


def places(value, path=()):
    yield path
    for step, inner in (
        value.items() if isinstance(value, dict) else enumerate(value) if type(value) is list else ()
    ):
        yield from places(inner, (*path, step))


def replaced(value, path, odd):
    if not path:
        return odd
    value = value.copy()
    value[path[0]] = replaced(value[path[0]], path[1:], odd)
    return value


def in_each_api():
    calls = [{"id": "c", "type": "function", "function": called("a.b", "x")}]
    parts = [
        {"type": "text", "text": "Hi"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
    ]
    chat = {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [*parts, {"type": "file", "file": {"file_data": "data:a/b;base64,AA"}}],
            },
            {"role": "assistant", "content": "So", "tool_calls": calls, "reasoning_content": "Hm"},
            {"role": "tool", "tool_call_id": "c", "content": parts[:1]},
        ],
        "tools": [{"type": "function", "function": {"name": "a.b", "parameters": SCHEMA}}],
        "tool_choice": "auto",
        "max_tokens": 9,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    }
    messages, responses = (translate(chat, "chat", api) for api in APIS[1:])
    messages["messages"][1]["content"].insert(0, {"type": "thinking", "thinking": "Hm", "signature": ""})
    summary = [{"type": "summary_text", "text": "Hm"}]
    responses["input"].insert(2, {"type": "reasoning", "id": f"rs_{'a' * 24}_0_0", "summary": summary})
    responses["input"] += items_of_other_tool_types()
    change = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "a.b"}}
    messages["messages"].append({"role": "system", "content": [change], "output_config": {"effort": "low"}})
    return {"chat": chat, "messages": messages, "responses": responses}


def items_of_other_tool_types():
    custom = {"type": "custom", "name": "sql", "format": {"syntax": "regex", "definition": ".+"}}
    inside = {"type": "namespace", "name": "db", "description": "Rows.", "tools": [custom]}
    shell = {"type": "shell", "environment": {"type": "local"}}
    return [
        {"type": "additional_tools", "role": "developer", "tools": [inside, shell]},
        {"type": "custom_tool_call", "call_id": "d", "namespace": "db", "name": "sql", "input": "x"},
        {
            "type": "shell_call",
            "call_id": "e",
            "action": {"commands": ["ls"]},
            "environment": {"type": "local"},
        },
        {"type": "tool_search_call", "call_id": "f", "execution": "client", "arguments": {}},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "1"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "2"},
        {"type": "shell_call_output", "call_id": "e", "output": [{"stdout": ""}]},
        {"type": "tool_search_output", "call_id": "f", "tools": [custom]},
        {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": "Hi"}]},
    ]


@pytest.mark.parametrize(("source", "target"), [*product(APIS, repeat=2)])
def test_a_wrong_value_anywhere_is_passed_on_or_refused_by_name(source, target):
    request, outcomes = in_each_api()[source], set()
    odd_values = [None, 7, "odd", [], [7], {}, {"type": []}, [{}]]
    profiles = [PROVIDERS[name] for name in (["gemini", "mistral"] if target == "chat" else ["anthropic"])]
    for path, odd, profile in product(places(request), odd_values, profiles):
        try:
            sent = translate(replaced(request, path, odd), source, target, profile=profile)
            find_media(json.dumps(sent).encode())
            outcomes.add(200)
        except GatewayError as error:
            outcomes.add(error.problem.status)
        except Exception as error:
            outcomes.add(f"{path} = {odd}: {error!r}")
    assert outcomes - {404} == {200, 400}  # An item with neither type nor role is a reference.
