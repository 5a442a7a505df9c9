"""A client of /mcp that gives up on a write and repeats it gets one write."""

import time
from contextlib import closing

import pytest

from tests.support.fixtures import new_user
from tests.support.servers import eventually
from tests.tools.mcp.plain_client import call, post, started, text_of

LONGER_THAN_AT_ONCE = 0.6


class SlowWrite:
    """A write that goes on until `finish` is called."""

    def __init__(self, gateway, directory):
        self.gateway = gateway
        self.user = new_user()
        self.key = gateway.key(tools=["py_write"], user_id=self.user, policy="open")
        self.path = directory / "go"
        self.arguments = {"do": "block", "path": str(self.path)}

    def send(self, request_id):
        response = started(self.gateway, self.key, "py_write", self.arguments, request_id)
        eventually(lambda: self.count("function_started"))
        return response

    def call(self, request_id):
        return call(self.gateway, self.key, "py_write", self.arguments, request_id)

    def cancel(self, request_id, key=None):
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}
        assert post(self.gateway, key or self.key, notice).status_code == 202

    def finish(self):
        self.path.touch()
        eventually(lambda: self.count("function_executed"))

    def count(self, kind="function_started"):
        return len(self.gateway.audit(user=self.user, type=kind))


@pytest.fixture
def write(gateway, tmp_path):
    return SlowWrite(gateway, tmp_path)


@pytest.mark.parametrize("giving_up", ["closes", "cancels", "says nothing"])
def test_a_repeat_during_the_write_joins_it(write, giving_up):
    with closing(write.send(1)) as first:
        if giving_up == "closes":
            first.close()
        elif giving_up == "cancels":
            write.cancel(1)
        time.sleep(LONGER_THAN_AT_ONCE)
        second = write.send(2)
        time.sleep(0.2)  # Its headers come before it is handled.
        write.finish()
        assert (text_of(second), write.count()) == ("unblocked", 1)
    # The result was delivered, so the same call is now meant.
    assert (write.call(3), write.count()) == ("unblocked", 2)


@pytest.mark.parametrize("giving_up", ["closes", "cancels"])
def test_a_repeat_after_the_write_gets_its_result(write, giving_up):
    with closing(write.send(1)) as first:
        if giving_up == "closes":
            first.close()
            time.sleep(0.2)
            write.finish()
        else:
            write.cancel(1)
            write.finish()
            first.read()
    assert (write.call(2), write.count()) == ("unblocked", 1)
    assert (write.call(3), write.count()) == ("unblocked", 2)


def test_a_cancellation_by_another_user_or_after_the_result_swallows_no_call(write, key):
    first = write.send(1)
    write.cancel(1, key)
    write.finish()
    assert text_of(first) == "unblocked"
    write.cancel(1)
    assert (write.call(2), write.count()) == ("unblocked", 2)


def test_an_immediate_repeat_on_another_replica_runs_only_if_the_first_was_answered(own_gateway, tmp_path):
    first, second = (own_gateway(runs={"lease": 2}, limits={"tool_call": 10}) for _ in range(2))
    write = SlowWrite(second, tmp_path)
    for replica in (first, second):  # The SDK is imported on first use, which would space the calls out.
        call(replica, write.key, "unknown", {})

    together = [started(each, write.key, "py_write", write.arguments, 1) for each in (first, second)]
    write.path.touch()
    assert ([text_of(each) for each in together], write.count()) == (["unblocked"] * 2, 2)

    arguments = {"do": "block", "path": str(tmp_path / "never")}
    with closing(started(first, write.key, "py_write", arguments, 2)):
        eventually((tmp_path / "never.began").exists)
        first.kill()
    assert "may or may not have taken effect" in call(second, write.key, "py_write", arguments, 3)
    assert write.count() == 3
