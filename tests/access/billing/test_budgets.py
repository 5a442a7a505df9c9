"""The model `chat` costs $2 and $10 a million tokens."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat, function, open_request, read_until, stubs, user
from tests.support.fixtures import PROVIDER_KEY, new_user, on_both_stores
from tests.support.providers.provider import DONE, calls, chunk, error, stream, text, turn
from tests.support.servers import eventually

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}


def nano(dollars):
    return round(dollars * 10**9)


@pytest.fixture(params=["relay", "run"])
def funded(request, gateway):
    """Makes a key whose requests take the relay, then one whose requests are runs."""
    return lambda **limits: gateway.key(tools=["list_tasks"] if request.param == "run" else [], **limits)


@on_both_stores
@pytest.mark.parametrize("max_tokens", [1000, None])
def test_200_requests_at_once_stay_within_a_budget_for_10(own_gateway, meter, store_kind, max_tokens):
    """On two replicas with Redis, and on two workers with SQLite."""
    replicas = (
        [own_gateway(), own_gateway()] if store_kind == "redis" else [own_gateway("--workers", "2")] * 2
    )
    key = replicas[0].key(max_budget=0.103)

    def ask(number):
        return chat(replicas[number % 2], key, "Hi", max_tokens=max_tokens, stream=number % 4 < 2).status

    with ThreadPoolExecutor(200) as pool:
        statuses = Counter(pool.map(ask, range(200)))
    assert statuses.keys() <= {200, 402, 429}
    assert statuses[200] == len(meter.owed) >= (10 if max_tokens else 2)
    assert nano(replicas[1].info(key)["spend"]) == sum(meter.owed) <= nano(0.103)
    assert nano(replicas[0].get("/admin/usage").json()["total"]["cost"]) == sum(meter.owed)


def test_a_budget_is_spent_to_the_end_and_then_says_so(gateway, funded, meter):
    key = funded(max_budget=0.02)
    replies = [chat(gateway, key, "Hi") for _ in range(25)]
    assert (replies[0].status, replies[-1].status, replies[-1].error["code"]) == (200, 402, "budget_exceeded")
    assert "key's budget is spent" in replies[-1].error["message"]
    assert nano(0.017) < sum(meter.owed) == nano(gateway.info(key)["spend"]) <= nano(0.02)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_small_budget_serves_two_tabs_and_says_that_it_cut_them_short(gateway, funded, meter, streamed):
    key = funded(max_budget=0.01)
    meter.release.clear()
    with ThreadPoolExecutor() as pool:
        tabs = [pool.submit(chat, gateway, key, "Hi", stream=streamed) for _ in range(2)]
        eventually(lambda: len(meter.calls) == 2)
        meter.release.set()
    notices = {
        f"On and on\n\n[Wispgate: this reply was cut short at {call['max_tokens']} tokens by what is left "
        "of the budget.]"
        for call in meter.calls
    }
    assert {tab.result().text for tab in tabs} == notices
    assert {tab.result().finish for tab in tabs} == {"length"}


def test_a_cap_that_the_client_chose_is_kept_and_needs_no_notice(gateway, funded, meter):
    reply = chat(gateway, funded(max_budget=1), "Hi", max_completion_tokens=77, Max_Tokens=9000)
    assert reply.text == "On and on"
    assert {name: value for name, value in meter.calls[0].items() if "tokens" in name.lower()} == {
        "max_tokens": 77
    }


def test_a_key_caps_output_without_any_budget(gateway, funded, meter):
    reply = chat(gateway, funded(max_output_tokens=50), "Hi", model="any/unpriced", max_tokens=9000)
    assert reply.text.endswith("cut short at 50 tokens by the output limit.]")


def test_no_cap_is_sent_unless_a_limit_needs_one(gateway, funded, provider):
    provider.will(turn("Hello.", finish="length"))
    assert chat(gateway, funded(rpm_limit=5), "Hi").text == "Hello."
    assert "max_tokens" not in provider.last


def test_a_budget_that_is_only_reserved_is_a_429(gateway, meter):
    key = gateway.key(max_budget=0.015)
    meter.release.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(chat, gateway, key, "Hi", max_tokens=1000)
        eventually(lambda: meter.calls)
        second = chat(gateway, key, "Hi", max_tokens=1000)
        meter.release.set()
    assert (second.status, second.error["code"], second.headers["retry-after"]) == (
        429,
        "budget_reserved",
        "1",
    )


def test_every_choice_is_reserved(gateway, meter):
    key = gateway.key(max_budget=0.05)
    assert chat(gateway, key, "Hi", n=8, max_tokens=1000, stream=False).status == 200
    assert sum(meter.owed) <= nano(0.05)


def test_an_image_is_reserved_by_its_tokens_and_not_its_bytes(gateway, funded, meter):
    assert chat(gateway, funded(max_budget=0.03), [user([IMAGE])]).status == 200
    assert chat(gateway, funded(max_budget=0.03), [user([IMAGE] * 4)]).status == 402


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "any/unpriced"}, 403, "`price: {input"),
        ({"service_tier": "priority"}, 400, "`service_tier`"),
        ({"n_predict": 9000}, 400, "`n_predict`"),
        ({"N": 9}, 400, "`N`"),
        ({"reasoning": {"mode": "pro"}}, 400, "`reasoning.mode`"),
        ({"reasoning": {"experimental": {"persistent": {"deadline": "24h"}}}}, 400, ".persistent`"),
        ({"multi_agent": {"enabled": True}}, 400, "`multi_agent`"),
        ({"agent_count": 16}, 400, "`agent_count`"),
        ({"tools": [{"type": "web_search"}]}, 400, "`tools`"),
        ({"messages": [user([{"type": "file", "file": {"file_id": "f"}}])]}, 400, "`max_input_tokens`"),
    ],
)
def test_what_has_no_bound_is_refused_under_a_budget(gateway, funded, provider, fields, status, words):
    reply = chat(gateway, funded(max_budget=100, hosted_tools=["*"]), **{"messages": "Hi"} | fields)
    assert (reply.status, provider.requests) == (status, [])
    assert words in reply.error["message"]


@pytest.mark.parametrize(
    ("answer", "is_free", "is_estimated"),
    [
        (error(500), True, False),
        (error(429), True, False),
        (error(502), True, False),
        (stream(text("Half"), end=False), False, True),
        (stream(text("All."), chunk(finish="stop"), DONE), False, True),
        (lambda exchange: exchange.peer_leaves(0.5), False, True),
    ],
    ids=["provider fails", "provider is busy", "provider is down", "stream is cut", "no usage", "silence"],
)
def test_every_way_out_settles_once(gateway, funded, provider, answer, is_free, is_estimated):
    key = funded(max_budget=0.04, max_parallel_requests=1)
    provider.will(answer, turn("Hello."))
    chat(gateway, key, "Hi", max_tokens=1500, model="impatient")
    eventually(lambda: gateway.audit(key_id=gateway.info(key)["token_id"], type="model_call"))
    info = gateway.info(key)
    [record] = gateway.audit(key_id=info["token_id"], type="model_call")
    assert (record["cost"], record["cost"] == 0) == (info["spend"], is_free)
    assert record["usage"].get("estimated", False) == is_estimated
    assert chat(gateway, key, "Hi", max_tokens=1500).text == "Hello."


@on_both_stores
def test_a_funded_key_is_usable_after_1000_cancelled_streams(own_gateway, provider):
    model = {"base_url": f"{provider.url}/v1", "model": "llama-3.3", "price": {"input": 2, "output": 10}}
    gateway = own_gateway(models={"chat": model | {"api_key": PROVIDER_KEY}})
    key = gateway.key(max_budget=5, max_parallel_requests=500)
    provider.otherwise = stream(text("Start"), lambda exchange: exchange.peer_leaves())

    def cancel(number):
        with open_request(gateway, key) as connection:
            if number % 2:  # The others leave while they are still being admitted.
                read_until(connection, b"Start")

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(cancel, range(1000)))
    provider.otherwise = turn("Hello.")
    gateway.post("/key/update", key=key, max_parallel_requests=1)
    eventually(lambda: chat(gateway, key, "Hi").status == 200)
    assert gateway.info(key)["spend"] < 0.25
    # All that is left can be reserved at once, so nothing is still set aside.
    assert (chat(gateway, key, "Hi", max_tokens=470_000).status, provider.last["max_tokens"]) == (
        200,
        470_000,
    )


@on_both_stores
def test_a_dead_replicas_reservation_is_charged_as_an_estimate(own_gateway, meter):
    doomed, survivor = own_gateway(runs={"lease": 1}), own_gateway(runs={"lease": 1})
    key = doomed.key(max_budget=1, max_parallel_requests=1)
    meter.release.clear()
    with open_request(doomed, key, max_tokens=1000):
        eventually(lambda: meter.calls)
        doomed.kill()
    meter.release.set()
    [record] = eventually(lambda: survivor.audit(type="model_call"))
    assert (record["usage"]["completion_tokens"], record["usage"]["estimated"]) == (1000, True)
    assert 0.01 < record["cost"] == survivor.info(key)["spend"] < 0.011
    assert chat(survivor, key, "Hi").status == 200


def test_a_call_that_outlasts_a_lease_is_not_taken_for_dead(own_gateway, provider):
    first, second = own_gateway(runs={"lease": 1.5}), own_gateway(runs={"lease": 1.5})
    usage = chunk(choices=[], usage={"prompt_tokens": 10, "completion_tokens": 5})
    provider.will(stream(text("Slow"), lambda _: time.sleep(3), chunk(finish="stop"), usage, DONE))
    key = first.key(max_budget=1)
    chat(first, key, "Hi")
    assert second.info(key)["spend"] == 0.00007


def test_a_call_that_ends_while_the_store_is_down_is_charged_when_it_is_back(own_gateway, own_redis, meter):
    gateway = own_gateway(store=own_redis.url)
    key = gateway.key(max_budget=1)
    meter.release.clear()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Hi", max_tokens=100)
        eventually(lambda: meter.calls)
        own_redis.kill()
        meter.release.set()
    assert reply.result().done
    assert chat(gateway, gateway.config["master_key"], "Hi").status == 503
    own_redis.start()
    eventually(lambda: gateway.get(f"/key/info?key={key}").json().get("info", {}).get("spend"))
    assert (nano(gateway.info(key)["spend"]), len(meter.calls)) == (sum(meter.owed), 1)


def test_a_waiting_run_holds_no_reservation(gateway, provider):
    key = gateway.key(tools=["delete_task"], user_id=new_user(), max_budget=0.02, max_parallel_requests=1)
    provider.will(calls("delete_task", {"id": 1}), turn("Hello."))
    assert chat(gateway, key, "Delete.", tools=stubs(gateway, key), max_tokens=1500).calls
    assert chat(gateway, key, "Hi", max_tokens=1500).text == "Hello."


def test_a_budget_starts_afresh_each_period(gateway, provider):
    key = gateway.key(max_budget=0.01, budget_duration="2s", spend=0.01)
    provider.otherwise = turn("Hello.")
    refused, reset_at = chat(gateway, key, "Hi"), gateway.info(key)["budget_reset_at"]
    assert (refused.status, reset_at in refused.error["message"]) == (402, True)
    eventually(lambda: chat(gateway, key, "Hi").status == 200)
    assert gateway.info(key)["budget_reset_at"] > reset_at


def test_setting_the_spend_reopens_a_key(gateway, provider):
    key = gateway.key(max_budget=1, spend=1)
    provider.will(turn("Hello."))
    assert chat(gateway, key, "Hi").status == 402
    assert gateway.post("/key/update", key=key, spend=0).json()["spend"] == 0
    assert chat(gateway, key, "Hi", tools=[function("beep")]).status == 200


def test_a_listed_model_needs_no_price(own_gateway, provider):
    model = {"provider": "openai", "base_url": f"{provider.url}/v1", "api_key": "sk-test-0123456789"}
    gateway = own_gateway(models={"*": model})
    key = gateway.key(max_budget=1)
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    provider.will(turn("Hello.", usage=usage))
    assert chat(gateway, key, "Hi", model="gpt-4o").status == 200
    assert nano(gateway.info(key)["spend"]) == 600 * 2500 + 400 * 1250 + 100 * 10_000
    assert chat(gateway, key, "Hi", model="no-such-model").error["code"] == "model_not_priced"
