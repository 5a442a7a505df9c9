from concurrent.futures import ThreadPoolExecutor

from tests.support.clients import chat
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import call, calls, turn


def once(name, arguments=None):
    def answer(exchange):
        is_first = exchange.received.json["messages"][-1]["role"] == "user"
        return (calls(name, arguments) if is_first else turn("Done."))(exchange)

    return answer


@on_both_stores
def test_parallel_calls_cant_pass_a_runs_cap_and_the_next_run_starts_afresh(
    gateway, provider, api, key_under
):
    key = key_under("capped")
    for number in (1, 2):
        provider.will(turn("", *(call("notes") for _ in range(8))), turn("Done."))
        reply = chat(gateway, key, f"Go {number}.")
        assert len(api.requests) == 2 * number
        assert sum("allows 2 such calls in one run" in each for each in provider.results()) == 6
        records = [each["type"] for each in gateway.audit(run_id=reply.run_id)]
        assert [records.count(each) for each in ("function_requested", "function_started")] == [8, 2]


@on_both_stores
def test_a_users_cap_for_the_day_holds_across_concurrent_runs_and_tokens(gateway, provider, api):
    minter = gateway.key(tools=["*"], policy="capped", can_mint=True)
    tokens = [gateway.post("/v1/tokens", minter, user=name).json()["token"] for name in ["ada"] * 8 + ["bob"]]
    provider.otherwise = once("mail")
    with ThreadPoolExecutor(9) as pool:
        replies = list(pool.map(lambda n: chat(gateway, tokens[n], f"Mail {n}."), range(9)))
    statuses = [gateway.run(reply.run_id)["tool_calls"][0]["status"] for reply in replies]
    assert (sorted(statuses[:8]), statuses[8]) == (["denied"] * 5 + ["executed"] * 3, "executed")
    assert len(api.requests) == 4


def test_only_calls_that_run_count_and_nobody_is_asked_past_the_cap(gateway, provider, api, key_under):
    key, runs = key_under("capped"), []
    for amount in (1, 2, 3):
        provider.will(calls("refund", {"amount": amount}))
        runs.append(chat(gateway, key, f"Refund {amount}.").run_id)
    provider.otherwise = once("refund")
    for run_id, approve, status in zip(
        runs, (False, True, True), ("rejected", "executed", "denied"), strict=True
    ):
        gateway.post(f"/v1/approvals/{gateway.pending(run_id=run_id)[0]['id']}", key, approve=approve)
        assert gateway.run_once(run_id, "completed")["tool_calls"][0]["status"] == status
    assert chat(gateway, key, "Once more.").text == "Done."
    assert [each.json for each in api.requests] == [{"amount": 2}]


def test_a_call_that_sleeps_is_counted_once(gateway, provider, key_under):
    provider.will(calls("py_nap", {"seconds": 0.01}), calls("notes"), calls("notes"), turn("Done."))
    run = gateway.run_once(chat(gateway, key_under("capped"), "Nap.").run_id, "completed")
    assert [each["status"] for each in run["tool_calls"]] == ["executed", "executed", "denied"]


def test_report_only_records_what_the_rules_would_do_and_enforces_the_tiers(
    gateway, provider, api, key_under
):
    made = [("refund", {"amount": 5}), ("refund", {"amount": 500}), ("delete_task", {"id": 1}), ("notes", {})]
    provider.will(turn("", *(call(*each) for each in made)), calls("notes"), turn("Done."))
    reply = chat(gateway, key_under("trial"), "Go.")
    assert [each.target for each in api.requests] == ["/refund", "/refund", "/notes", "/notes"]
    reported = gateway.audit(run_id=reply.run_id, type="policy_reported")
    assert [(each["function"], each["rule"], each["would"], each["enforced"]) for each in reported] == [
        ("refund", 1, "deny", "allow"),
        ("delete_task", 2, "allow", "deny"),
        ("notes", 3, "deny", "allow"),
    ]
