"""A reply that is held open while an operator decides."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fixtures import new_user
from tests.support.providers.provider import call, turn
from tests.support.sdks import CLIENTS
from tests.support.servers import eventually


@pytest.mark.parametrize("speaks", ["messages", "responses"])
def test_a_stream_gets_the_notice_at_once_and_then_the_answer(_shared_gateways, provider, api, speaks):
    gateway = _shared_gateways("sqlite")  # This one holds a reply for the default time.
    key = gateway.key(tools=["*"], user_id=new_user(), policy="operator")
    provider.will(turn("Deleting.", call("delete_task", {"id": 22})), turn("Gone."))
    with CLIENTS[speaks](gateway.url, key, "chat", stream=True) as client, ThreadPoolExecutor() as pool:
        reply = pool.submit(client.say, "Delete it.")
        [approval] = eventually(lambda: gateway.pending(key))
        eventually(lambda: approval["id"] in client.streamed_text)
        assert api.requests == []
        gateway.post(f"/v1/approvals/{approval['id']}", approve=True)
        text = reply.result().text
    assert (text.startswith("Deleting."), text.endswith("Gone.")) == (True, True)
    assert api.saw("DELETE") == ["/tasks/22"]
