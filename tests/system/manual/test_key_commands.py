import json
import re

from tests.support.clients import chat
from tests.system.manual.pages import runs


@runs("keys.md", example="wispgate keys rotate")
def test_a_keys_whole_life(starter, terminal, example):
    (starter.directory / "keys.csv").write_text(f"token,team_id\n{'ab' * 32},core\n")
    _, listed, info, _, _, _, rotated, _, imported = terminal.run(example)
    [key_id] = set(re.findall(r"key_[0-9a-f]{8,}", info))
    assert key_id in listed
    assert "*_task*" in info
    changes = [record["type"] for record in starter.audit() if record.get("key") == key_id]
    assert changes == [
        f"key_{each}" for each in ("created", "updated", "blocked", "unblocked", "rotated", "deleted")
    ]
    assert starter.get("/v1/models", rotated.strip()).status_code == 401
    assert imported.startswith("1 imported")


@runs("api.md", example="openapi.json")
def test_a_key_reads_the_openapi_document(starter, terminal, example):
    terminal.variables["KEY"] = starter.key()
    [document] = terminal.run(example)
    assert "/v1/tokens" in json.loads(document)["paths"]


@runs("built-in-tools.md", example="--tool utilities")
def test_sets_grant_their_tools(starter, terminal, example):
    [key] = terminal.run(example)
    granted = {tool["name"] for tool in starter.get("/v1/tools", key.strip()).json()["data"]}
    assert granted > {"calculate", "read_file", "run_python"}
    assert "web_fetch" not in granted


@runs("client-apis.md", example="--hosted-tools")
def test_a_key_is_granted_hosted_tools(starter, terminal, example):
    [key] = terminal.run(example)
    assert starter.info(key.strip())["hosted_tools"] == ["web_search*"]


@runs("keys.md", example="$GATEWAY/v1/tokens")
def test_a_back_end_mints_a_token(starter, terminal, example):
    terminal.variables["KEY"] = starter.key(can_mint=True)
    [minted] = map(json.loads, terminal.run(example))
    shown = json.loads(example.text.rpartition("\n# ")[2])
    assert (minted.keys(), minted["user"]) == (shown.keys(), shown["user"])
    assert minted["token"].startswith(shown["token"].removesuffix("..."))
    assert chat(starter, minted["token"], "Hi", model="demo").finish == "stop"


@runs("keys.md", example="--public")
def test_a_public_key_mints_for_its_own_site(starter, terminal, example):
    [key] = terminal.run(example)
    headers = {"x-api-key": key.strip(), "origin": "https://example.com"}
    assert starter.http.post("/v1/tokens", json={}, headers=headers).json()["token"].startswith("wgt-")


@runs("budgets.md", example="--user-max-budget")
def test_a_minting_key_has_a_budget_for_each_user(starter, terminal, example):
    [key] = terminal.run(example)
    info = starter.info(key.strip())
    assert (info["max_budget"], info["per_user"]["max_budget"]) == (50, 1)


@runs("budgets.md", example="wispgate usage")
def test_spend_is_shown_by_user_and_model(starter, terminal, example):
    chat(starter, starter.key(user_id="spender"), "Hi", model="demo")
    [table] = terminal.run(example)
    assert re.search(r"spender.*demo", table)
