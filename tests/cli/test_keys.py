import json
import os
import pty
from datetime import datetime, timedelta

import pytest


def test_the_secret_is_alone_on_stdout_and_works_at_once(shell, gateway):
    result = shell.run("keys", "create", "--user-id", "ada", "--tool", "save")
    [secret] = result.stdout.splitlines()
    assert [tool["name"] for tool in gateway.get("/v1/tools", secret).json()["data"]] == ["save"]
    assert "user     ada\n" in result.stderr
    assert secret not in result.stderr
    assert "Hint" not in result.stderr


def test_every_option_reaches_the_key(shell, gateway):
    options = "--models a,b --model c* --tools x --duration 2h --user-id ada --alias laptop --policy strict"
    secret = json.loads(shell.run("keys", "create", "--json", *options.split()).stdout)["key"]

    key = gateway.get(f"/key/info?key={secret}").json()["info"]
    assert (key["models"], key["tools"], key["policy"]) == (["a", "b", "c*"], ["x"], "strict")
    assert (key["user_id"], key["key_alias"]) == ("ada", "laptop")
    lifetime = datetime.fromisoformat(key["expires"]) - datetime.fromisoformat(key["created_at"])
    assert abs(lifetime - timedelta(hours=2)) <= timedelta(milliseconds=1)
    assert json.loads(shell.run("keys", "info", key["token_id"], "--json").stdout) == key


def test_hosted_tools_and_hidden_reasoning_are_set_shown_and_cleared(shell, gateway):
    made = shell.run("keys", "create", "--hosted-tools", "web_search*,container", "--hide-reasoning")
    key = made.stdout.strip()
    assert "hosted tools  web_search*,container\n" in made.stderr
    assert "flags         hide_reasoning\n" in made.stderr
    shell.run("keys", "update", key, "--clear", "hosted_tools", "--no-hide-reasoning")
    assert gateway.info(key).items() >= {"hosted_tools": [], "hide_reasoning": False}.items()


def test_a_bare_duration_is_seconds_to_a_script_and_a_person_is_asked_for_its_unit(shell, gateway):
    def lifetime(printed):
        key = json.loads(printed)
        lasts = datetime.fromisoformat(key["expires"]) - datetime.fromisoformat(key["created_at"])
        return round(lasts.total_seconds())

    command = ("keys", "create", "--json", "--duration", "30")
    assert lifetime(shell.run(*command).stdout) == 30
    ours, theirs = pty.openpty()
    for end in (ours, theirs):
        shell.started.callback(os.close, end)
    os.write(ours, b"d\n")
    assert lifetime(shell.start(*command, stdin=theirs, stderr=theirs).stdout.read()) == 30 * 86_400


def test_tools_without_a_user_get_a_hint(shell, gateway):
    assert "give it a --user-id" in shell.run("keys", "create", "--tools", "*").stderr


def test_an_empty_option_never_widens_a_key(shell, gateway):
    assert "names nothing" in shell.run("keys", "create", "--models", "", status=2).stderr
    assert "is not a duration" in shell.error("keys", "create", "--duration", "")
    assert gateway.get("/key/list").json()["keys"] == []


def test_keys_are_listed_and_shown_without_their_secrets(shell, gateway):
    first, second = gateway.key(key_alias="first"), gateway.key(user_id="ada", tools=["a", "b"])
    heading, *rows = map(str.split, shell.run("keys", "list").stdout.splitlines())
    assert heading == ["ID", "KEY", "ALIAS", "USER", "EXPIRES", "SPEND", "FLAGS", "POLICY", "MODELS", "TOOLS"]
    assert [row[1:] for row in rows] == [
        [f"sk-...{second[-4:]}", "-", "ada", "never", "$0.00", "-", "default", "*", "a,b"],
        [f"sk-...{first[-4:]}", "first", "-", "never", "$0.00", "-", "default", "*", "none"],
    ]
    info = shell.run("keys", "info", second).stdout
    assert info.startswith(f"id       {rows[0][0]}\n")
    assert second not in info


@pytest.mark.usefixtures("fresh_gateway")
def test_long_listings_are_complete(shell, gateway):
    ids = {gateway.post("/key/generate").json()["token_id"] for _ in range(1001)}
    assert {key["token_id"] for key in json.loads(shell.run("keys", "list", "--json").stdout)} == ids
    records = map(json.loads, shell.run("audit", "--json").stdout.splitlines())
    assert sorted(record["key"] for record in records) == sorted(ids)


def test_keys_are_deleted_by_secret_id_or_alias(shell, gateway):
    a, b, _, kept = (gateway.post("/key/generate", key_alias=name).json() for name in "abcd")
    assert "There is no key" in shell.error("keys", "delete", kept["key"], "key_unknown")
    shell.run("keys", "delete", a["key"], b["token_id"], "--alias", "c")
    assert [key["key_alias"] for key in json.loads(shell.run("keys", "list", "--json").stdout)] == ["d"]


def test_a_key_is_limited_changed_blocked_and_rotated(shell, gateway):
    options = "--can-mint --origin https://a.example --max-budget 5 --rpm-limit 9 --user-max-budget 0.5"
    old = shell.run("keys", "create", *options.split()).stdout.strip()
    printed = shell.run("keys", "update", old, "--user-rpm-limit", "3", "--clear", "rpm_limit").stdout
    assert "$0.00 of $5.00" in printed
    info = gateway.info(old)
    assert (info["can_mint"], info["origins"], info["rpm_limit"]) == (True, ["https://a.example"], None)
    assert info["per_user"] == {"max_budget": 0.5, "rpm_limit": 3}

    assert "blocked" in shell.run("keys", "block", old).stdout
    assert "blocked" not in shell.run("keys", "unblock", old).stdout
    new = shell.run("keys", "rotate", old, "--overlap", "1h").stdout.strip()
    assert (new != old, gateway.info(new)["token_id"]) == (True, gateway.info(old)["token_id"])
