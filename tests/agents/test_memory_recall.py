"""What is recalled, and how much is kept."""

import asyncio
import json
import time

import pytest

from wispgate.agents.agent import load_agents
from wispgate.agents.memory.index import IndexCache, SearchIndex
from wispgate.agents.tokens import estimate_tokens
from wispgate.config import load_config
from wispgate.core.caller import Caller, Grant, Token
from wispgate.core.units import DAY
from wispgate.store import open_store

pytestmark = pytest.mark.anyio

ADA = Caller("key", "key_1", Grant(), "ada")
NONE = frozenset()
LANGUAGES = {
    "我下个月要去北京出差": "北京的天气怎么样",
    "我养了一只猫": "猫",
    "来週は京都へ行きます": "京都のホテル",
    "コーヒーが好き": "ｺｰﾋｰ",
    "저는 서울에서 살아요": "서울 날씨",
    "ผมชอบกินมะม่วงมาก": "มะม่วง",
    "Я живу в Берлине": "БЕРЛИН",
    "أحب القهوة": "قَهْوَة",
    "मुझे किताब पसंद है": "किताब",
    "J'adore la crème brûlée": "CREME",
    "Ich wohne in der Hauptstraße": "hauptstrasse",
    "İstanbul'da kaldim": "istanbul",
    "Allergic to peanuts": "allergy",
    "We keep two dogs": 'dog" OR (* NEAR',
    "iPhone15を買った": "iphone15",
}


@pytest.fixture
async def store(tmp_path):
    store = await open_store("", tmp_path)
    yield store
    await store.close()


@pytest.fixture
def agent(tmp_path, store):
    def agent(**settings):
        agents = {"a": {"model": "m", "memory": True} | settings}
        config = {
            "models": {"m": {"provider": "mock"}},
            "agents": agents,
            "master_key": "sk-0123456789abcdef",
        }
        (tmp_path / "wispgate.yaml").write_text(json.dumps(config))
        return load_agents(load_config(tmp_path / "wispgate.yaml", environ={}), store, {})["a"]

    return agent


in_store_and_files = pytest.mark.parametrize("place", [{}, {"memory_dir": "m"}], ids=["store", "files"])


async def kept(agent, caller=ADA):
    return [each.said for each in await agent.memory.page(caller, None, 100)]


def index_of(texts):
    index = SearchIndex()
    for text in texts:
        index.add(text)
    return index


@pytest.mark.parametrize(("position", "query"), list(enumerate(LANGUAGES.values())))
def test_any_language_finds_its_memory_and_no_other(position, query):
    assert index_of(LANGUAGES).search(query, 10) == [position]


def test_a_rare_word_outweighs_common_ones_however_old_it_is():
    index = index_of(["my locker code is 4821", *(f"what is my task number {n}" for n in range(3000))])
    assert index.search("what is my locker?", 10) == [0]
    assert index.search("task", 2) == [3000, 2999]


async def test_the_allowance_holds_and_a_long_memory_gives_its_best_stretch(agent):
    small = agent(memory_tokens=200)
    for number in range(30):
        await small.remember(ADA, f"run_{number}", f'note {number} "猫"\n' * 9, "Fine. " * 30, NONE)
    await small.remember(ADA, "run", "Plan it", "Filler. " * 200 + "Ferry at 7. " + "Filler. " * 200, NONE)
    assert 100 < estimate_tokens((await small.memory.recall(ADA, "note")).text) <= 200
    assert "Ferry at 7." in (await small.memory.recall(ADA, "When is the ferry?")).text
    assert await agent(memory_tokens=1).memory.recall(ADA, "note") is None


@in_store_and_files
async def test_the_oldest_go_first(agent, place):
    small = agent(max_memories=3, **place)
    for number in range(12):
        await small.remember(ADA, f"run_{number}", f"note n{number}", "", NONE)
        assert (await small.memory.recall(ADA, "note")).text.count("note n") == min(number + 1, 3)
    assert await kept(small) == ["note n11", "note n10", "note n9"]


async def test_what_another_process_erased_is_not_recalled_and_hides_nothing(agent):
    here, there = agent(), agent()
    for number, said in enumerate(["an old and rather long note", *["note"] * 250, "last"]):
        await here.remember(ADA, f"run_{number}", said, "", NONE)
    assert "old" not in (await here.memory.recall(ADA, "note")).text
    for each in (await there.memory.page(ADA, None, 251))[1:]:
        assert await there.memory.delete(ADA, each.id)
    [_, only] = (await here.memory.recall(ADA, "note")).text.splitlines()
    assert "old" in only


@in_store_and_files
async def test_each_run_is_kept_once_though_told_twice_and_at_once(agent, place):
    both = agent(**place), agent(**place)
    await asyncio.gather(
        *(one.remember(ADA, f"run_{n}", f"n{n}", "", NONE) for n in range(8) for one in both)
    )
    assert sorted(await kept(both[0])) == [f"n{n}" for n in range(8)]


@in_store_and_files
async def test_what_is_kept_is_bounded_and_holds_no_secret(agent, place):
    one = agent(**place)
    await one.remember(ADA, "run", "Start sk-0123456789abcdef \ud800\u2028" + "x " * 50_000 + "End", "", NONE)
    [said] = await kept(agent(**place))
    assert (said[:16], said[-3:], len(said) < 4100) == ("Start [redacted]", "End", True)


async def test_memories_expire_if_so_set_and_a_visitors_always(agent, monkeypatch):
    visitor = Caller("token", "key_1", Grant(), "anon", token=Token(id="t", user_id="anon", visitor="v"))
    lasting, brief = agent(), agent(memory_retention="1d")
    await brief.remember(ADA, "run_1", "brief note", "", NONE)
    await lasting.remember(ADA, "run_2", "lasting note", "", NONE)
    await lasting.remember(visitor, "run_3", "visitor's note", "", NONE)
    assert "brief" in (await lasting.memory.recall(ADA, "note")).text
    later = time.time() + 31 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await kept(lasting), await kept(lasting, visitor)) == (["lasting note"], [])
    assert "brief" not in (await lasting.memory.recall(ADA, "note")).text


def test_only_the_latest_indexes_stay_in_the_process(monkeypatch):
    monkeypatch.setattr("wispgate.agents.memory.index._MAX_CACHE_BYTES", 25_000)
    indexes, made = IndexCache(), []

    def make():
        made.append(name)
        return index_of(map(str, range(100)))

    for name in "abacab":
        with indexes.use(name, make):
            pass
    assert made == list("abcb")
