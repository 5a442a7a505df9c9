"""Calls that end without the provider's count, against a provider that keeps its own bill."""

import itertools
import json
import random
import select
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from tests.support.biller import THOUGHT_TOKENS, WORDS, Biller
from tests.support.clients import chat, in_background, read_until, user
from tests.support.fixtures import model_for_each_api, new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.provider import DONE, USAGE, chunk, stream, text, turn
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


@pytest.mark.parametrize("prompt", ["7 " * 500, "語" * 400, "語" * 4000], ids=["digits", "Chinese", "long"])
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


def test_a_call_that_is_read_on_keeps_its_reservation_and_its_place(gateway, biller, release):
    for limits, code in [
        ({"max_budget": 0.05}, "budget_reserved"),
        ({"max_budget": 1, "max_parallel_requests": 1}, "rate_limit_exceeded"),
    ]:
        stop(gateway, key := new_key(gateway, **limits), "thinker-chat")
        assert chat(gateway, key, "[[Hi]]", model="thinker-chat", max_tokens=4000).error["code"] == code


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
    prompt = f"{mishap} {dice.choice([PROSE, '語', '12 ']) * dice.randint(1, 40)} {dice.random()}"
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
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: misbehave(gateway, key, random.Random(f"{seed} {n}")), range(30)))
    eventually(lambda: all(call.ended.is_set() for call in biller.calls))
    records(gateway, key, len(biller.calls))
    eventually(lambda: biller.bill <= nano(gateway.info(key)["spend"]))
    assert 0 < biller.bill <= nano(gateway.info(key)["spend"]) <= nano(budget)
