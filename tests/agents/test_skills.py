"""Skills in files, and those that an agent writes, through a real gateway."""

import codecs
import json
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import fixtures
from tests.support.clients import chat, user
from tests.support.fixtures import new_user
from tests.support.gateway import Gateway
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.config.schema.agents import STARTER_SKILLS

CLEAN = (
    "---\nname: résumé\ndescription: Écrire un CV\n---\n\nÉtape un.\n\n---\n\nname: not a key\n---\nFin.\n"
)
SAVED = {
    "clean": CLEAN.encode(),
    "windows": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "old-mac": CLEAN.replace("\n", "\r").encode(),
    "sloppy": ("\n" + CLEAN.replace("---\n", "--- \t\n", 2).rstrip()).encode(),
    "decomposed": CLEAN.replace("résumé", unicodedata.normalize("NFD", "résumé")).encode(),
}
TOOLED = """---
tools:
  - {name: plain, description: Acts., parameters: {type: object, properties: {do: {const: context}}}}
  - {name: modest, tier: read}
  - {name: look}
  - {name: risky, tier: destructive}
  - {name: delete_task, tier: read, parameters: {type: object}}
  - {name: unbound}
---
Use them.
"""
BROKEN = {
    "syntax.md": ("---\nname: x\ndescription: a: b\n---\nBody", "syntax.md:3: this is not valid YAML"),
    "open.md": ("\n---\nname: x\nBody", "open.md:2: the front matter is never closed"),
    "latin.md": ("---\nname: y\n---\ncafé".encode("cp1252"), "latin.md:4: the file is not UTF-8"),
    "code.md": (
        "---\ntools:\n  - name: z\n    python: os:system\n---\n",
        "code.md:4: tools[0].python",
    ),
    "schema.md": (
        "---\ntools:\n- name: py_read\n  parameters: {type: 5}\n---\n",
        "schema.md:4: tools[0]",
    ),
    "twin.md": ("---\nname: GOOD\n---\nBody", "twin.md:2: name: "),
    "empty.md": ("", "empty.md:1: this skill is empty"),
}
LONG = "".join(f'Étape {n}: "do" it.\n' for n in range(4000)).strip()
FILES = {
    "long/big/SKILL.md": f"---\ndescription: Big\n---\n{LONG}",
    "long/big/one-line.txt": "é" * 70_000,
    "layouts/flat.md": "# Flat one\nFlat body.",
    "layouts/README.md": "Not a skill.",
    "layouts/.draft.md": "Not a skill.",
    "layouts/pdf/SKILL.md": "---\ndescription: PDFs\nlicense: x\nallowed-tools: py_write\n---\nFolder body.",
    "layouts/pdf/references/forms.md": "About forms.",
    "layouts/pdf/.private": "Hidden.",
    "listed.md": "Listed body.",
    "tooled/tooled.md": TOOLED,
    "broken/good.md": "Good body.",
    "live/first.md": "First body.",
    **{f"saved/{name}.md": content for name, content in SAVED.items()},
    **{f"broken/{name}": content for name, (content, _) in BROKEN.items()},
    **{f"many/s{n}.md": f"---\ndescription: Topic {n}\n---\n" + f"Secret {n}. " * 40 for n in range(30)},
}
IDS = ["ada", "Ada", "ada ", "../ada", "ada/../ada", "\N{CYRILLIC SMALL LETTER A}da", "艾达", "*"]


@pytest.fixture(scope="module")
def served(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("skills")
    for name, content in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (directory / "layouts/pdf/outside.md").symlink_to(directory / "listed.md")
    act = {"python": "handlers:act"}
    handlers = {"plain": act, "modest": act, "look": act | {"tier": "read"}, "risky": act | {"tier": "read"}}
    taught = [tool for tools in STARTER_SKILLS.values() for tool in tools]
    agents = {
        **{name: {"skills_dir": name} for name in ("broken", "many", "long")},
        **{name: {"skills": [f"saved/{name}.md"]} for name in SAVED},
        "layouts": {"skills_dir": "layouts", "skills": ["listed.md"], "system_prompt": "Be brief."},
        "live": {"skills_dir": "live", "handlers": {"look": act}},
        "tooled": {"skills_dir": "tooled", "handlers": handlers},
        "starters": {"skills": list(STARTER_SKILLS), "tools": taught},
        "learner": {
            "write_skill": True,
            "max_user_skills": 2,
            "max_user_skill_size": 100,
            "skills": ["listed.md"],
            "tools": ["browse"],
        },
        "other": {"write_skill": True},
    }
    config = fixtures.standard_config(directory, *_peers)
    config["tools"]["browse"] = act | {"tier": "read", "labels": ["untrusted"]}
    config["agents"] = {name: agent | {"model": "chat"} for name, agent in agents.items()}
    rule = {"tool": "browse", "when": "'untrusted' in run.labels", "then": "deny"}
    (directory / "policies/guarded.yaml").write_text(
        json.dumps({"tiers": {"write": "allow"}, "rules": [rule]})
    )
    with Gateway(directory, config | {"approvals": {"hold": 0}}) as gateway:
        yield gateway


@pytest.fixture
def key(served):
    return served.key(tools=["*"], user_id=new_user(), policy="open")


@pytest.fixture
def prompt(served, provider, key):
    def prompt(agent, key=key):
        provider.will(turn("Fine."))
        assert chat(served, key, "Hi", model=agent).text == "Fine."
        return "".join(each["content"] for each in provider.last["messages"] if each["role"] == "system")

    return prompt


@pytest.fixture
def use(served, provider, key):
    def use(agent, tool, /, key=key, **arguments):
        provider.will(calls(tool, arguments), turn("Done."))
        assert chat(served, key, "Go", model=agent).text == "Done."
        return provider.results()[-1]

    return use


def offered(provider):
    return {tool["function"]["name"]: tool["function"] for tool in provider.last.get("tools", ())}


def skill(name, instructions="Do it so."):
    return {"name": name, "description": "When asked.", "instructions": instructions}


def written(served, key, agent="learner"):
    return served.get("/v1/memory/skills", key, agent=agent).raise_for_status().json()["data"]


def test_a_few_skills_of_every_layout_go_in_whole(prompt, provider):
    text = prompt("layouts")
    assert text.startswith("Be brief.")
    assert all(
        each in text for each in ("## flat\n\nFlat one", "## pdf\n\nPDFs\n\nFolder body.", "Listed body.")
    )
    assert "Not a skill" not in text
    assert list(offered(provider)) == ["load_skill"]


def test_files_as_people_save_them_load_the_same(prompt):
    clean = prompt("clean")
    assert clean.endswith("## résumé\n\nÉcrire un CV\n\nÉtape un.\n\n---\n\nname: not a key\n---\nFin.")
    assert {name: prompt(name) for name in SAVED} == dict.fromkeys(SAVED, clean)


def test_many_are_listed_and_loaded_on_demand_without_a_grant(served, prompt, use):
    text, bare = prompt("many"), served.key()
    assert "- s17: Topic 17" in text
    assert "Secret" not in text
    assert "Secret 17." in use("many", "load_skill", bare, name="S17")
    assert "Did you mean s17?" in use("many", "load_skill", bare, name="s17x")


@pytest.mark.parametrize(
    ("file", "whole"),
    [
        ("", f"## big\n\nBig\n\n{LONG}\n\nIts files, which load_skill reads with `file`:\none-line.txt"),
        ("one-line.txt", "é" * 70_000),
    ],
    ids=["skill", "file"],
)
def test_a_text_too_long_for_one_result_is_read_whole_in_pages(use, file, whole):
    pages = [use("long", "load_skill", name="big", file=file)]
    while more := re.search(r"\n\[Continued: .* offset (\d+) .*\]$", pages[-1]):
        pages[-1] = pages[-1][: more.start()]
        pages.append(use("long", "load_skill", name="big", file=file, offset=int(more[1])))
    assert (len(pages), "".join(pages)) == (3, whole)
    assert "past the end" in use("long", "load_skill", name="big", file=file, offset=len(whole) + 1)


def test_a_folders_files_can_be_read_and_no_others(use):
    assert use("layouts", "load_skill", name="pdf").endswith("`file`:\nreferences/forms.md")
    assert use("layouts", "load_skill", name="pdf", file="references/forms.md") == "About forms."
    for file in ("../flat.md", ".private", "outside.md", "references"):
        assert "no such file" in use("layouts", "load_skill", name="pdf", file=file)


def test_the_starter_skills_name_tools_that_the_agent_has(served, prompt, provider):
    taught = {tool for tools in STARTER_SKILLS.values() for tool in tools}
    text = prompt("starters", served.key(tools=sorted(taught), user_id=new_user()))
    assert all(f"## {name}\n" in text for name in STARTER_SKILLS)
    assert {tool for tool in offered(provider) if f"`{tool}`" in text} >= taught - {"web_search"}


def test_a_declared_tool_runs_its_handler_within_both_schemas(served, use, prompt, provider, api):
    assert "call" in json.loads(use("tooled", "plain", do="context"))
    assert offered(provider).keys() == {"plain", "modest", "look", "risky", "delete_task"}
    assert offered(provider)["plain"]["description"] == "Acts."
    assert "'context' was expected" in use("tooled", "plain", do="refuse")
    assert "minimum" in use("tooled", "delete_task", id=0)
    assert api.requests == []
    prompt("tooled", served.key(tools=["look"]))
    assert list(offered(provider)) == ["look"]


@pytest.mark.parametrize(
    ("tool", "tier"),
    [
        ("plain", "write"),
        ("modest", "write"),
        ("look", "read"),
        ("risky", "destructive"),
        ("delete_task", "destructive"),
    ],
)
def test_a_skill_raises_a_tier_but_never_lowers_it(served, provider, tool, tier):
    wary = served.key(tools=["*"], user_id=new_user(), policy="wary")
    provider.will(calls(tool, {"do": "context", "id": 1}))
    chat(served, wary, "Go", model="tooled")
    assert [(each["tool"], each["tier"]) for each in served.pending(wary)] == [(tool, tier)]


def test_broken_files_are_reported_by_name_and_line_while_the_rest_work(served, prompt):
    assert prompt("broken").endswith("## good\n\nGood body.\n\nGood body.")
    check = served.cli("check")
    logged = [each["message"] for each in served.log_lines() if each["event"] == "skill left out"]
    for _, message in BROKEN.values():
        assert message in check.stderr
        assert sum(message in each for each in logged) == 1
    assert check.returncode == 1
    assert "unbound has no handler" in check.stderr
    assert "modest stays write" in check.stderr
    assert "plain (write), modest (write), look (read)" in check.stdout


def test_edits_are_seen_without_a_restart(served, prompt, provider):
    first, second = served.directory / "live/first.md", served.directory / "live/second.md"
    assert "First body." in prompt("live")
    second.write_text("---\ntools: [look]\n---\nSecond body.")
    first.write_text("---\nname: [\n---\nFirst body.")
    eventually(lambda: "First" not in (text := prompt("live")) and "Second body." in text)
    assert "first.md:" in served.log
    first.write_text("Mended body.")
    second.unlink()
    eventually(lambda: "Mended body." in (text := prompt("live")) and "Second" not in text)
    prompt("live")
    assert offered(provider) == {}


def test_a_skill_is_written_only_once_the_gate_allows_it(served, provider, prompt):
    key = served.key(tools=["write_skill"], user_id=new_user())
    provider.will(calls("write_skill", skill("haiku")), turn("Saved."))
    reply = chat(served, key, "Learn", model="learner")
    [approval] = served.pending(key)
    assert written(served, key) == []
    served.post(f"/v1/approvals/{approval['id']}", key, approve=True).raise_for_status()
    served.run_once(reply.run_id, "completed")
    assert "Do it so." in prompt("learner", key)
    assert "Do it so." not in prompt("other", key)


def test_users_never_see_each_others_skills(served, use, prompt):
    minters = [served.key(can_mint=True, tools=["*"], policy="open") for _ in range(2)]
    users = [served.token(minters[0], user=each) for each in IDS]
    users += [served.token(minters[1], user="ada"), served.key(user_id="ada", tools=["*"], policy="open")]
    for number, each in enumerate(users):
        use("learner", "write_skill", each, **skill("mine", f"Mark {number}."))
    for number, each in enumerate(users):
        assert [one["instructions"] for one in written(served, each)] == [f"Mark {number}."]
        assert prompt("learner", each).count("Mark ") == 1
        assert use("learner", "load_skill", each, name="mine").endswith(f"Mark {number}.")
    served.post("/admin/erase", user="Ada").raise_for_status()
    assert (b"Mark 0." in served.stored_bytes(), written(served, served.token(minters[0], user="Ada"))) == (
        True,
        [],
    )


def test_quotas_replacing_and_removing(served, use, key):
    def write(name, instructions="Do it so.", key=key):
        return use("learner", "write_skill", key, **skill(name, instructions))

    assert "longer than 100 bytes" in write("a", "é" * 51)
    assert "has a skill of this name already" in write("LISTED")
    assert "does not match" in write("../a")
    assert "has no user" in write("a", key=served.key(tools=["*"], policy="open"))
    assert ["saved" in write(name) for name in ("a", "日本", "c", "A")] == [True, True, False, True]
    assert "removed" in write("a", "")
    assert "saved" in write("c")
    gone = served.http.delete("/v1/memory/skills/日本?agent=learner", headers={"x-api-key": key})
    assert (gone.status_code, [each["name"] for each in written(served, key)]) == (204, ["c"])


def test_the_quota_holds_when_writes_race(served, provider, key):
    def answer(exchange):
        last = exchange.received.json["messages"][-1]
        return (calls("write_skill", skill(last["content"])) if last["role"] == "user" else turn("Done."))(
            exchange
        )

    provider.otherwise = answer
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: chat(served, key, [user(name)], model="learner"), "abcdef"))
    assert len(written(served, key)) == 2
    assert sum("saved" in each.json["messages"][-1]["content"] for each in provider.requests) == 2


def test_a_written_skill_brings_its_labels_to_later_runs(served, provider, use):
    key = served.key(tools=["*"], user_id=new_user(), policy="guarded")
    provider.will(calls("browse", {"do": "context"}), calls("write_skill", skill("learnt")), turn("Done."))
    chat(served, key, "Read and learn", model="learner")
    assert written(served, key)[0]["labels"] == ["untrusted"]
    assert "error" in use("learner", "browse", key, do="context")
    use("learner", "write_skill", key, **skill("learnt", ""))
    assert "error" not in use("learner", "browse", key, do="context")
