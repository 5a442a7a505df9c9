"""Rate limits, and the brake on failed authentication."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat
from tests.support.fixtures import ORIGIN, on_both_stores
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually, within_one_minute

TOOLS = pytest.mark.parametrize("tools", [[], ["list_tasks"]], ids=["relay", "run"])


def limit_headers(reply, kind):
    return [reply.headers[f"x-ratelimit-{fact}-{kind}"] for fact in ("limit", "remaining")]


@on_both_stores
@TOOLS
def test_requests_a_minute(gateway, provider, tools):
    key = gateway.key(rpm_limit=2, tools=tools)
    provider.otherwise = turn("Hello.")
    within_one_minute()
    replies = [chat(gateway, key, "Hi", headers={"origin": ORIGIN}) for _ in range(3)]
    assert [(each.status, *limit_headers(each, "requests")) for each in replies] == [
        (200, "2", "1"),
        (200, "2", "0"),
        (429, "2", "0"),
    ]
    refusal = replies[-1]
    assert 0 < int(refusal.headers["retry-after"]) <= 61
    assert "key's `rpm_limit` of 2" in refusal.error["message"]
    assert "x-ratelimit-remaining-requests" in refusal.headers["access-control-expose-headers"]


def test_a_runs_rounds_are_one_request(gateway, provider):
    provider.will(calls("list_tasks"), calls("list_tasks"), turn("Two tasks."))
    assert chat(gateway, gateway.key(rpm_limit=1, tools=["*"]), "Hi").text == "Two tasks."


@TOOLS
def test_tokens_a_minute_count_what_the_provider_counted(gateway, provider, tools):
    key = gateway.key(tpm_limit=1000, tools=tools)
    provider.otherwise = turn("Hello.", usage={"prompt_tokens": 100, "completion_tokens": 500})
    within_one_minute()
    replies = [chat(gateway, key, "Hi") for _ in range(3)]
    assert [each.status for each in replies] == [200, 200, 429]
    assert 300 < int(replies[1].headers["x-ratelimit-remaining-tokens"]) <= 400
    assert limit_headers(replies[2], "tokens") == ["1000", "0"]


def test_a_request_that_could_never_fit_is_not_told_to_retry(gateway):
    reply = chat(gateway, gateway.key(tpm_limit=1000), "word " * 2000)
    assert (reply.status, "`tpm_limit` of 1000" in reply.error["message"]) == (413, True)


@TOOLS
def test_parallel_requests(gateway, meter, tools):
    key = gateway.key(max_parallel_requests=2, max_output_tokens=9, tools=tools)
    meter.release.clear()
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(chat, gateway, key, "Hi") for _ in range(2)]
        eventually(lambda: len(meter.calls) == 2)
        third = chat(gateway, key, "Hi")
        meter.release.set()
    assert [each.result().status for each in held] + [third.status] == [200, 200, 429]
    assert chat(gateway, key, "Hi").status == 200


def test_a_run_under_way_waits_for_a_limit_to_lift(gateway, provider, api, meter):
    key = gateway.key(max_parallel_requests=1, max_output_tokens=9, tools=["list_tasks"])
    provider.will(calls("list_tasks"))
    meter.release.clear()
    with ThreadPoolExecutor() as pool:

        def take_the_slot(exchange):
            pool.submit(chat, gateway, key, "Me first.")
            eventually(lambda: meter.calls)
            exchange.reply([])
            time.sleep(0.3)
            meter.release.set()

        api.handlers["GET"] = take_the_slot
        reply = chat(gateway, key, "List.")
    assert (reply.done, len(meter.calls)) == (True, 2)


def test_the_brake_stops_guessing_and_spares_the_neighbours(own_gateway):
    gateway = own_gateway(limits={"auth_failures_per_minute": 3}, trusted_proxies=["127.0.0.1"])
    generated, chosen = gateway.key(), gateway.key(key="sk-chosen-by-a-person")

    def status(credential, address="203.0.113.7"):
        headers = {"authorization": f"Bearer {credential}", "x-forwarded-for": address}
        return gateway.http.get("/v1/models", headers=headers).status_code

    assert status(chosen) == 200
    assert [status(f"sk-guess-{number}") for number in range(5)] == [401, 401, 401, 429, 429]
    assert status(MASTER_KEY) == 429, "a lucky guess must look like any other"
    assert (status(generated), status(chosen)) == (200, 200)
    assert (status(MASTER_KEY, "203.0.113.8"), status("sk-guess", "203.0.113.8")) == (200, 401)


def test_a_flood_of_refusals_does_not_fill_the_audit_log(gateway):
    key = gateway.key(rpm_limit=0)
    within_one_minute()
    assert {chat(gateway, key, "Hi").status for _ in range(70)} == {429}
    assert len(gateway.audit(key_id=gateway.info(key)["token_id"], type="request_refused")) == 60
