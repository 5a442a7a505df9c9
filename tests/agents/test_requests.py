"""A request that names an agent."""

import json

import pytest

from tests.support import fixtures
from tests.support.clients import chat, user
from tests.support.fixtures import new_user
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import calls, turn

PROMPT = "You keep the secret recipe."


@pytest.fixture(scope="module")
def served(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("agent")
    agent = {"model": "chat", "system_prompt": PROMPT, "tools": ["*_task*", "pauses"], "max_rounds": 2}
    config = fixtures.standard_config(directory, *_peers) | {
        "agents": {"cook": agent | {"params": {"temperature": 0.1, "top_p": 0.5}}},
        "tool_sets": {"pauses": ["sleep"], "looking": ["list_tasks", "py_read"]},
    }
    with Gateway(directory, config) as gateway:
        yield gateway


def offered(provider):
    return {tool["function"]["name"] for tool in provider.last.get("tools", ())}


def test_the_agent_brings_its_model_prompt_and_settings_and_shows_no_prompt(served, provider):
    key = served.key(models=["cook"], user_id=new_user())
    provider.will(turn("Hello."))
    reply = chat(served, key, "Hi", model="cook", top_p=0.9)
    sent = provider.last
    assert sent["messages"] == [{"role": "system", "content": PROMPT}, user("Hi")]
    assert (reply.text, sent["model"], sent["temperature"], sent["top_p"]) == ("Hello.", "real", 0.1, 0.9)
    assert PROMPT not in served.get(f"/v1/runs/{reply.run_id}", key).text
    assert [model["id"] for model in served.get("/v1/models", key).json()["data"]] == ["cook"]
    assert chat(served, key, "Hi", model="chat").status == 403


def test_an_agent_must_be_granted(served, provider):
    assert chat(served, served.key(models=["chat"]), "Hi", model="cook").error["code"] == "model_not_granted"


@pytest.mark.parametrize(
    ("granted", "expected"),
    [
        (None, {"list_tasks", "add_task", "delete_task", "sleep"}),
        (["*"], {"list_tasks", "add_task", "delete_task", "sleep"}),
        (["looking"], {"list_tasks"}),
        ([], set()),
    ],
)
def test_the_tools_are_those_of_the_agents_that_the_key_has(served, provider, granted, expected):
    key = MASTER_KEY if granted is None else served.key(tools=granted)
    provider.will(turn("Hello."))
    chat(served, key, "Hi", model="cook")
    listed = {tool["name"] for tool in served.get("/v1/tools", key, model="cook").json()["data"]}
    assert offered(provider) == listed == expected


def test_a_token_narrows_by_a_set(served):
    minter = served.key(tools=["looking", "pauses"], can_mint=True)
    token = served.token(minter, user="ada", tools=["pauses"])
    assert [tool["name"] for tool in served.get("/v1/tools", token).json()["data"]] == ["sleep"]


def test_a_tool_outside_the_agents_is_denied_and_its_round_cap_holds(served, provider):
    provider.will(calls("py_read", {"do": "context"}), turn("I could not."))
    chat(served, served.key(tools=["*"]), "Hi", model="cook")
    assert "There is no tool" in json.loads(provider.results()[0])["error"]
    assert provider.last["tool_choice"] == "none"


@pytest.mark.parametrize(
    ("route", "fields"),
    [("messages", {"messages": [user("Hi")], "max_tokens": 9}), ("responses", {"input": "Hi"})],
)
def test_an_agent_answers_in_the_other_apis(served, provider, route, fields):
    provider.will(turn("Hello."))
    answer = served.post(f"/v1/{route}", model="cook", memory=False, **fields)
    assert ("Hello." in answer.text, PROMPT in answer.text) == (True, False)
    assert (provider.last["messages"][0]["content"], provider.last["temperature"]) == (PROMPT, 0.1)
