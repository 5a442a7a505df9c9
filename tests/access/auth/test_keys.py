import hashlib

import openai
import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import turn
from tests.support.servers import eventually


@on_both_stores
def test_a_key_works_until_it_is_deleted(gateway, provider):
    alias = new_user()
    fields = {
        "models": ["chat"],
        "tools": ["list_*"],
        "user_id": "ada",
        "key_alias": alias,
        "metadata": {"a": 1},
    }
    made = gateway.post("/key/generate", duration="30d", **fields).json()
    key = made["key"]
    assert made.items() >= fields.items()
    assert made["expires"] > made["created_at"]
    for name in (key, made["token_id"], hashlib.sha256(key.encode()).hexdigest()):
        assert gateway.get(f"/key/info?key={name}").json()["info"].items() <= made.items()
    assert gateway.get("/key/list", return_full_object=True).json()["keys"][0]["key_alias"] == alias
    assert gateway.post("/key/generate", key_alias=alias).status_code == 400

    provider.will(turn("Hi."))
    assert chat(gateway, key, "Hi").text == "Hi."
    assert gateway.post("/key/delete", key_aliases=[alias]).json() == {"deleted_keys": [alias]}
    assert chat(gateway, key, "Hi").status == 401
    assert gateway.get(f"/key/info?key={key}").status_code == 404
    changes = [each["type"] for each in gateway.audit(key_id="master") if each.get("key") == made["token_id"]]
    assert changes == ["key_created", "key_deleted"]


def test_a_key_expires(gateway):
    key = gateway.key(duration="300ms")
    refusal = eventually(lambda: gateway.get("/v1/models", key).json().get("error"))
    assert refusal["code"] == "expired_api_key"


def test_a_key_sees_and_uses_only_what_it_was_granted(gateway):
    key = gateway.key(models=["chat", "any/a*"], tools=["delete_task"])
    models = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, _strict_response_validation=True).models
    assert [model.id for model in models.list()] == ["chat"]
    assert models.retrieve("any/abc").id == "any/abc"
    assert [chat(gateway, key, "Hi", model=name).status for name in ("impatient", "any/b", "nope")] == [
        403,
        403,
        404,
    ]
    [tool] = gateway.get("/v1/tools", key).json()["data"]
    assert (tool["name"], tool["tier"], tool["parameters"]["required"]) == (
        "delete_task",
        "destructive",
        ["id"],
    )
    assert gateway.get("/v1/tools", gateway.key()).json() == {"data": []}

    key_id = gateway.get(f"/key/info?key={key}").json()["info"]["token_id"]
    refusals = eventually(
        lambda: len(found := gateway.audit(key_id=key_id, type="request_refused")) == 3 and found
    )
    assert [each["status"] for each in refusals] == [403, 403, 404]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"allowed_routes": ["/x"]}, "unknown field `allowed_routes`"),
        ({"duration": "soon"}, "not a duration"),
        ({"duration": "0s"}, "more than 0"),
        ({"models": "chat"}, "$.models"),
        ({"user_id": ""}, "$.user_id"),
        ({"policy": "nope"}, "There are: "),
    ],
)
def test_a_key_that_would_not_be_what_was_asked_for_is_refused(gateway, fields, cause):
    response = gateway.post("/key/generate", **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_a_deletion_that_names_an_unknown_key_deletes_nothing(gateway, key):
    assert gateway.post("/key/delete", keys=[key, "sk-unknown"]).status_code == 404
    assert gateway.get("/v1/models", key).status_code == 200


def test_a_hash_or_an_id_is_no_credential(gateway):
    made = gateway.post("/key/generate").json()
    for credential in (made["token_id"], hashlib.sha256(made["key"].encode()).hexdigest(), made["key"][:-1]):
        assert gateway.get("/v1/models", credential).status_code == 401


def test_a_master_key_is_generated_and_printed_once(own_gateway):
    gateway = own_gateway(master_key="")
    gateway.stop()
    gateway.start()
    [line] = [line for line in gateway.log.splitlines() if "sk-" in line]
    assert gateway.post("/key/generate", line.split()[-1]).status_code == 200
    assert gateway.http.post("/key/generate").status_code == 401
