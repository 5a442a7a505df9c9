import pytest
from standardwebhooks import Webhook

from tests.support.clients import chat, in_background, stubs
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import calls, turn
from tests.support.servers import ToolApi, eventually

SECRET = "whsec_bm90IGEgcmVhbCBzZWNyZXQsIG9ubHkgYSB0ZXN0J3M="


@pytest.fixture
def receiver():
    receiver = ToolApi()
    receiver.settings = {
        "webhook": {"url": receiver.url + "/hooks", "secret": SECRET},
        "approvals": {"hold": 0},
    }
    yield receiver
    receiver.close()


def received(receiver, count):
    eventually(lambda: len(receiver.requests) >= count)
    return [Webhook(SECRET).verify(each.body, each.headers) for each in receiver.requests]


@on_both_stores
def test_a_wait_and_then_the_end_are_each_told_once_by_two_replicas(own_gateway, receiver, provider):
    gateway, other = own_gateway(**receiver.settings), own_gateway(**receiver.settings)
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(
        turn("Hello."), calls("add_task", {"title": "A"}), calls("delete_task", {"id": 22}), turn("Done.")
    )
    chat(gateway, key, "Neither a plain run")
    chat(gateway, key, "nor the client's own dialog is news.", tools=stubs(gateway, key))
    run_id = chat(gateway, key, "Delete.").run_id
    assert chat(other, key, "Delete.").run_id == run_id  # It wakes the run, which waits again.
    [waiting] = received(receiver, 1)
    [wait] = waiting["data"]["waits"]
    assert (waiting["type"], waiting["data"]["user"], wait["tool"]) == ("run.waiting", "ada", "delete_task")
    other.post(f"/v1/approvals/{wait['approval_id']}", approve=True)
    _, ended = received(receiver, 2)
    assert (ended["type"], ended["data"]["run_id"], ended["data"]["status"]) == (
        "run.ended",
        run_id,
        "completed",
    )


def test_a_failed_delivery_is_tried_again_after_a_restart(own_gateway, receiver, provider):
    gateway = own_gateway(**receiver.settings)
    receiver.handlers["POST"] = lambda exchange: exchange.reply({}, 500)
    provider.will(turn("Done."))
    in_background(gateway, gateway.key())
    eventually(lambda: "webhook failed" in gateway.log)
    gateway.stop()
    receiver.handlers, failures = {}, len(receiver.requests)
    gateway.start()
    assert {each["type"] for each in received(receiver, failures + 1)} == {"run.ended"}
    assert len({each.headers["webhook-id"] for each in receiver.requests}) == 1
