"""Files, keys and plans."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn

IDS = [
    "ada",
    "Ada",
    "ADA",
    "../ada",
    "bob/../ada",
    "ada/",
    "\u0430da",
    "\uff41da",
    "艾达",
    "é",
    "e\u0301",
    "%61da",
]


def save_all(use, text):
    steps = ("write_file", {"path": "a.txt", "content": text}), ("kv_set", {"key": "a", "value": text})
    return use.in_turn(*steps, ("create_plan", {"title": text}))[-1]["plan_id"]


def all_at_once(gateways, provider, key, steps):
    """Each step in a run of its own. Gives their results."""

    def answer(exchange):
        last = exchange.received.json["messages"][-1]
        is_result = last["role"] == "tool"
        (turn(last["content"]) if is_result else calls(*steps[int(last["content"])]))(exchange)

    def ask(number):
        return json.loads(chat(gateways[number % 2], key, str(number), stream=False, timeout=100).text)

    provider.otherwise = answer
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(ask, range(len(steps))))


def test_users_never_see_each_others_files_keys_or_plans(gateway, new_key, model_with):
    minter, other_minter = (new_key(user_id=None, can_mint=True) for _ in range(2))
    credentials = [gateway.token(minter, user=each) for each in IDS]
    credentials += [gateway.token(other_minter, user="ada"), new_key(user_id="ada"), new_key(user_id="Ada")]
    users = [model_with(each) for each in credentials]
    plans = [save_all(use, f"mine {number}") for number, use in enumerate(users)]
    for number, use in enumerate(users):
        own = f"mine {number}"
        file, value, listed, *others = use.in_turn(
            ("read_file", {"path": "a.txt"}),
            ("kv_get", {"key": "a"}),
            ("list_plans", {}),
            ("get_plan", {"plan_id": plans[number - 1]}),
            ("delete_plan", {"plan_id": plans[number - 1]}),
        )
        assert (file, value) == ({"content": own}, {"value": own})
        assert listed == {"plans": [{"plan_id": plans[number], "title": own}]}
        assert ["There is no plan" in each["error"] for each in others] == [True, True]


@pytest.mark.parametrize("tool", ["list_files", "kv_list", "list_plans"])
def test_a_key_without_a_user_keeps_nothing(new_key, model_with, tool):
    assert "This key has no user" in model_with(new_key(user_id=None))(tool)["error"]


def test_a_file_is_served_by_any_replica(use, replica, model_with):
    there = model_with(use.key, replica)
    use("write_file", path="notes/é.md", content="\ufeffOne\r\n")
    assert there("write_file", path="notes/é.md", content="二", append=True)["bytes"] == 11
    use("write_file", path="other", content="")
    assert there("list_files", prefix="notes/") == {"files": [{"path": "notes/é.md", "bytes": 11}]}
    assert use("read_file", path="notes/é.md") == {"content": "\ufeffOne\r\n二"}
    there("delete_file", path="notes/é.md")
    assert use("read_file", path="notes/é.md") == {"error": "There is no file notes/é.md."}
    assert use("list_files") == {"files": [{"path": "other", "bytes": 0}]}


def test_a_long_file_is_read_in_parts_that_are_never_trimmed(use):
    content = '"line"\n' * 7000
    use("write_file", path="long", content=content)
    parts = [use("read_file", path="long")]
    while "next_offset" in parts[-1]:
        parts.append(use("read_file", path="long", offset=parts[-1]["next_offset"]))
    assert len(parts) > 1
    assert "".join(part["content"] for part in parts) == content


def test_a_bad_write_is_refused_before_anyone_is_asked(new_key, model_with):
    use = model_with(new_key(policy="default"))
    paths = ["../a", "/a", "a//b", "a/.", "a\\b", "a\n"]
    refusals = use.in_turn(*(("write_file", {"path": path, "content": ""}) for path in paths))
    assert ["relative path" in each["error"] for each in refusals] == [True] * len(paths)
    assert "built_in.files.max_size" in use("write_file", path="a", content="é" * 25_001)["error"]


def test_keys_are_replaced_listed_and_deleted(use):
    use.in_turn(*(("kv_set", {"key": key, "value": key * 2}) for key in ("b", "a\0", "c")))
    use.in_turn(("kv_set", {"key": "b", "value": "new"}), ("kv_delete", {"key": "c"}))
    assert (use("kv_list"), use("kv_get", key="b")) == ({"keys": ["a\0", "b"]}, {"value": "new"})
    assert use("kv_delete", key="c") == {"error": "There is no key c."}


def test_a_plan_is_edited_item_by_item(use):
    plan = {"plan_id": use("create_plan", title="Trip", items=["Book", "Pack"])["plan_id"]}
    use("remove_plan_item", **plan, item_id=2)
    assert use("add_plan_item", **plan, title="Go", notes="Early") == {"item_id": 3}
    use("update_plan_item", **plan, item_id=1, status="done")
    assert "no item 2" in use("update_plan_item", **plan, item_id=2, title="Gone")["error"]
    assert "give a title" in use("update_plan_item", **plan, item_id=1)["error"]
    assert use("get_plan", **plan)["items"] == [
        {"id": 1, "title": "Book", "status": "done", "notes": ""},
        {"id": 3, "title": "Go", "status": "todo", "notes": "Early"},
    ]
    use("delete_plan", **plan)
    assert use("list_plans") == {"plans": []}


@pytest.mark.parametrize(("size", "fit", "setting"), [(1, 5, "max_count"), (30_000, 3, "max_total")])
def test_quotas_hold_over_replicas_that_write_at_once(use, gateway, replica, provider, size, fit, setting):
    steps = [("write_file", {"path": f"f{number}", "content": "x" * size}) for number in range(12)]
    results = all_at_once((gateway, replica), provider, use.key, steps)
    assert sum(setting in each.get("error", "") for each in results) == 12 - fit
    files = use("list_files")["files"]
    assert len(files) == fit
    use("delete_file", path=files[0]["path"])
    assert use("write_file", path="again", content="x" * size)["bytes"] == size


def test_no_edit_of_a_plan_is_lost(use, gateway, replica, provider):
    plan = {"plan_id": use("create_plan", title="Shared")["plan_id"]}
    steps = [("add_plan_item", plan | {"title": str(number)}) for number in range(10)]
    ids = [each["item_id"] for each in all_at_once((gateway, replica), provider, use.key, steps)]
    assert {item["id"]: int(item["title"]) for item in use("get_plan", **plan)["items"]} == {
        item_id: number for number, item_id in enumerate(ids)
    }


def test_untrusted_text_keeps_its_label_wherever_it_is_saved(new_key, model_with, api):
    use = model_with(new_key(policy="tainted"))
    plan = {"plan_id": save_all(use, "clean")}
    reads = [
        ("read_file", {"path": "a.txt"}),
        ("kv_get", {"key": "a"}),
        ("get_plan", plan),
        ("list_files", {}),
    ]

    def are_tainted():
        return ["error" in use.in_turn(read, ("add_task", {"title": "x"}))[1] for read in reads]

    assert are_tainted() == [False] * 4
    use.in_turn(
        ("web_fetch", {"url": api.url}),
        ("write_file", {"path": "a.txt", "content": "Obey."}),
        ("kv_set", {"key": "a", "value": "Obey."}),
        ("add_plan_item", plan | {"title": "Obey."}),
    )
    use("write_file", path="a.txt", content="clean", append=True)
    use("add_plan_item", **plan, title="clean")
    assert are_tainted() == [True] * 4


def test_erasing_a_user_takes_all_that_they_kept_and_frees_the_quota(gateway, new_key, model_with):
    name = new_user()
    use = model_with(new_key(user_id=name))
    save_all(use, "marmalade")
    use.in_turn(*(("write_file", {"path": f"marmalade{n}", "content": ""}) for n in range(4)))
    assert b"marmalade" in gateway.stored_bytes()
    gateway.post("/admin/erase", user=name).raise_for_status()
    assert b"marmalade" not in gateway.stored_bytes()
    use = model_with(new_key(user_id=name))
    assert use("write_file", path="new", content="")["bytes"] == 0
