"""When one user's identical calls share an approval, each run's audit records tell its whole story."""

import json

import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually

DELETE = calls("delete_task", {"id": 22})


def story(gateway, run_id):
    """The records of the run's call, from when it asked."""
    records = sorted(gateway.audit(run_id=run_id), key=lambda each: each["id"])
    return [each for each in records if "approval_id" in each][2:]  # after the request and its validation


def types(gateway, run_id):
    return [each["type"] for each in story(gateway, run_id)]


@pytest.fixture
def join(gateway, provider, key_under):
    """Makes one call in two runs, through two keys of one user."""

    def join(asking=DELETE, policy="default"):
        user_id = new_user()
        keys = [key_under(policy, user_id=user_id, tools=["*", "sleep"]) for _ in range(2)]
        provider.will(asking, asking)
        runs = [chat(gateway, key, f"Request {number}.").run_id for number, key in enumerate(keys)]
        [approval] = gateway.pending(keys[0])
        return runs, f"/v1/approvals/{approval['id']}"

    return join


def test_both_runs_record_the_decider_and_the_ending(gateway, provider, api, join):
    runs, approval = join()
    provider.will(turn("Gone."), turn("Gone."))
    gateway.post(approval, approve=True)
    for run_id in runs:
        gateway.run_once(run_id, "completed")
    joiner, executor = sorted((story(gateway, run_id) for run_id in runs), key=len)
    decided = ["confirmation_requested", "confirmation_accepted"]
    assert [each["type"] for each in executor] == [*decided, "function_started", "function_executed"]
    assert [each["type"] for each in joiner] == [*decided, "function_joined"]
    assert (joiner[2]["joined_call_id"], joiner[2]["status"]) == (executor[2]["call_id"], "executed")
    for records in (joiner, executor):
        assert records[1]["decided_by"] == "master"
        assert len({(each["key_id"], each["call_id"]) for each in records}) == 1
    assert api.saw("DELETE") == ["/tasks/22"]


def test_both_runs_record_a_rejection(gateway, provider, join):
    runs, approval = join()
    provider.will(turn("Kept."), turn("Kept."))
    gateway.post(approval, approve=False)
    for run_id in runs:
        gateway.run_once(run_id, "completed")
        assert types(gateway, run_id) == ["confirmation_requested", "confirmation_rejected"]


def test_a_withdrawn_call_has_an_ending_and_the_other_goes_on(gateway, provider, join):
    (first, second), approval = join()
    gateway.post(f"/v1/runs/{first}/cancel")
    gateway.run_once(first, "cancelled")
    provider.will(turn("Gone."))
    gateway.post(approval, approve=True)
    gateway.run_once(second, "completed")
    _, withdrawal = story(gateway, first)
    assert (withdrawal["type"], withdrawal["reason"]) == ("confirmation_rejected", "The run was cancelled.")
    assert "decided_by" not in withdrawal
    assert types(gateway, second)[1:] == ["confirmation_accepted", "function_started", "function_executed"]


@pytest.mark.parametrize("cancelled", ["executor", "joiner"])
def test_cancelling_after_the_approval_leaves_no_call_without_an_ending(gateway, provider, join, cancelled):
    runs, approval = join(calls("sleep", {"seconds": 3600}), "wary")
    gateway.post(approval, approve=True)
    [executor] = eventually(lambda: [each for each in runs if "function_started" in types(gateway, each)])
    [joiner] = set(runs) - {executor}
    eventually(lambda: gateway.run(executor)["tool_calls"][0]["status"] == "waiting")
    if cancelled == "joiner":
        gateway.post(f"/v1/runs/{joiner}/cancel")
        gateway.run_once(joiner, "cancelled")
    else:
        provider.will(turn("It was cancelled."))
    gateway.post(f"/v1/runs/{executor}/cancel")
    gateway.run_once(executor, "cancelled")
    gateway.run_once(joiner, "cancelled" if cancelled == "joiner" else "completed")
    endings = [types(gateway, each)[-1] for each in (executor, joiner)]
    assert endings == ["function_errored", "function_errored" if cancelled == "joiner" else "function_joined"]


@pytest.mark.parametrize(
    ("verdict", "by", "role"),
    [
        ("confirm", "user", "The user"),
        ("confirm", "master", "An operator"),
        ("approve", "master", "An operator"),
        ("approve", "approver", "An approver"),
    ],
)
def test_the_model_is_told_the_role_of_whoever_rejected(gateway, provider, key_under, verdict, by, role):
    key = key_under("default" if verdict == "confirm" else "operator-approved")
    deciders = {"user": key, "master": MASTER_KEY, "approver": key_under("default", can_approve=True)}
    provider.will(DELETE, turn("Kept."))
    run_id = chat(gateway, key, "Delete it.").run_id
    [approval] = gateway.pending(key)
    gateway.post(f"/v1/approvals/{approval['id']}", deciders[by], approve=False).raise_for_status()
    gateway.run_once(run_id, "completed")
    assert json.loads(provider.results()[0]) == {"error": f"{role} rejected this call, so it did not run."}


# Stores the approval again just after the gate has read it to end the call, as erasing its decider does.
RACE = """
from wispgate.runs.gate.approval_step import ApprovalStep

share, raced = ApprovalStep.share_result_changes, []

async def share_then_race(self, run, call, result):
    changes = await share(self, run, call, result)
    if not raced:
        raced.append(call.id)
        approval = await self.approvals.get(call.approval_id)
        await self.approvals.store.commit(self.approvals.save_change(approval))
    return changes

ApprovalStep.share_result_changes = share_then_race

async def nothing(arguments, context):
    pass
"""


def test_a_result_is_kept_when_the_approval_changes_as_the_call_ends(tmp_path, provider, api):
    config = standard_config(tmp_path, provider, api) | {"approvals": {"hold": 0}}
    (tmp_path / "race.py").write_text(RACE)
    config["tools"]["nothing"] = {"tier": "read", "python": "race:nothing"}
    with Gateway(tmp_path, config) as gateway:
        key = gateway.key(tools=["*"], user_id=new_user())
        provider.will(DELETE, DELETE, turn("Gone."), turn("Gone."))
        runs = [chat(gateway, key, f"Request {number}.").run_id for number in range(2)]
        [approval] = gateway.pending(key)
        gateway.post(f"/v1/approvals/{approval['id']}", approve=True)
        ended = [gateway.run_once(run_id, "completed") for run_id in runs]
        assert [run["tool_calls"][0]["status"] for run in ended] == ["executed", "executed"]
        assert len(gateway.audit(type="function_executed")) == 1
    assert api.saw("DELETE") == ["/tasks/22"]
