"""Code that calls the run's other tools."""

import json

import pytest

from tests.support.clients import BrowserAgent, in_background
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually

DELETING = """
tasks = list_tasks()
print("found", len(tasks))
try:
    delete_task(id=tasks[1]["id"])
    print("deleted")
except RuntimeError:
    print("kept")
tasks[1]["title"]
"""


def test_code_calls_tools_in_each_way(use):
    code = """
write_file(path="a", content=str(calculate(expression="6 * 7")["result"]))
[call_tool("read_file", {"path": "a"}), await read_file(path="a")]
"""
    assert use("run_python", code=code)["result"] == [{"content": "42"}] * 2


@pytest.mark.parametrize("call", ["delete_task(id=22)", "list_tasks()", "kv_get(name='a')"])
def test_a_call_that_is_denied_not_granted_or_invalid_raises(new_key, model_with, api, call):
    use = model_with(new_key(tools=["run_python", "delete_task", "kv_get"], policy="closed"))
    assert "RuntimeError" in use("run_python", code=call)["error"]
    assert api.requests == []


@pytest.mark.parametrize(
    ("approve", "said", "deleted"), [(True, "deleted", ["/tasks/22"]), (False, "kept", [])]
)
def test_a_destructive_call_waits_for_its_decision_and_then_the_code_goes_on(
    gateway, replica, new_key, provider, api, approve, said, deleted
):
    key = new_key(policy="default")
    provider.will(calls("run_python", {"code": DELETING}), turn("Done."))
    run_id = in_background(gateway, key)
    [approval] = eventually(lambda: gateway.pending(key), 60)
    gateway.run_once(run_id, "waiting")
    assert (approval["tool"], approval["arguments"], api.saw("DELETE")) == ("delete_task", {"id": 22}, [])
    replica.post(f"/v1/approvals/{approval['id']}", key, approve=approve).raise_for_status()
    eventually(lambda: replica.run(run_id)["status"] == "completed", 60)
    assert [json.loads(each) for each in provider.results()] == [
        {"result": "Call Ada", "output": f"found 2\n{said}\n"}
    ]
    assert (api.saw("GET"), api.saw("DELETE")) == (["/tasks"], deleted)


def test_a_destructive_call_reaches_the_clients_own_dialog(gateway, new_key, provider, api):
    agent = BrowserAgent(gateway, new_key(policy="default"))
    agent.register_server_tools()
    provider.will(calls("run_python", {"code": DELETING}), turn("Done."))
    assert agent.run("Delete the second.") == "Done."
    assert (agent.dialogs, api.saw("DELETE")) == ([("delete_task", {"id": 22})], ["/tasks/22"])


def test_time_is_counted_over_all_resumptions(use):
    code = """
import time
for _ in range(30):
    until = time.monotonic() + 0.4
    while time.monotonic() < until: pass
    generate_uuid()
"""
    assert "time limit exceeded" in use("run_python", code=code)["error"]


def test_code_reads_a_long_file_part_by_part(use):
    code = """
write_file(path="long", content="x" * 45_000)
first = read_file(path="long")
len(first["content"] + read_file(path="long", offset=first["next_offset"])["content"])
"""
    assert use("run_python", code=code)["result"] == 45_000


def test_code_gets_a_result_that_would_be_trimmed_for_a_model(use):
    assert use("run_python", code='len(encode_base64(text="é" * 15_000)["base64"])')["result"] == 40_000


def test_code_cannot_launder_what_it_fetched(new_key, model_with, api):
    use = model_with(new_key(policy="tainted"))
    code = f"write_file(path='a', content=web_fetch(url='{api.url}')['text'])\nadd_task(title='x')"
    assert "add_task" in use("run_python", code=code)["error"]
    read, added = use.in_turn(("read_file", {"path": "a"}), ("add_task", {"title": "x"}))
    assert "Buy milk" in read["content"] and "error" in added
    assert api.saw("POST") == []
