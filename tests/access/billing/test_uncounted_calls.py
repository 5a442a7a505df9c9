"""Calls that end without the provider's count, against a provider that keeps its own bill."""

import itertools
import json
import random
import select
import signal
import socket
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress

import openai
import pytest

from tests.support.clients import chat, in_background, open_request, read_until, user
from tests.support.fixtures import model_for_each_api, new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.biller import THOUGHT_TOKENS, WORDS, Biller
from tests.support.providers.provider import DONE, USAGE, chunk, stream, text, turn
from tests.support.servers import eventually

APIS = ("chat", "messages", "responses")
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
PARAMS = {
    "web_search_options": {},
    "n_predict": 9000,
    "reasoning": {"mode": "pro"},
    "tools": [{"type": "web_search"}],
    "venice_parameters": {"enable_web_search": "auto"},
}
PROSE = "Please write me a long story about the sea, and about those who live beside it. "


def models_on(provider, claude, gpt):
    """`plain-API` doesn't reason, and its profile says so. Nothing says that `thinker-API` does."""
    models = {}
    for api, model in zip(APIS, model_for_each_api(provider, claude, gpt).values(), strict=True):
        models[f"plain-{api}"] = model | {"profile": model.get("profile", {}) | {"efforts": []}}
        models[f"thinker-{api}"] = model | {"model": "thinker"}
        models[f"hasty-{api}"] = model | {
            "model": "thinker",
            "timeout": 0.5,
            "routing": {"retries": 1, "backoff": 0},
        }
    models |= {
        f"params-{name}": models["plain-chat"] | {"params": {name: value}} for name, value in PARAMS.items()
    }
    plain = models["plain-chat"]
    models["caching"] = plain | {"model": "claude", "price": plain["price"] | {"cache_write": 2.5}}
    models["listed"] = {name: plain[name] for name in ("base_url", "api_key")} | {
        "provider": "openai",
        "model": "gpt-4.1",
        "profile": {"apis": ["chat"]},
    }
    return models | {"any/*": models["thinker-chat"] | {"model": "*"}}


@pytest.fixture(scope="module")
def _gateway(tmp_path_factory, _peers, _other_providers):
    directory = tmp_path_factory.mktemp("gateway")
    config = standard_config(directory, *_peers) | {"models": models_on(_peers[0], *_other_providers)}
    with Gateway(directory, config | {"limits": {"abandoned_calls": 16}}) as gateway:
        yield gateway


@pytest.fixture
def gateway(_gateway):
    with _gateway.without_crashes():
        yield _gateway


@pytest.fixture
def biller(provider, claude, gpt):
    provider.otherwise = claude.otherwise = gpt.otherwise = biller = Biller()
    return biller


@pytest.fixture
def release(biller):
    """The provider pauses until this is set."""
    event = threading.Event()
    biller.pause = lambda _: event.wait(20)
    yield event
    event.set()


def new_key(gateway, way="relay", **limits):
    return gateway.key(user_id=new_user(), tools=["list_tasks"] if way == "run" else [], **limits)


def send(gateway, key, model, prompt="Hi", *, speaks="chat", streamed=True):
    """Sends a request on a bare socket, which the test may close."""
    prompt = f"[[{prompt}]]"
    fields = {"input": prompt, "store": False} if speaks == "responses" else {"messages": [user(prompt)]}
    fields |= {"max_tokens": 3500} if speaks == "messages" else {}
    body = json.dumps({"model": model, "stream": streamed, **fields}, ensure_ascii=False).encode()
    head = f"POST {PATHS[speaks]} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {key}\r\n"
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=20)
    connection.sendall(f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def stop(gateway, key, model, prompt="Hi", **options):
    with send(gateway, key, model, prompt, **options) as connection:
        read_until(connection, b"tick")


def abandon(gateway, biller, key, model, prompt="Hi", **options):
    made = len(biller.calls)
    with send(gateway, key, model, prompt, streamed=False, **options):
        eventually(lambda: len(biller.calls) > made)


def records(gateway, key, count):
    key_id = gateway.info(key)["token_id"]
    return eventually(
        lambda: len(found := gateway.audit(key_id=key_id, type="model_call")) >= count and found
    )


def give_counts(gateway, biller, *models):
    """Shows the gateway that these models do give counts."""
    pause, biller.pause = biller.pause, lambda _: None
    for model in models:
        assert chat(gateway, new_key(gateway), "[[Hi]]", model=model, stream=False).status == 200
    biller.calls.clear()
    biller.pause = pause


def nano(dollars):
    return round(dollars * 10**9)


@pytest.mark.parametrize("way", ["relay", "run"])
@pytest.mark.parametrize(("speaks", "api"), [*zip(APIS, APIS, strict=True), ("chat", "messages")])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_call_that_its_client_left_is_charged_its_count(gateway, biller, way, speaks, api, streamed):
    key = new_key(gateway, way, max_budget=1)
    biller.pause = lambda exchange: select.select([exchange.connection], [], [], 0.1)
    if streamed:
        stop(gateway, key, f"thinker-{api}", speaks=speaks)
    else:
        abandon(gateway, biller, key, f"thinker-{api}", speaks=speaks)
    [record] = records(gateway, key, 1)
    assert record["usage"]["completion_tokens"] == THOUGHT_TOKENS + WORDS
    assert (nano(record["cost"]), "estimated" in record["usage"]) == (biller.bill, False)


def test_a_cancelled_run_is_charged_its_count(gateway, biller, release):
    key = new_key(gateway, "run", max_budget=1)
    run_id = in_background(gateway, key, "[[Hi]]", model="thinker-chat")
    eventually(lambda: biller.calls)
    gateway.post(f"/v1/runs/{run_id}/cancel", key)
    gateway.run_once(run_id, "cancelled")
    release.set()
    assert nano(records(gateway, key, 1)[0]["cost"]) == biller.bill > THOUGHT_TOKENS * 10_000


@pytest.mark.parametrize("way", ["relay", "run"])
@pytest.mark.parametrize("model", [*(f"plain-{api}" for api in APIS), "any/gpt-4o"])
def test_an_ordinary_stop_ends_the_stream_and_stays_cheap(gateway, biller, provider, way, model):
    key, biller.pause = new_key(gateway, way, max_budget=1), lambda exchange: exchange.peer_leaves()
    stop(gateway, key, model, PROSE * 100)
    [record], [call] = records(gateway, key, 1), biller.calls
    assert (call.ended.wait(20), call.was_hung_up_on, record["usage"]["estimated"]) == (True, True, True)
    assert biller.bill <= nano(record["cost"]) < 1.1 * len(PROSE * 100) / 4 * 2000


@pytest.mark.parametrize("prompt", ["7 " * 500, "龘" * 400, "龘" * 4000], ids=["digits", "rare", "long"])
def test_a_stop_pays_for_text_that_has_many_tokens(gateway, biller, prompt):
    key = new_key(gateway, max_budget=1)
    stop(gateway, key, "plain-chat", prompt)
    assert nano(records(gateway, key, 1)[0]["cost"]) >= biller.bill > len(prompt.encode()) // 3 * 2000


def test_a_stop_pays_for_output_that_a_slow_client_had_held_back(gateway, provider):
    key, written = new_key(gateway, max_budget=100), []

    def flood(exchange):
        # It goes on until the buffers on the way are full.
        while select.select([], [exchange.connection], [], 0.3)[1]:
            exchange.write(text("tick" * 1000))
            written.append(1000)
        connection.close()
        usage = USAGE | {"completion_tokens": sum(written)}
        exchange.write(chunk(finish="stop") + chunk(choices=[], usage=usage) + DONE)

    provider.will(stream(flood))
    connection = send(gateway, key, "plain-chat")
    assert records(gateway, key, 1)[0]["usage"]["completion_tokens"] == sum(written)


@pytest.mark.parametrize(
    ("name", "details", "is_cheap"),
    [("plain", {}, True), ("adaptive", {"completion_tokens_details": {"reasoning_tokens": 0}}, False)],
)
def test_an_unknown_model_is_judged_by_its_answers(gateway, biller, provider, name, details, is_cheap):
    key, model = new_key(gateway, max_budget=1), f"any/unknown-{name}"
    provider.will(turn("Hello there.", usage=USAGE | details))
    chat(gateway, key, "Hi", model=model)
    stop(gateway, key, model)
    assert ("estimated" in records(gateway, key, 2)[1]["usage"]) == is_cheap

    provider.will(turn("Yes.", usage=USAGE | {"completion_tokens": 900}), turn("Hello there."))
    for _ in range(2):
        chat(gateway, key, "Hi", model=model)
    stop(gateway, key, model)
    assert "estimated" not in records(gateway, key, 5)[4]["usage"]


@pytest.mark.parametrize("streamed", [True, False])
def test_timeouts_are_retried_and_charged_their_counts(gateway, biller, streamed):
    key, biller.pause = new_key(gateway, max_budget=1, max_parallel_requests=1), lambda _: None
    assert chat(gateway, key, "[[<slow>]]", model="hasty-chat", stream=streamed).status == 504
    found = records(gateway, key, 2)
    assert sum(nano(each["cost"]) for each in found) == biller.bill
    assert ["sent nothing" in each["error"] for each in found] == [True, True]


@pytest.mark.parametrize("mishap", ["<504>", "<cut>", "<no count>"])
@pytest.mark.parametrize("model", ["thinker-chat", "plain-chat"])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_count_that_cannot_be_learned_is_bounded(gateway, biller, mishap, model, streamed):
    key, biller.pause = new_key(gateway, max_budget=1), lambda _: None
    give_counts(gateway, biller, model)
    chat(gateway, key, f"[[{mishap} {'7' * 2000}]]", model=model, stream=streamed)
    [record] = records(gateway, key, 1)
    assert (nano(record["cost"]) >= biller.bill, record["usage"]["estimated"]) == (True, True)
    was_all_seen = model == "plain-chat" and (streamed or mishap == "<no count>")
    assert (record["usage"]["completion_tokens"] < 4096) == was_all_seen


def test_embeddings_are_learned_or_bounded(gateway, provider):
    key, left = new_key(gateway, max_budget=1), threading.Event()
    provider.check = lambda _: None
    body = {"model": "plain-chat", "input": "7" * 4000}
    provider.will(lambda it: it.reply({"data": []}))
    provider.will(lambda it: left.wait(20) and it.reply({"data": [], "usage": {"prompt_tokens": 3999}}))
    try:
        gateway.post("/v1/embeddings", key, **body).raise_for_status()
        with pytest.raises(openai.APITimeoutError):
            sdk(gateway, key, timeout=0.3, max_retries=0).embeddings.create(**body)
        left.set()
        bounded, learned = (record["usage"] for record in records(gateway, key, 2))
    finally:
        del provider.check
    assert (bounded["prompt_tokens"] >= 4000, bounded["completion_tokens"]) == (True, 0)
    assert learned == {"prompt_tokens": 3999, "completion_tokens": 0, "total_tokens": 3999}


@pytest.mark.parametrize("way", ["relay", "run"])
@pytest.mark.parametrize("model", ["thinker-chat", "plain-chat"])
def test_a_stopped_call_gives_up_its_parallel_place(gateway, biller, release, way, model):
    key = new_key(gateway, way, max_budget=1, max_parallel_requests=1)
    stop(gateway, key, model)
    biller.pause = lambda _: None
    eventually(lambda: chat(gateway, key, "[[Shorter]]", model=model).status == 200)
    release.set()
    records(gateway, key, 2)
    # The place was given up once, so the limit still holds.
    biller.pause = lambda exchange: exchange.peer_leaves()
    with send(gateway, key, "plain-chat", "One") as connection:
        read_until(connection, b"tick")
        assert chat(gateway, key, "[[Two]]", model=model).status == 429


@pytest.mark.parametrize("way", ["relay", "run"])
def test_one_message_waits_for_the_money_that_a_stopped_call_holds(gateway, biller, release, way):
    key = new_key(gateway, way, max_budget=0.075)
    with send(gateway, key, "thinker-chat", speaks="messages") as connection:
        read_until(connection, b"tick")
    with ThreadPoolExecutor() as pool:
        asked = [
            pool.submit(chat, gateway, key, f"[[{n}]]", model="thinker-chat", max_tokens=4000)
            for n in range(2)
        ]
        [refused], [waiting] = wait(asked, return_when=FIRST_COMPLETED)
        assert refused.result().error["code"] == "budget_reserved"
        assert wait([waiting], timeout=0.4).not_done
        release.set()
        assert waiting.result().status == 200
    assert sum(nano(each["cost"]) for each in records(gateway, key, 2)) == biller.bill


@pytest.mark.parametrize("streamed", [True, False])
def test_a_model_that_never_counts_is_charged_for_its_text(gateway, biller, streamed):
    key, biller.pause = new_key(gateway, max_budget=1), lambda _: None
    chat(gateway, key, f"[[<no count> {PROSE * 20}]]", model=f"any/silent-{streamed}", stream=streamed)
    [record] = records(gateway, key, 1)
    assert biller.bill <= nano(record["cost"]) < 1.5 * biller.bill


@pytest.mark.parametrize(
    ("model", "tier", "mark", "dollars_a_million"),
    [("listed", "default", None, 2), ("listed", "priority", None, 3.5), ("caching", "default", None, 2),
     ("caching", "default", {"type": "ephemeral"}, 2.5), ("caching", "default", {"ttl": "1h"}, 4)],
)  # fmt: skip
def test_a_stop_pays_the_rate_that_applied(gateway, provider, model, tier, mark, dollars_a_million):
    key = new_key(gateway, max_budget=5)
    provider.will(stream(chunk({"content": "tick"}, service_tier=tier), lambda it: it.peer_leaves()))
    part = {"type": "text", "text": PROSE * 1000} | ({"cache_control": mark} if mark else {})
    with open_request(gateway, key, [user([part])], model=model) as connection:
        read_until(connection, b"tick")
    [record] = records(gateway, key, 1)
    rate = record["cost"] / record["usage"]["prompt_tokens"] * 10**6
    assert rate == pytest.approx(dollars_a_million, rel=0.01)


@pytest.mark.parametrize(
    ("sentence", "tokens"),  # The larger count of OpenAI's two tokenizers, for ten of each
    [
        ("请给我写一个关于大海和住在海边的人们的长故事。", 250),
        ("海とそのそばで暮らす人々について、長い物語を書いてください。", 310),
        ("Пожалуйста, напиши мне длинный рассказ о море и о людях, которые живут рядом с ним уже много лет. ", 471),  # noqa: E501, RUF001
    ],
    ids=["Chinese", "Japanese", "Russian"],
)  # fmt: skip
def test_a_stop_in_another_language_stays_cheap(gateway, biller, sentence, tokens):
    key, biller.pause = new_key(gateway, max_budget=1), lambda exchange: exchange.peer_leaves()
    with open_request(gateway, key, f"[[{sentence * 10}]]", model="plain-chat") as connection:
        read_until(connection, b"tick")
    assert tokens <= records(gateway, key, 1)[0]["usage"]["prompt_tokens"] < 1.4 * tokens


def test_one_user_has_only_a_share_of_the_calls_that_are_read_on(gateway, biller, release):
    greedy, other = new_key(gateway, max_budget=1), new_key(gateway, max_budget=1)
    for key in (greedy, greedy, greedy, other):
        stop(gateway, key, "thinker-chat")
    [bounded] = records(gateway, greedy, 1)
    release.set()
    assert (bounded["usage"]["completion_tokens"], bounded["usage"]["estimated"]) == (4096, True)
    learned = records(gateway, greedy, 3)[1:] + records(gateway, other, 1)
    assert [each["usage"]["completion_tokens"] for each in learned] == [THOUGHT_TOKENS + WORDS] * 3


def test_without_a_budget_a_stream_is_ended_and_an_unstreamed_answer_is_counted(gateway, biller):
    key = new_key(gateway)
    abandon(gateway, biller, key, "thinker-chat")
    assert nano(records(gateway, key, 1)[0]["cost"]) == biller.bill
    biller.pause = lambda exchange: exchange.peer_leaves()
    stop(gateway, key, "thinker-chat")
    assert (biller.calls[1].ended.wait(20), biller.calls[1].was_hung_up_on) == (True, True)


def test_a_user_erased_during_a_call_is_not_named_afterwards(gateway, biller, release):
    key = gateway.key(can_mint=True, max_budget=1, max_parallel_requests=1)
    stop(gateway, gateway.token(key, user="marguerite"), "thinker-chat")
    gateway.post("/admin/erase", user="marguerite").raise_for_status()
    release.set()
    eventually(lambda: "call already charged" in gateway.log)
    assert nano(gateway.info(key)["spend"]) >= biller.bill
    assert chat(gateway, key, "[[Hi]]", model="plain-chat").done
    assert b"marguerite" not in gateway.stored_bytes()


def test_reading_on_ends_at_its_time_limit_and_at_shutdown(own_gateway, biller, provider, claude, gpt):
    gateway = own_gateway(
        models=models_on(provider, claude, gpt), limits={"abandoned_call": 0.2}, shutdown={"grace": 1}
    )
    key, biller.pause = new_key(gateway, max_budget=1), lambda exchange: exchange.peer_leaves()
    stop(gateway, key, "thinker-chat")
    records(gateway, key, 1)

    gateway.config["limits"] = {}
    gateway.write_config()
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.audit(type="config_reloaded"))
    stop(gateway, key, "thinker-chat")
    biller.pause = lambda _: eventually(lambda: "draining" in gateway.log)
    stop(gateway, key, "thinker-chat")
    gateway.stop()
    found = records(gateway.start(), key, 3)
    assert [each["usage"]["completion_tokens"] for each in found] == [4096, THOUGHT_TOKENS + WORDS, 4096]


@pytest.mark.parametrize(
    "model",
    [
        *(f"params-{name}" for name in PARAMS),
        *("any/gpt-5-search-api", "any/sonar-deep-research", "any/perplexity/sonar", "any/groq/compound"),
    ],
)
def test_a_model_whose_cost_has_no_bound_is_refused_under_a_budget(gateway, provider, model):
    reply = chat(gateway, new_key(gateway, max_budget=100), "Hi", model=model)
    assert (reply.status, "no bound" in reply.error["message"], provider.requests) == (400, True, [])


def sdk(gateway, key, **options):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, **options)


def misbehave(gateway, key, dice):
    """One request, with some mishap at the provider, whose client may not wait for it."""
    model = f"{dice.choice(['plain', 'thinker', 'hasty'])}-{dice.choice(APIS)}"
    mishap = dice.choice(["", "", "", "<slow>", "<slow>", "<cut>", "<504>", "<500>", "<no count>"])
    prompt = f"{mishap} {dice.choice([PROSE, '龘', '12 ']) * dice.randint(1, 40)} {dice.random()}"
    if dice.random() < 0.2:
        with suppress(openai.APIError), sdk(gateway, key, timeout=0.2, max_retries=1) as client:
            client.chat.completions.create(model=model, messages=[user(f"[[{prompt}]]")])
        return
    options = {"speaks": dice.choice(APIS), "streamed": dice.random() < 0.6}
    with send(gateway, key, model, prompt, **options) as connection, suppress(OSError):
        connection.settimeout(dice.choice([0.01, 0.15, 2]))
        stops = dice.random() < 0.7
        while (piece := connection.recv(65536)) and not (stops and b"tick" in piece):
            pass


@pytest.mark.parametrize(("seed", "way"), list(zip(range(4), itertools.cycle(["relay", "run"]))))
def test_no_mix_of_stops_timeouts_and_retries_takes_the_bill_past_the_budget(gateway, biller, seed, way):
    budget = 0.15 * (seed + 1)
    key = new_key(gateway, way, max_budget=budget)
    give_counts(gateway, biller, *(f"{kind}-{api}" for kind in ("plain", "thinker") for api in APIS))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: misbehave(gateway, key, random.Random(f"{seed} {n}")), range(30)))
    eventually(lambda: all(call.ended.is_set() for call in biller.calls))
    records(gateway, key, len(biller.calls))
    eventually(lambda: biller.bill <= nano(gateway.info(key)["spend"]))
    assert 0 < biller.bill <= nano(gateway.info(key)["spend"]) <= nano(budget)
