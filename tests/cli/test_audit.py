import json
import os
import signal

import anyio
import pytest

from wispgate import audit
from wispgate.store import open_store


def records(shell, *options):
    return list(map(json.loads, shell.run("audit", "--json", *options).stdout.splitlines()))


@pytest.mark.usefixtures("fresh_gateway")
def test_filters_select_records(shell, gateway, waiting):
    waiting("one", user="ada")
    run_id = waiting("two", user="bob")["run_id"]
    every = gateway.audit()
    [key_id] = {record["key_id"] for record in every if record.get("user") == "ada"}
    assert records(shell) == every

    filters = {"run_id": run_id, "type": "key_created", "user": "bob", "key_id": key_id, "function": "save"}
    for field, value in filters.items():
        expected = [record for record in every if record.get(field) == value]
        assert 0 < len(expected) < len(every)
        assert records(shell, f"--{field.replace('_', '-')}", value) == expected
    assert records(shell, "--after", str(every[1]["id"]), "--limit", "3") == every[2:5]


def test_a_record_is_one_line_whatever_it_holds(shell, gateway, waiting):
    approval = waiting("x" * 1000 + "\x1b[2J\nthe end", user="eve function=other\u202e")
    [record] = gateway.audit(type="function_requested")
    after = str(gateway.last_earlier_record)
    [line] = shell.run("audit", "--type", "function_requested", "--after", after).stdout.splitlines()
    assert line.split()[:3] == [str(record["id"]), record["timestamp"], "function_requested"]
    assert r'user="eve function=other\u202e" function=save ' in line
    assert "x[... 830 more ...]x" in line
    ids = f"key_id={record['key_id']} run_id={approval['run_id']} approval_id={approval['id']}"
    assert line.endswith(rf'\u001b[2J\nthe end"}}  {ids}')


@pytest.mark.parametrize("over_network", [False, True])
def test_follow_prints_new_records_until_interrupted(shell, gateway, over_network):
    where = ["--url", gateway.url] if over_network else []
    follower = shell.start("audit", "--follow", "--json", "--after", str(gateway.last_earlier_record), *where)
    for alias in ("first", "second"):
        gateway.key(key_alias=alias)
        assert json.loads(follower.stdout.readline())["alias"] == alias
    follower.send_signal(signal.SIGINT)
    assert follower.communicate(timeout=60) == ("", "")
    assert follower.returncode == 130


def test_a_closed_pipe_ends_it_quietly(shell, gateway):
    gateway.key()
    reading, writing = os.pipe()
    os.close(reading)
    follower = shell.start("audit", "--follow", stdout=writing)
    os.close(writing)
    assert follower.communicate(timeout=60) == (None, "")


def test_an_unknown_type_is_answered_with_the_known_ones(shell, gateway):
    assert "function_executed" in shell.error("audit", "--type", "executed")


@pytest.mark.usefixtures("fresh_gateway")
def test_an_export_verifies_offline_and_tampering_fails_with_its_place(shell, gateway, waiting, tmp_path):
    waiting("zoë")
    (tmp_path / "kept").write_text(shell.run("audit", "checkpoint").stdout, "utf-8-sig", newline="\r\n")
    export = shell.run("audit", "export", "--url", gateway.url).stdout
    gateway.stop()
    last = export.count("\n") - 1
    verified = f"Verified records 1 to {last}.\nCheckpoints that match: 1.\n"
    assert shell.run("audit", "verify", "--archives", "--checkpoints", "kept").stdout == verified

    (tmp_path / "wispgate.yaml").unlink()
    (tmp_path / "good.jsonl").write_text(export)
    (tmp_path / "bad.jsonl").write_text(export.replace("zoë", "eve", 1))
    assert "secret_key" in shell.error("audit", "verify", "good.jsonl")
    key = {"WISPGATE_SECRET_KEY": gateway.config["secret_key"]}
    assert shell.run("audit", "verify", "good.jsonl", "--checkpoints", "kept", **key).stdout == verified
    assert shell.run("audit", "verify", "bad.jsonl", status=1, **key).stdout.startswith(
        "bad.jsonl:4: Record 3: edited"
    )
    assert shell.error("audit", "verify", "--checkpoints", "good.jsonl").startswith("good.jsonl:1: expected")


def test_a_long_export_comes_in_parts_that_verify_as_one(shell, tmp_path):
    async def write():
        store = await open_store("", tmp_path / ".wispgate")
        await store.commit(*(audit.record("run_failed", None) for _ in range(10_001)))
        await store.close()

    (tmp_path / "wispgate.yaml").write_text("models: {demo: {provider: mock}}")
    anyio.run(write)
    (tmp_path / "all.jsonl").write_text(shell.run("audit", "export", "--after", "2").stdout)
    assert shell.run("audit", "verify", ".").stdout.splitlines()[:2] == [
        "Verified records 3 to 10001.",
        "Not checked: records 1 to 2, which are in earlier archives or exports.",
    ]


@pytest.mark.usefixtures("fresh_gateway")
def test_verify_says_what_it_could_not_check(shell, gateway):
    gateway.key()
    gateway.stop()
    shell.run("keys", "create")
    assert shell.run("audit", "verify").stdout.splitlines() == [
        "Verified records 1 to 1.",
        "Not checked: the newest 1, which no gateway has sealed yet.",
        "No checkpoint was compared, so an older copy of the log would pass too.",
    ]
