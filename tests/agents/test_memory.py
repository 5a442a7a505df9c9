"""Each kind of memory, through a real gateway."""

import codecs
import json

import pytest

from tests.support import fixtures
from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import calls, turn

# As careless as a class may be: it folds letter case, and takes the scope for a file's name.
NOTES = """
import json
from pathlib import Path

def wrapped(method):
    return lambda *arguments: method(*arguments)

class Notes:
    @wrapped
    async def add(self, scope, memory):
        Path(f"{scope.lower()}.notes").write_text(json.dumps([*self.list(scope), memory]))

    async def search(self, scope, query, limit):
        if "explode" in query:
            raise OSError("The disk is gone.")
        if "bare" in query:
            return ["Just text."]
        return [each for each in self.list(scope) if set(query.split()) & set(each["said"].split())]

    def list(self, scope):
        path = Path(f"{scope.lower()}.notes")
        return json.loads(path.read_text()) if path.exists() else []

    def clear(self, scope):
        Path(f"{scope.lower()}.notes").unlink(missing_ok=True)
"""
KINDS = {
    "store": {"memory": True},
    "files": {"memory_dir": "memory"},
    "class": {"memory_class": "notes:Notes"},
}
IDS = [
    "ada",
    "Ada",
    "ada ",
    "../ada",
    "..",
    "/",
    "ada/../ada",
    "\N{CYRILLIC SMALL LETTER A}da",
    "艾达",
    "é" * 256,
]

each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def served(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("memory")
    (directory / "notes.py").write_text(NOTES)
    config = fixtures.standard_config(directory, *_peers)
    config["tools"]["browse"] = {"python": "handlers:act", "tier": "read", "labels": ["untrusted"]}
    agents = KINDS | {f"other-{kind}": agent for kind, agent in KINDS.items()} | {"forgetful": {}}
    config["agents"] = {
        name: agent | {"model": "chat", "tools": ["browse"]} for name, agent in agents.items()
    }
    rule = {"tool": "browse", "when": "'untrusted' in run.labels", "then": "deny"}
    (directory / "policies/guarded.yaml").write_text(json.dumps({"rules": [rule]}))
    with Gateway(directory, config) as gateway:
        yield gateway


@pytest.fixture
def key(served):
    return served.key(user_id=new_user(), tools=["*"], policy="guarded")


@pytest.fixture
def say(served, provider):
    def say(key, agent, words, *, on=served, **fields):
        """Gives what the model was told besides."""
        provider.will(turn("Noted."))
        assert chat(on, key, words, model=agent, **fields).text == "Noted."
        others = [each for each in provider.last["messages"] if each["content"] != words]
        assert {each["role"] for each in others} <= {"user"}
        return "".join(each["content"] for each in others)

    return say


def listed(gateway, key, agent, **query):
    return gateway.get("/v1/memory", key, agent=agent, **query).raise_for_status().json()


def kept(gateway, key, agent):
    return [each["said"] for each in listed(gateway, key, agent)["data"]]


def erase(gateway, key, agent, path=""):
    return gateway.http.delete(f"/v1/memory{path}", params={"agent": agent}, headers={"x-api-key": key})


def on_disk(gateway):
    files = [*gateway.directory.glob("*.notes"), *(gateway.directory / "memory").rglob("*")]
    return b"".join(bytes(each) + (each.read_bytes() if each.is_file() else b"") for each in files)


@each_kind
def test_what_bears_on_a_message_is_recalled_for_that_agent_only(say, key, kind):
    say(key, kind, "My dog is Biscuit")
    say(key, kind, "I work in Oslo")
    recalled = say(key, kind, "Which dog food?")
    assert [json.loads(line)["user"] for line in recalled.splitlines()[1:]] == ["My dog is Biscuit"]
    assert say(key, f"other-{kind}", "Which dog food?") == ""


@each_kind
def test_users_never_see_each_others_memory(served, say, kind):
    minters = [served.key(can_mint=True) for _ in range(2)]
    users = [served.token(minters[0], user=each) for each in IDS]
    users += [served.token(minters[1], user="ada"), served.key(user_id="ada"), served.key(user_id="ADA")]
    for number, each in enumerate(users):
        assert say(each, kind, f"password mark{number}.") == ""
    stranger = served.token(minters[1], user="eve")
    erase(served, stranger, kind, "/" + listed(served, users[0], kind)["data"][0]["id"])
    assert erase(served, stranger, kind).status_code == 204
    for number, each in enumerate(users):
        assert kept(served, each, kind) == [f"password mark{number}."]
        recalled = say(each, kind, "password please")
        assert (recalled.count("mark"), f"mark{number}." in recalled) == (1, True)
    for file in served.directory.rglob("memory.jsonl"):
        assert len(file.relative_to(served.directory / "memory").parts) == 4


@each_kind
def test_there_is_none_without_a_user_or_for_a_request_that_declines(served, say, key, kind):
    for shared in (served.key(), MASTER_KEY):
        say(shared, kind, "My dog is Biscuit")
        assert (say(shared, kind, "dog"), kept(served, shared, kind)) == ("", [])
    say(key, kind, "My dog is Biscuit")
    assert say(key, kind, "My dog is ill", memory=False) == ""
    assert kept(served, key, kind) == ["My dog is Biscuit"]


def test_it_is_off_unless_set_and_listed_only_for_a_granted_agent(served, say, key):
    say(key, "forgetful", "My dog is Biscuit")
    assert (say(key, "forgetful", "dog"), kept(served, key, "forgetful")) == ("", [])
    narrow = served.key(user_id=new_user(), models=["files"])
    assert [served.get("/v1/memory", narrow, agent=each).status_code for each in ("store", "x")] == [404, 404]


@each_kind
def test_a_memory_brings_its_labels_only_when_recalled(served, provider, key, kind):
    def may_browse(words):
        provider.will(calls("browse", {"do": "context"}), turn("Done."))
        chat(served, key, words, model=kind)
        return "error" not in provider.results()[-1]

    assert [may_browse(words) for words in ("volcano news", "something else", "volcano again")] == [
        True,
        True,
        False,
    ]
    assert listed(served, key, kind)["data"][0]["labels"] == ["untrusted"]


@each_kind
def test_users_page_through_and_erase_their_own(served, say, key, kind):
    for words in ("dog one", "dog two", "dog three"):
        say(key, kind, words)
    first = listed(served, key, kind, limit=2)
    rest = listed(served, key, kind, limit=2, after=first["next"])
    assert [each["said"] for each in first["data"] + rest["data"]] == ["dog three", "dog two", "dog one"]
    assert rest["next"] is None
    statuses = [erase(served, key, kind, "/" + first["next"]).status_code for _ in range(2)]
    assert statuses == ([400, 400] if kind == "class" else [204, 404])
    recalled = say(key, kind, "dog")
    assert ("dog one" in recalled, "dog two" in recalled) == (True, kind == "class")
    erase(served, key, kind).raise_for_status()
    assert (kept(served, key, kind), say(key, kind, "dog")) == ([], "")


@each_kind
def test_the_operator_erases_a_user_under_one_key_or_under_all(served, say, kind):
    name, minters = f"zoe{kind}", [served.key(can_mint=True) for _ in range(2)]
    users = [*(served.token(each, user=name) for each in minters), served.key(user_id=name)]
    for number, each in enumerate(users):
        say(each, kind, f"quokka{kind}{number}")

    def left():
        everything = served.stored_bytes() + on_disk(served)
        return [f"quokka{kind}{number}".encode() in everything for number in range(3)]

    for key, expected in ((minters[0], [False, True, True]), (users[2], [False, True, False])):
        served.post("/admin/erase", user=name, key_id=served.info(key)["token_id"]).raise_for_status()
        assert left() == expected
    served.post("/admin/erase", user=name).raise_for_status()
    assert left() == [False] * 3
    assert name.encode() not in on_disk(served)


def test_a_person_edits_the_files_and_nothing_is_lost(served, say):
    key = served.key(user_id="Édith")
    say(key, "files", "My dog is Biscuit")
    [log] = (served.directory / "memory").glob("files-*/edith-*/*/memory.jsonl")
    context = log.with_name("context.md")
    assert "- User: My dog is Biscuit" in context.read_text()
    edited = log.read_text().replace("Biscuit", "Crème") + '\n{oops\n{"said": "dog bed", "mine": 1}'
    log.write_bytes(codecs.BOM_UTF8 + edited.replace("\n", "\r\n").encode())
    context.write_bytes(codecs.BOM_UTF8 + "Végétarienne.\r\n".encode() + context.read_bytes())

    recalled = say(key, "files", "dog")
    assert all(each in recalled for each in ("Crème", "dog bed", '{"notes":"Végétarienne."}'))
    assert "Biscuit" not in recalled
    assert "memory.jsonl:3: " in served.log
    assert kept(served, key, "files") == ["dog", "dog bed", "My dog is Crème"]
    erase(served, key, "files", "/" + listed(served, key, "files")["data"][2]["id"]).raise_for_status()
    assert '{oops\n{"said": "dog bed", "mine": 1}\n' in log.read_text()
    assert (context.read_text().startswith("Végétarienne."), "Crème" in context.read_text()) == (True, False)


def test_a_class_that_fails_or_drops_labels(served, provider, say, key):
    assert say(key, "class", "explode") == ""
    assert "The disk is gone." in served.log
    provider.will(calls("browse", {"do": "context"}), turn("Done."))
    chat(served, key, "bare", model="class")
    assert "Just text." in json.dumps(provider.last["messages"])
    assert "error" in provider.results()[-1]


@pytest.mark.parametrize("store_kind", ["redis"])
def test_replicas_share_memories_and_erasures(own_gateway, say):
    one, two = (own_gateway(agents={"a": {"model": "chat", "memory": True}}) for _ in range(2))
    key = one.key(user_id="ada")
    say(key, "a", "My dog is Biscuit", on=one)
    assert "Biscuit" in say(key, "a", "dog", on=two)
    erase(one, key, "a").raise_for_status()
    say(key, "a", "My cat is Miso", on=one)
    assert "Miso" in say(key, "a", "cat", on=two)
    assert say(key, "a", "dog Biscuit", on=two) == ""
