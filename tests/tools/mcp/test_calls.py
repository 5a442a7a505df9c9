"""Calls of MCP tools, made by a model, on each revision and transport."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from tests.support.clients import assistant, chat, events, in_background, user
from tests.support.fixtures import API_TOKEN, PROVIDER_KEY, SERVICE_TOKEN, new_user
from tests.support.gateway import MASTER_KEY, SECRET_KEY
from tests.support.mcp_server import PIXEL, text
from tests.support.one_call import use
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually

over_http = pytest.mark.parametrize("kind", ["new", "old"])
everywhere = pytest.mark.parametrize("kind", ["new", "old", "sse", "local"])


def test_each_server_speaks_the_newest_revision_that_it_can(gateway):
    revisions = {each["name"]: each["revision"] for each in gateway.get("/admin/mcp").json()["data"]}
    assert revisions == {"new": "2026-07-28", "old": "2025-11-25", "sse": "2025-11-25", "local": "2026-07-28"}


@pytest.mark.parametrize("kind", ["new", "old", "sse"])
def test_a_destructive_call_waits_for_confirmation_and_is_audited(gateway, provider, servers, key, kind):
    provider.will(calls(f"{kind}__echo", {"n": 1}), turn("Done."))
    run_id = in_background(gateway, key)
    [approval] = eventually(lambda: gateway.pending(key))
    assert servers[kind].calls == []
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    gateway.run_once(run_id, "completed")
    assert (servers[kind].calls, provider.results()) == ([("echo", {"n": 1})], ['{"n": 1}'])
    recorded = [
        each["type"] for each in gateway.audit(run_id=run_id) if each.get("function") == f"{kind}__echo"
    ]
    assert recorded[-3:] == ["confirmation_accepted", "function_started", "function_executed"]


def test_a_tool_that_was_not_granted_is_neither_offered_nor_run(gateway, provider, servers):
    told = use(gateway, provider, gateway.key(tools=["new__g*"]), "new__work")
    assert [each["function"]["name"] for each in provider.last["tools"]] == ["new__give"]
    assert "There is no tool" in told and servers["new"].calls == []


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": [], "structuredContent": {"a": 1}}, '{"a":1}'),
        (text({"a": 1}) | {"structuredContent": {"a": 1}}, '{"a": 1}'),
        (text("5") | {"structuredContent": {"result": 5}}, "5"),
        (text("Found one.") | {"structuredContent": {"id": 7}}, 'Found one.\n{"id":7}'),
        (text("No such page.") | {"isError": True}, '{"error":"No such page."}'),
        ({"content": [{"type": "resource_link", "name": "Plan", "uri": "n://1"}]}, "[Link to Plan: n://1]"),
        (
            {"content": [{"type": "resource", "resource": {"uri": "n://1", "text": "Hi"}}]},
            "[Contents of n://1]\nHi",
        ),
        (
            {"content": [{"type": "image", "mimeType": "image/svg+xml", "data": "AAAA"}]},
            "[3 bytes of image/svg+xml, which can't be passed on]",
        ),
    ],
)
def test_results_reach_the_model_as_text(gateway, provider, key, result, told):
    assert use(gateway, provider, key, "new__give", result) == told


@pytest.mark.parametrize("model", ["chat", "seeing"])
def test_only_a_model_with_vision_is_shown_an_image(gateway, provider, key, model):
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
    assert use(gateway, provider, key, "new__give", result, model=model) == "[Image 1: image/png]"
    last = provider.last["messages"][-1]
    if model == "seeing":
        assert last["content"][1]["image_url"] == {"url": f"data:image/png;base64,{PIXEL}"}
    else:
        assert last["role"] == "tool"


@everywhere
def test_progress_reaches_those_who_follow_the_run(gateway, provider, key, kind):
    provider.will(calls(f"{kind}__work"), turn("Done."))
    [report] = (
        each for each in events(gateway, key, in_background(gateway, key)) if each["type"] == "progress"
    )
    assert (report["progress"], report["total"], report["message"]) == (1, 2, "Half way")


@over_http
def test_cancelling_a_run_cancels_its_call_on_the_server(gateway, provider, servers, key, kind):
    provider.will(calls(f"{kind}__hang"))
    run_id = in_background(gateway, key)
    eventually(lambda: servers[kind].calls)
    gateway.post(f"/v1/runs/{run_id}/cancel", key)
    assert servers[kind].cancelled.wait(15)


@everywhere
@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("city: Oslo", {"action": "accept", "content": {"nights": 2, "city": "Oslo"}}),
        ("Decline.", {"action": "decline", "content": None}),
    ],
)
def test_a_servers_question_is_put_to_the_user(gateway, provider, open_key, kind, answer, response):
    provider.will(calls(f"{kind}__book"), turn("Booked."))
    messages = [user("Book a trip")]
    asked = chat(gateway, open_key, messages)
    assert f"The MCP server {kind} asks: Where to?" in asked.text
    assert gateway.run(asked.run_id)["waits"][0]["schema"]["required"] == ["city"]

    messages += [assistant(asked.text), user("city: Oslo\nnights: many")]
    again = chat(gateway, open_key, messages)
    assert "'many' is not of type 'integer'" in again.text
    assert chat(gateway, open_key, [*messages, assistant(again.text), user(answer)]).text == "Booked."
    assert json.loads(provider.results()[0]) == response


def test_two_questions_on_one_old_session_are_kept_apart(gateway, provider, servers, open_key):
    provider.will(calls("old__book"), calls("old__book"))
    runs = {city: in_background(gateway, open_key, city) for city in ("Oslo", "Lima")}
    for run_id in runs.values():
        gateway.run_once(run_id, "waiting")
    for city in reversed(runs):
        provider.will(turn("Booked."))
        gateway.post(f"/v1/runs/{runs[city]}/signals/answer", open_key, city=city)
        assert city in gateway.run_once(runs[city], "completed")["tool_calls"][0]["result"]
    assert len(servers["old"].calls) == 2


def test_a_question_that_may_be_a_cancelled_calls_reaches_no_other_call(gateway, provider, servers, open_key):
    provider.will(calls("old__hang"))
    run_id = in_background(gateway, open_key)
    eventually(lambda: servers["old"].calls)
    gateway.post(f"/v1/runs/{run_id}/cancel", open_key)
    assert servers["old"].cancelled.wait(15)
    assert "can't tell which call" in use(gateway, provider, open_key, "old__book", {"unrelated": True})


def test_cancelling_a_run_withdraws_its_question(gateway, provider, servers, open_key):
    provider.will(calls("old__book"))
    gateway.post(f"/v1/runs/{chat(gateway, open_key, 'Book a trip').run_id}/cancel", open_key)
    assert servers["old"].cancelled.wait(15)


def test_erasing_a_user_takes_their_answer(gateway, provider, servers):
    key = gateway.key(tools=["*"], user_id=(name := new_user()), policy="open")
    provider.will(calls("old__book"), turn("Booked."))
    asked = chat(gateway, key, "Book a trip").text
    assert (
        chat(gateway, key, [user("Book a trip"), assistant(asked), user("city: Ouagadougou")]).text
        == "Booked."
    )
    assert b"Ouagadougou" in gateway.stored_bytes()
    gateway.post("/admin/erase", user=name).raise_for_status()
    assert b"Ouagadougou" not in gateway.stored_bytes()


def answering_calls_with(server, *responses):
    seen, left = [], list(responses)

    async def intercept(request):
        if b"tools/call" in await request.body():
            seen.append(request)
            return left.pop(0) if left else None
        return None

    server.intercept = intercept
    return seen


@over_http
@pytest.mark.parametrize(
    "response",
    [
        *(Response(status_code=status) for status in (202, 500, 504, 524)),
        Response("<p>Hello</p>", media_type="text/html"),
        Response(": nothing follows\n\n", media_type="text/event-stream"),
        Response("{", media_type="application/json"),
        Response(" " * (17 << 20), media_type="application/json"),
        JSONResponse(
            {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "Connection closed"}}, 400
        ),
    ],
    ids=["202", "500", "504", "524", "page", "cut", "garbled", "huge", "stopped"],
)
def test_a_write_without_an_answer_is_not_sent_again(gateway, provider, servers, open_key, kind, response):
    seen = answering_calls_with(servers[kind], response)
    assert "may or may not have taken effect" in use(gateway, provider, open_key, f"{kind}__echo")
    assert len(seen) == 1
    assert use(gateway, provider, open_key, f"{kind}__echo") == "{}"


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_write_whose_stream_cannot_be_resumed_is_not_sent_again(
    gateway, provider, servers, open_key, status
):
    seen = answering_calls_with(
        servers["old"], Response("id: 1\nretry: 1\ndata:\n\n", media_type="text/event-stream")
    )
    calls_only = servers["old"].intercept

    async def intercept(request):
        return (
            Response(status_code=status) if "last-event-id" in request.headers else await calls_only(request)
        )

    servers["old"].intercept = intercept
    assert "may or may not have taken effect" in use(gateway, provider, open_key, "old__echo")
    assert len(seen) == 1


@pytest.mark.parametrize("kind", ["new", "old", "sse"])
@pytest.mark.parametrize(
    ("response", "why"),
    [
        (
            JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Too long"}}, 400),
            "Too long",
        ),
        # The SDK has the same code for a closed connection.
        (
            JSONResponse(
                {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "No such row"}}, 400
            ),
            "No such row",
        ),
        (Response(status_code=429), "it answered with status 429"),
    ],
    ids=["400", "-32000", "429"],
)
def test_a_refused_call_says_why(gateway, provider, servers, open_key, kind, response, why):
    seen = answering_calls_with(servers[kind], response)
    told = json.loads(use(gateway, provider, open_key, f"{kind}__echo"))
    assert told == {"error": f"The MCP server {kind} failed: {why}."} and len(seen) == 1


def test_a_forgotten_session_is_replaced(gateway, provider, servers, open_key):
    seen = answering_calls_with(servers["old"], Response(status_code=404))
    assert use(gateway, provider, open_key, "old__echo") == "{}"
    assert len({each.headers["mcp-session-id"] for each in seen}) == 2 and len(servers["old"].calls) == 1


def test_a_refused_header_is_named_as_the_cause(gateway, provider, servers, open_key):
    answering_calls_with(servers["new"], Response(status_code=401))
    told = json.loads(use(gateway, provider, open_key, "new__echo"))
    assert told == {"error": "The MCP server new failed: it refused the gateway's credential (401)."}


def test_a_server_gets_its_own_headers_and_not_the_callers_key(gateway, provider, servers, key):
    seen = answering_calls_with(servers["new"])
    told = json.loads(use(gateway, provider, key, "new__whoami"))
    assert seen[0].headers["x-key"] == API_TOKEN and "authorization" not in seen[0].headers
    assert told["headers"]["x-key"] == "[redacted]"


def test_a_program_gets_a_minimal_environment_and_is_restarted(gateway, provider, key):
    before = json.loads(use(gateway, provider, key, "local__whoami"))
    inherited = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    assert before["env"].keys() - inherited == {"SERVER_TOKEN"}
    assert "its program exited" in use(gateway, provider, key, "local__die")
    assert json.loads(use(gateway, provider, key, "local__whoami"))["pid"] != before["pid"]
    assert "starting with [redacted]" in gateway.log
    assert not any(each in gateway.log for each in (SERVICE_TOKEN, PROVIDER_KEY, MASTER_KEY, SECRET_KEY))
