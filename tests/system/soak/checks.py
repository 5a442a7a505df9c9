"""What must be true of the books. Each check yields its complaints."""

from collections import Counter, defaultdict
from datetime import datetime
from math import fsum, isclose

from tests.system.soak.peers import errand_of
from tests.system.soak.rig import PRICE

MIB = 2**20
MEMORY_CAP = 600 * MIB
_GREEDY_ANSWERS = {
    "huge and over budget": {402, 413},
    "huge": {200},
    "countless messages": {400, 413},
    "many": {200},
    "refused": {404},
}
_OUTCOMES = ("function_executed", "function_errored", "function_outcome_unknown")
_CLEAR_ANSWERS = {
    None, "connection", "store_unavailable", "store_full", "run_interrupted", "budget_exceeded",
    "budget_reserved", "rate_limit_exceeded", "provider_error", "provider_timeout", "provider_stream_cut",
    "provider_connection_lost",
}  # fmt: skip


def everything_happened(books):
    yield from (f"never happened: {what}" for what in books.wanted if not books.happened[what])
    for kind in ("model_call", "function_outcome_unknown"):
        if not any("stopped" in record.get("error", "") for record in _of(books, kind)):
            yield f"no {kind} record tells of a process that died at work"
    if not any(visit.answers and not visit.is_disturbed for visit in books.visits.values()):
        yield "no errand was left in peace, so no count was held to be exact"


def writes_ran_once(books):
    for ticket, times in Counter(write.ticket for write in books.writes).items():
        if times > 1:
            yield f"{ticket} ran {times} times"
    # Without a key, a client that asks again may get a new run, whose model asks for a new write.
    keyed = (write for write in books.writes if books.visits[errand_of(write.ticket)].is_keyed)
    for step, times in Counter(write.ticket.rpartition("/")[0] for write in keyed).items():
        if times > 1:
            yield f"{step} ran {times} times under one Idempotency-Key"
    for visit in books.visits.values():
        if visit.is_keyed and len(visit.run_ids) > 1:
            yield f"{visit.name} got several runs under one Idempotency-Key"


def writes_had_one_intent(books):
    intents = _grouped(_intents(books), lambda record: record["args"]["ticket"])
    for write in books.writes:
        if len(found := intents[write.ticket]) != 1:
            yield f"{write.ticket} has {len(found)} intent records"
        elif datetime.fromisoformat(found[0]["timestamp"]).timestamp() > write.at + 0.001:
            yield f"{write.ticket} ran before its intent was recorded"


def outcomes_are_true(books):
    seen = {write.ticket for write in books.writes}
    outcomes = _grouped(_of(books, *_OUTCOMES), lambda record: record["call_id"])
    for intent in _intents(books):
        ticket, types = intent["args"]["ticket"], [record["type"] for record in outcomes[intent["call_id"]]]
        truth = "function_executed" if ticket in seen else "function_errored"
        if types not in ([truth], ["function_outcome_unknown"]):
            yield f"{ticket} {'ran' if ticket in seen else 'never ran'}, and its outcomes are {types}"


def consent_was_kept(books):
    decided = _grouped(
        _of(books, "confirmation_accepted", "confirmation_rejected"), lambda r: r["approval_id"]
    )
    for approval, consents in books.decisions.items():
        if [record["type"] == "confirmation_accepted" for record in decided[approval]] != [consents]:
            yield f"the decision on {approval} was acknowledged, and isn't recorded once"
    for intent in _intents(books):
        visit = books.visits[errand_of(ticket := intent["args"]["ticket"])]
        if visit.key in ("confirm", "approve") or "approval_id" in intent:
            earlier = [
                each["type"] for each in decided[intent.get("approval_id")] if each["id"] < intent["id"]
            ]
            if not visit.consents or earlier != ["confirmation_accepted"]:
                yield f"{ticket} started without consent"


def spend_matches_the_provider(books):
    made = _grouped(books.model_calls, lambda call: call.errand)
    recorded = _grouped(_of(books, "model_call"), lambda record: record["model"].partition("/")[2])
    for name in made.keys() | recorded.keys():
        counted = Counter(call.usage for call in made[name] if call.usage)
        uncounted = sum(not (call.usage or call.was_refused) for call in made[name])
        usages = [record["usage"] for record in recorded[name]]
        estimates = sum(bool(usage.get("estimated") and usage["total_tokens"]) for usage in usages)
        exact = Counter(
            _counts(usage) for usage in usages if usage["total_tokens"] and not usage.get("estimated")
        )
        missed = (counted - exact).total()
        if exact - counted:
            yield f"{name} was charged {list(exact - counted)} as exact, which the provider didn't count"
        if estimates < uncounted + missed:
            yield f"{name} has {uncounted + missed} calls without an exact charge, and {estimates} estimates"
        if not books.visits[name].is_disturbed and (missed or estimates > uncounted):
            yield f"{name} was charged an estimate, though nothing kept the provider's count from arriving"


def spend_adds_up(books):
    calls = _of(books, "model_call")
    for record in calls:
        prompt, completion = _counts(record["usage"])
        price = (prompt * PRICE["input"] + completion * PRICE["output"]) / 1e6
        if not _is_same(record["cost"], 0 if record["model"].startswith("free/") else price):
            yield f"record {record['id']} costs {record['cost']}, and its tokens {price}"
    by_user = _grouped(calls, lambda record: record["user"])
    for name, key in books.keys.items():
        if not _is_same(key["spend"], total := _cost(by_user[name])):
            yield f"{name} has spent {key['spend']}, and its records add up to {total}"
    estimates = [record for record in calls if record["usage"].get("estimated")]
    for field, total in {
        "calls": len(calls),
        "cost": _cost(calls),
        "estimated_cost": _cost(estimates),
    }.items():
        if not _is_same(books.usage[field], total):
            yield f"/admin/usage gives {field} as {books.usage[field]}, and the records as {total}"


def budgets_held(books):
    for name, key in books.keys.items():
        if key["spend"] > key["max_budget"]:
            yield f"{name} has spent {key['spend']} of {key['max_budget']}"


def the_audit_log_verifies(books):
    if not books.verification["ok"]:
        yield f"it doesn't verify: {books.verification['faults']}"
    if books.verification["verified"] < len(books.records) or not books.verification["checkpoints"]:
        yield f"not all of its {len(books.records)} records were verified: {books.verification}"
    yield from (f"record {record['id']} says that the chain broke" for record in _of(books, "chain_broken"))


def nothing_stored_was_lost(books):
    kept = {record["id"]: record for record in books.records}
    for record in books.records_read:
        if kept.get(record["id"]) != record:
            yield f"record {record['id']} was read before a fault, and is now lost or changed"
    yield from (f"the key {key} was made, and is gone" for key in books.lost_keys)


def clients_were_answered(books):
    for visit in books.visits.values():
        may_end = ("done", "left", *(["over budget"] if visit.key.startswith("tight-") else []))
        if visit.ending not in may_end:
            yield f"{visit.name} {visit.ending}; its last answers were {visit.answers[-3:]}"
        for status, code in set(visit.answers):
            if code not in _CLEAR_ANSWERS:
                yield f"{visit.name} was answered {status} {code}"


def greed_was_contained(books):
    for greed in books.greed:
        for name in greed.bystanders:
            if (answers := books.visits[name].answers) != [(200, None)]:
                yield f"{name} was answered {answers} beside the greedy caller"
        for kind, statuses in greed.answers.items():
            if not statuses or not statuses.keys() <= _GREEDY_ANSWERS[kind] | {429, 503}:
                yield f"the greedy caller's requests that were {kind} got {dict(statuses)}"
        if greed.peak_memory > MEMORY_CAP:
            yield f"the greedy caller drove memory to {greed.peak_memory // MIB} MiB"
        if greed.store_growth > greed.store_capacity / 8:
            yield f"the greedy caller grew the store by {greed.store_growth // MIB} MiB"


def nothing_is_left_open(books):
    yield from (f"{run} never ended" for run in books.unfinished_runs)
    yield from (f"{name} still has a reservation" for name in books.still_reserved)


def nothing_crashed(books):
    yield from (f"logged: {line[:2000]}" for line in books.errors_logged)


def nothing_leaked(books):
    before, after = books.before, books.after
    if tasks := after.tasks - before.tasks:
        yield f"tasks were left: {dict(tasks)}"
    # Pools keep a few. Redis has one each for commits, reads, news, the sweep, its size and its replicas.
    most = before.sockets + Counter(["MCP", "HTTP tools", "clients"]) | Counter(Redis=6)
    del most["provider"]
    if after.sockets - most:
        yield f"sockets went from {dict(before.sockets)} to {dict(after.sockets)}"
    if after.other_files > before.other_files:
        yield f"other open files went from {before.other_files} to {after.other_files}"
    if after.threads > before.threads:
        yield f"threads went from {before.threads} to {after.threads}"
    if after.blocks > before.blocks * 1.02:
        yield f"live allocations went from {before.blocks} to {after.blocks}"
    if after.resident > before.resident + 16 * MIB:
        yield f"memory went from {before.resident // MIB} to {after.resident // MIB} MiB"


CHECKS = [
    everything_happened,
    writes_ran_once,
    writes_had_one_intent,
    outcomes_are_true,
    consent_was_kept,
    spend_matches_the_provider,
    spend_adds_up,
    budgets_held,
    the_audit_log_verifies,
    nothing_stored_was_lost,
    clients_were_answered,
    greed_was_contained,
    nothing_is_left_open,
    nothing_crashed,
    nothing_leaked,
]


def _of(books, *types):
    return [record for record in books.records if record["type"] in types]


def _intents(books):
    return [record for record in _of(books, "function_started") if record["function"].endswith("write")]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _counts(usage):
    return usage["prompt_tokens"], usage["completion_tokens"]


def _cost(records):
    return fsum(record["cost"] for record in records)


def _is_same(one, other):
    return isclose(one, other, rel_tol=0, abs_tol=1e-10)
