"""What only an operator is shown of tools and runs."""

import pytest

from tests.support.cast import cast, spawn
from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn


def test_every_tool_is_listed_with_its_tier_and_source(gateway):
    tools = {each["name"]: each for each in gateway.get("/admin/tools").json()["data"]}
    assert [tools["delete_task"][field] for field in ("tier", "source")] == ["destructive", "config"]
    assert [tools["web_fetch"][field] for field in ("labels", "source")] == [
        ["outbound", "untrusted"],
        "built_in",
    ]


def test_the_names_of_policies_and_record_types_are_listed(gateway):
    names = gateway.get("/admin/names").json()
    assert {"default", "operator"} <= set(names["policies"])
    assert "model_call" in names["record_types"]


@pytest.mark.parametrize("path", ["/admin/tools", "/admin/names", "/admin/audit/verify"])
def test_a_key_is_refused(gateway, key, path):
    assert gateway.get(path, key).status_code == 403


def test_a_runs_rounds_hold_its_subagents_which_its_user_is_not_shown(gateway, provider):
    key = gateway.key(tools=["*", "spawn_subagent"], user_id=new_user())
    cast(
        provider,
        Go=[turn("Asking.", spawn("Count")), turn("Finished.")],
        Count=[calls("list_tasks", {}), turn("Three.")],
    )
    path = f"/v1/runs/{chat(gateway, key, 'Go').run_id}"
    run = gateway.get(path, with_rounds=True).json()
    assert (run["history_length"], [each["text"] for each in run["rounds"]]) == (1, ["Asking.", "Finished."])
    [call] = run["rounds"][0]["tool_calls"]
    listing, answer = call["rounds"]
    assert (call["task"], listing["tool_calls"][0]["name"], answer["text"]) == (
        "Count",
        "list_tasks",
        "Three.",
    )
    assert gateway.get(path, key, with_rounds=True).status_code == 403
