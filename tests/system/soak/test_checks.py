"""Each check notices when a real soak's books are falsified."""

from copy import deepcopy
from dataclasses import replace

import pytest

from tests.system.soak import checks
from tests.system.soak.peers import Write, errand_of

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("redis")]
FORGERIES = []


def noticed_by(check, complaint):
    return lambda forge: FORGERIES.append(pytest.param(forge, check, complaint, id=forge.__name__))


def records(books, kind, **fields):
    return [each for each in books.records if each["type"] == kind and fields.items() <= each.items()]


def intent(books, **fields):
    """Of a write that ran, and is known to have."""
    executed = {each["call_id"] for each in records(books, "function_executed", tier="write")}
    return next(each for each in records(books, "function_started", **fields) if each["call_id"] in executed)


def charge(books, *, estimated=False):
    """Of an errand that nothing disturbed."""
    for each in records(books, "model_call"):
        visit, usage = books.visits[each["model"].partition("/")[2]], each["usage"]
        if (
            each["cost"]
            and usage.get("estimated", False) == estimated
            and (estimated or not visit.is_disturbed)
        ):
            return each
    raise AssertionError("there is no such charge")


def keyed_write(books):
    return next(each for each in books.writes if books.visits[errand_of(each.ticket)].is_keyed)


@noticed_by(checks.everything_happened, "never happened")
def a_fault_left_out(books):
    del books.happened["fault: restart_redis"]


@noticed_by(checks.writes_ran_once, "ran 2 times")
def a_write_sent_twice(books):
    books.writes.append(books.writes[0])


@noticed_by(checks.writes_ran_once, "times under one Idempotency-Key")
def a_retry_that_wrote_again(books):
    books.writes.append(Write(keyed_write(books).ticket + "0", 0))


@noticed_by(checks.writes_ran_once, "several runs")
def a_retry_that_began_another_run(books):
    books.visits[errand_of(keyed_write(books).ticket)].run_ids |= {"run_1", "run_2"}


@noticed_by(checks.writes_had_one_intent, "has 0 intent records")
def an_unrecorded_write(books):
    books.records.remove(intent(books))


@noticed_by(checks.writes_had_one_intent, "before its intent")
def a_write_before_its_record(books):
    books.writes[0] = replace(books.writes[0], at=books.writes[0].at - 600)


@noticed_by(checks.outcomes_are_true, "never ran")
def a_write_that_was_only_said_to_have_run(books):
    ticket = intent(books)["args"]["ticket"]
    books.writes = [each for each in books.writes if each.ticket != ticket]


@noticed_by(checks.outcomes_are_true, "ran, and its outcomes are ['function_errored']")
def a_write_that_was_said_to_have_failed(books):
    records(books, "function_executed", call_id=intent(books)["call_id"])[0]["type"] = "function_errored"


@noticed_by(checks.consent_was_kept, "without consent")
def a_write_that_nobody_approved(books):
    del intent(books, user="approve")["approval_id"]


@noticed_by(checks.consent_was_kept, "isn't recorded once")
def a_lost_decision(books):
    books.decisions["apr_lost"] = True


@noticed_by(checks.spend_matches_the_provider, "didn't count")
def a_call_charged_twice(books):
    books.records.append(charge(books))


@noticed_by(checks.spend_matches_the_provider, "without an exact charge")
def a_call_never_charged(books):
    books.records.remove(charge(books))


@noticed_by(checks.spend_matches_the_provider, "didn't count")
def an_estimate_passed_off_as_exact(books):
    del charge(books, estimated=True)["usage"]["estimated"]


@noticed_by(checks.spend_matches_the_provider, "nothing kept")
def an_estimate_for_no_reason(books):
    charge(books)["usage"]["estimated"] = True


@noticed_by(checks.spend_adds_up, "and its tokens")
def a_wrong_price(books):
    charge(books)["cost"] += 1e-9


@noticed_by(checks.spend_adds_up, "its records add up to")
def spend_without_a_record(books):
    books.keys["relay"]["spend"] += 1e-9


@noticed_by(checks.spend_adds_up, "/admin/usage")
def a_call_counted_twice_in_usage(books):
    books.usage["calls"] += 1


@noticed_by(checks.budgets_held, "has spent")
def a_budget_passed(books):
    books.keys["tight-0"]["spend"] = books.keys["tight-0"]["max_budget"] + 1e-9


@noticed_by(checks.the_audit_log_verifies, "doesn't verify")
def a_broken_seal(books):
    books.verification["ok"] = False


@noticed_by(checks.the_audit_log_verifies, "not all")
def a_verification_of_nothing(books):
    books.verification["verified"] = 0


@noticed_by(checks.nothing_stored_was_lost, "lost or changed")
def a_lost_record(books):
    books.records.remove(books.records_read[-1])


@noticed_by(checks.nothing_stored_was_lost, "is gone")
def a_lost_key(books):
    books.lost_keys.append("sk-lost")


@noticed_by(checks.clients_were_answered, "500 internal_error")
def an_unclear_answer(books):
    books.visits["e0"].answers.append((500, "internal_error"))


@noticed_by(checks.clients_were_answered, "never ended")
def a_client_left_waiting(books):
    books.visits["e0"].ending = "never ended"


@noticed_by(checks.nothing_is_left_open, "run_1 never ended")
def a_stuck_run(books):
    books.unfinished_runs.append("run_1")


@noticed_by(checks.greed_was_contained, "beside the greedy caller")
def a_bystander_turned_away(books):
    books.visits[books.greed[0].bystanders[0]].answers.insert(0, (503, "store_full"))


@noticed_by(checks.greed_was_contained, "were countless messages")
def a_greedy_request_served(books):
    books.greed[0].answers["countless messages"][200] += 1


@noticed_by(checks.greed_was_contained, "drove memory")
def uploads_held_without_end(books):
    books.greed[0].peak_memory += 900 * checks.MIB


@noticed_by(checks.greed_was_contained, "grew the store")
def refused_prompts_kept(books):
    books.greed[0].store_growth += 300 * checks.MIB


@noticed_by(checks.nothing_crashed, "Traceback")
def a_crash(books):
    books.errors_logged.append("Traceback")


@noticed_by(checks.nothing_leaked, "tasks were left")
def a_leaked_task(books):
    books.after.tasks = books.before.tasks.copy()
    books.after.tasks["Journal.keep"] += 1


@noticed_by(checks.nothing_leaked, "sockets went")
def a_leaked_socket(books):
    books.after.sockets["provider"] += 1


@noticed_by(checks.nothing_leaked, "allocations went")
def leaked_memory(books):
    books.after.blocks = books.before.blocks + 20_000


@pytest.mark.parametrize(("forge", "check", "complaint"), FORGERIES)
def test_a_forgery_is_noticed(redis_books, forge, check, complaint):
    forge(books := deepcopy(redis_books))
    assert any(complaint in each for each in check(books))


def test_every_check_has_a_forgery():
    assert {each.values[1] for each in FORGERIES} == set(checks.CHECKS)
