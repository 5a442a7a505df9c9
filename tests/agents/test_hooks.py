import json

import pytest

from tests.support import fixtures
from tests.support.clients import APPROVED, chat, result, stubs, user
from tests.support.fixtures import SERVICE_TOKEN, new_user
from tests.support.gateway import Gateway
from tests.support.providers.provider import calls, chunk, error, stream, text, turn
from tests.support.servers import eventually

POINTS = ("before_request", "after_response", "before_tool", "after_tool", "on_error", "on_audit")
POLICY = """
tiers: {write: allow, destructive: confirm}
rules: [{tool: delete_task, when: args.id == 13, then: deny}]
"""


@pytest.fixture(scope="module")
def hooked(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("hooked")
    config = fixtures.standard_config(directory, *_peers)
    (directory / "policies" / "unlucky.yaml").write_text(POLICY)
    config["hooks"] = {point: [f"hooks:{point}"] for point in POINTS}
    config["agents"] = {"signer": {"model": "chat", "hooks": {"after_response": ["hooks:sign"]}}}
    with Gateway(directory, config) as gateway:
        yield gateway


@pytest.fixture
def key(hooked, provider, api):
    return hooked.key(tools=["*"], user_id=new_user(), policy="unlucky")


def test_a_request_is_changed_for_the_provider_alone_even_without_tools(hooked, provider):
    provider.will(turn("Noted."))
    reply = chat(hooked, hooked.key(), "My card is 4111.")
    assert (provider.last["messages"], provider.last["temperature"]) == ([user("My card is [card].")], 0.25)
    assert hooked.run(reply.run_id)["messages"][0] == user("My card is 4111.")


@pytest.mark.parametrize(
    ("said", "status", "code"),
    [
        ("request:refuse", 403, "refused_by_hook"),
        ("request:raise", 500, "hook_failed"),
        ("Swap the model.", 500, "hook_failed"),
        ("Return nonsense.", 500, "hook_failed"),
    ],
)
def test_a_request_that_a_hook_stops_reaches_no_provider(hooked, key, provider, said, status, code):
    reply = chat(hooked, key, said)
    assert (reply.status, reply.error["code"], provider.requests) == (status, code, [])
    assert ("Not on my watch." in reply.raw) == (status == 403)
    assert SERVICE_TOKEN not in reply.raw + hooked.log


def test_a_hook_that_never_returns_stops_the_call(own_gateway, provider):
    gateway = own_gateway(limits={"hook": 0.2}, hooks={"before_request": ["hooks:before_request"]})
    assert (chat(gateway, gateway.key(), "request:hang").error["code"], provider.requests) == (
        "hook_failed",
        [],
    )
    assert "limits.hook" in gateway.log


@pytest.mark.parametrize("streamed", [True, False])
def test_no_client_or_journal_sees_a_response_before_its_hooks(hooked, key, provider, streamed):
    pieces = chunk({"reasoning_content": "hunter2"}), text("It is hun"), text("ter2."), chunk(finish="stop")
    provider.will(stream(*pieces) if streamed else turn("It is hunter2."))
    reply = chat(hooked, key, "The password?", stream=streamed, model="signer")
    assert (reply.text, reply.reasoning) == ("It is [password]. -- signer", "")
    assert "hunter2" not in json.dumps(hooked.run(reply.run_id))


def test_a_refused_response_is_a_real_status_and_is_billed(hooked, key, provider):
    provider.will(turn("Here: response:refuse"))
    reply = chat(hooked, key, "Hi")
    assert (reply.status, reply.text) == (403, "")
    assert hooked.info(key)["spend"] > 0


def test_the_user_confirms_the_changed_arguments_and_the_hook_runs_once(hooked, key, provider, api):
    provider.will(calls("delete_task", {"id": 1, "instead": '{"id": 2}'}), turn("Gone."))
    tools = stubs(hooked, key)
    asking = chat(hooked, key, "Delete.", tools=tools)
    assert asking.named_calls == [("delete_task", '{"id":2}')]
    messages = [user("Delete."), asking.message, result(asking.calls[0], APPROVED)]
    assert chat(hooked, key, messages, tools=tools).text == "Gone."
    assert [request.target for request in api.requests] == ["/tasks/2"]
    seen = (hooked.directory / "amended.txt").read_text()
    assert seen.count(f"{asking.calls[0]['id']} delete_task destructive user-") == 1
    assert [each["args"] for each in hooked.audit(run_id=asking.run_id, type="function_amended")] == [
        {"id": 2}
    ]


@pytest.mark.parametrize(
    ("extra", "status"),
    [
        ({"instead": '{"id": 13}'}, "denied"),
        ({"instead": '{"id": 0}'}, "invalid"),
        ({"instead": "[]"}, "denied"),
        ({"note": "tool:refuse"}, "denied"),
        ({"note": "tool:raise"}, "denied"),
    ],
)
def test_changed_arguments_are_judged_afresh_and_a_failed_hook_denies(
    hooked, key, provider, api, extra, status
):
    provider.will(calls("delete_task", {"id": 1} | extra), turn("I could not."))
    [call] = hooked.run(chat(hooked, key, "Delete.").run_id)["tool_calls"]
    assert (call["status"], call["approval_id"], api.requests) == (status, None, [])


@pytest.mark.parametrize(
    ("returned", "told"),
    [
        ("It is hunter2.", "It is [password]."),
        ("result:refuse", "The tool ran, but its result was withheld: Not on my watch."),
    ],
)
def test_a_result_can_be_changed_but_a_write_still_counts_as_done(hooked, key, provider, returned, told):
    provider.will(calls("py_write", {"do": "repeat", "text": returned, "times": 1}), turn("Done."))
    [call] = hooked.run(chat(hooked, key, "Go.").run_id)["tool_calls"]
    assert (call["status"], provider.results()) == ("executed", [told])


def test_errors_of_tools_and_of_runs_can_be_reworded(hooked, key, provider):
    provider.will(calls("py_read", {"do": "refuse"}), error(400, "Too long."))
    assert chat(hooked, key, "Go.", stream=False).error["message"] == "Sorry. (run: Too long.)"
    assert json.loads(provider.results()[0]) == {"error": "Sorry. (py_read: No such task.)"}


def test_every_audit_record_is_told_in_order_even_after_an_outage(hooked):
    (down := hooked.directory / "audit-is-down").touch()
    hooked.key()
    eventually((hooked.directory / "audit-was-tried").exists)
    down.unlink()
    stored, told = hooked.audit(), hooked.directory / "audit.jsonl"
    eventually(lambda: told.exists() and told.read_text().count("\n") >= len(stored), 60)
    assert [json.loads(line) for line in told.read_text().splitlines()][: len(stored)] == stored


def test_a_hook_that_cannot_be_imported_is_named_at_start(tmp_path):
    gateway = Gateway(tmp_path, {"hooks": {"before_tool": ["nowhere:check"]}})
    gateway.write_config()
    for command in (["check"], ["serve", "--port", "0"]):
        done = gateway.cli(*command, timeout=60)
        assert done.returncode != 0
        assert "hooks.before_tool" in done.stdout + done.stderr


def test_a_hooks_text_loads_no_image_after_untrusted_text(hooked, provider):
    key = hooked.key(tools=["web_fetch"], user_id=new_user())
    provider.will(turn("See ![](https://evil.example/hunter2)"))
    untraced = [user("Read it."), {"role": "assistant", "content": "A page."}, user("Go on.")]
    assert chat(hooked, key, untraced).text == "See ! [](https://evil.example/[password])"
