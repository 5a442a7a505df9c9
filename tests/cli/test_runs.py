import json

import pytest

from tests.support.clients import (
    chat,
    events,
    in_background,
)
from tests.support.fixtures import patient
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually

STRICTER = """
tiers: {write: allow}
rules:
  - {tool: list_tasks, per_run: 1}
  - {tool: delete_task, when: args.id > 20, then: deny, reason: Those are kept.}
"""


@pytest.fixture
def exported(own_gateway, provider, shell):
    """A finished run's events, with its export in the shell's folder and its gateway gone."""
    gateway = own_gateway()
    key = gateway.key(tools=["*"], user_id="ada")
    first = turn("Looking\x1b[2J", call("list_tasks"), call("add_task", {"title": 5}))
    provider.will(first, calls("list_tasks"), calls("delete_task", {"id": 22}), turn("Gelöscht."))
    run = gateway.run_once(in_background(gateway, key, "Delete the second."), "waiting")
    assert run["id"] in gateway.cli("runs", "--status", "waiting").stdout
    assert 'waiting delete_task {"id": 22}' in gateway.cli("runs", "show", run["id"]).stdout
    gateway.post(f"/v1/approvals/{run['waits'][0]['approval_id']}", approve=True)
    told = list(events(gateway, key, run["id"]))
    gateway.stop()
    gateway.cli("runs", "export", run["id"], "-o", str(shell.directory / "run.json"), check=True)
    return told


def test_an_export_replays_offline_and_shows_what_a_policy_would_change(exported, shell):
    same = {"events": exported, "mismatches": [], "differences": []}
    assert json.loads(shell.run("runs", "replay", "run.json", "--json").stdout) == same
    printed = shell.run("runs", "replay", "run.json").stdout
    assert (r"Looking\u001b[2J" in printed, "Gelöscht." in printed) == (True, True)

    (shell.directory / "stricter.yaml").write_text(STRICTER)
    changed = shell.run("runs", "replay", "run.json", "--policy", "stricter.yaml", "--json", status=1)
    found = [
        (each["tool"], each["was"], each["now"], each["rule"])
        for each in json.loads(changed.stdout)["differences"]
    ]
    assert found == [("list_tasks", "allow", "deny", 1), ("delete_task", "confirm", "deny", 2)]

    file = shell.directory / "run.json"
    text = file.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text(text, encoding, newline="\r\n")
        assert json.loads(shell.run("runs", "replay", "run.json", "--json").stdout) == same
    export = json.loads(text)
    del export["journal"][-2:]
    file.write_text(json.dumps(export))
    assert "doesn't lead to the exported status" in shell.run("runs", "replay", "run.json", status=1).stderr
    file.write_text(text[:500])
    assert "is not from `wispgate runs export`" in shell.error("runs", "replay", "run.json")


def test_replay_under_the_same_policy_counts_no_rejected_call(own_gateway, provider, tmp_path):
    (tmp_path / "own").mkdir()
    policy = tmp_path / "own" / "once.yaml"
    policy.write_text("rules: [{tool: delete_task, then: confirm, per_run: 1}]\n")
    gateway = own_gateway(policies=str(policy.parent))
    key = patient(gateway, "once")
    provider.will(calls("delete_task", {"id": 11}), calls("delete_task", {"id": 22}), turn("Done."))
    run_id = in_background(gateway, key)
    for approve in (False, True):
        [approval] = eventually(lambda: gateway.pending(key))
        gateway.post(f"/v1/approvals/{approval['id']}", key, approve=approve)
    gateway.run_once(run_id, "completed")
    gateway.cli("runs", "export", run_id, "-o", str(tmp_path / "run.json"), "--url", gateway.url)
    replayed = gateway.cli("runs", "replay", str(tmp_path / "run.json"), "--policy", str(policy))
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr


def test_replay_names_a_damaged_export(_shared_gateways, provider, api, tmp_path):
    gateway = _shared_gateways("sqlite")
    open_key = patient(gateway)
    provider.will(calls("list_tasks"), turn("Two."))
    export = gateway.get(f"/admin/runs/{chat(gateway, open_key, 'List.').run_id}/export").json()
    next(each for each in export["journal"] if each["type"] == "CallRuled")["call_id"] = "call_x"
    (tmp_path / "run.json").write_text(json.dumps(export))
    assert "is damaged" in gateway.cli("runs", "replay", str(tmp_path / "run.json")).stderr
