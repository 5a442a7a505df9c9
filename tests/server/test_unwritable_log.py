import resource

import pytest

from tests.server.observing import logged
from tests.support.clients import chat
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually


@pytest.mark.parametrize("store_kind", ["redis"])
def test_a_log_that_cannot_be_written_fails_no_request_and_goes_on_afterwards(own_gateway, provider):
    gateway = own_gateway()
    key = gateway.key(tools=["*"], user_id="ada")
    limits = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    # A handler that raises is logged from within its run.
    provider.will(calls("py_read", {"do": "raise"}), turn("It failed."))
    assert chat(gateway, key, "Hi").text == "It failed."
    assert {gateway.get("/v1/models", key).status_code for _ in range(100)} == {200}

    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limits)
    gateway.get("/v1/tools", key)
    eventually(lambda: logged(gateway, "request")[-1]["path"] == "/v1/tools")
    assert len(gateway.log_lines()) == len(gateway.log.splitlines())
    gateway.stop()
