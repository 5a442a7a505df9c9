"""A server or client that sends too much, or nothing, costs a bounded amount, and others' calls go on."""

import psutil
import pytest

from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import McpServer, tool
from tests.support.servers import eventually
from tests.tools.mcp.plain_client import UNRULY, call, post, tool_call

UNKNOWN = "may or may not have taken effect"


class Chatty(McpServer):
    """Reports progress 500 times before it answers."""

    async def _run(self, context, params, arguments):
        for number in range(500):
            await context.session.report_progress(number)
        return await super()._run(context, params, arguments)


@pytest.fixture(scope="module")
def _brokering(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("bounds")
    with McpServer() as wordy, Chatty(legacy=True) as chatty:
        wordy.definitions = [tool(f"t{number}", "x" * 60_000) for number in range(5)]
        wordy.page_size = 1
        servers = {
            "s": UNRULY,
            "hasty": UNRULY | {"timeout": 1.5},
            "wordy": {"url": wordy.url},
            "chatty": {"url": chatty.url},
        }
        config = standard_config(directory, *_peers) | {"limits": {"mcp_message": 200_000}}
        config["mcp_servers"] = {name: each | {"labels": {"*": []}} for name, each in servers.items()}
        with Gateway(directory, config) as gateway:
            gateway.get("/admin/mcp")
            yield gateway, {}


@pytest.fixture
def use(gateway):
    """Makes a call, each time as another user."""

    def use(name, **arguments):
        return call(gateway, gateway.key(tools=["*"], user_id=new_user(), policy="open"), name, arguments)

    return use


@pytest.mark.parametrize("id_last", [False, True])
def test_an_answer_over_the_limit_fails_only_its_own_call(use, id_last):
    pid = use("s__pid")
    told = use("s__huge", count=1_000_000, id_last=id_last)
    assert "limits.mcp_message" in told and UNKNOWN in told
    assert use("s__huge", count=199_000, id_last=id_last).startswith("xxx")
    assert use("s__pid") == pid


def test_an_answer_that_cannot_be_read_fails_only_its_own_call(use):
    pid = use("s__pid")
    assert "not valid MCP" in use("s__garbled")
    assert use("s__cut") == "Hi \ufffd"
    assert use("s__pid") == pid


def test_a_program_that_writes_an_endless_line_is_replaced(use):
    pid = use("s__pid")
    told = use("s__endless")
    assert "limits.mcp_message" in told and UNKNOWN in told
    assert int(use("s__pid")) != int(pid)
    eventually(lambda: not psutil.pid_exists(int(pid)))


def test_a_flood_of_errors_is_cut_in_the_log(gateway, use):
    assert use("s__errors", count=50_000).isdigit()
    eventually(lambda: "mcp stderr cut" in gateway.log)
    logged = [each["message"] for each in gateway.log_lines() if each["event"] == "mcp stderr"]
    assert logged[:2] == ["(a line of over 2000 bytes)", "Something went wrong."]
    assert len(logged) == 200


def test_a_flood_of_progress_and_requests_does_not_cost_the_answer(use):
    pid = use("s__pid")
    assert use("s__flood", count=5000) == pid
    assert use("chatty__echo") == "{}"


def test_a_program_that_stops_reading_is_replaced(use):
    pid = use("hasty__pid")
    assert UNKNOWN in use("hasty__deaf")
    assert int(use("hasty__pid")) != int(pid)


def test_a_program_that_is_only_slow_is_kept(use):
    pid = eventually(lambda: (told := use("hasty__pid")).isdigit() and told)
    assert use("hasty__slow", seconds=0.85) == pid
    assert use("hasty__pid") == pid


def test_the_pages_of_a_list_count_together_against_the_limit(gateway):
    [wordy] = (each for each in gateway.get("/admin/mcp").json()["data"] if each["name"] == "wordy")
    assert wordy["state"] == "down" and "limits.mcp_message" in wordy["error"]


def test_a_message_with_too_many_values_is_refused_but_a_long_text_is_not(gateway, open_key):
    for message in (tool_call("s__pid", {"rows": [{}] * 110_000}), [tool_call("s__pid")] * 30_000):
        refused = post(gateway, open_key, message)
        assert refused.status_code == 413 and "more than 100000 objects" in refused.text
    assert call(gateway, open_key, "s__pid", {"text": '[{",\\' * 120_000}).isdigit()


def test_a_batch_is_refused_and_runs_nothing(gateway, api, open_key):
    refused = post(gateway, open_key, [tool_call("add_task", {"title": "x"})] * 1000)
    assert refused.status_code == 400 and len(refused.text) < 5000
    assert api.requests == []
