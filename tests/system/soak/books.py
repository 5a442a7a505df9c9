"""Both sides' accounts of a soak: the gateway's, read through its public routes, and its peers'."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tests.support.servers import eventually
from tests.system.soak import greed, holdings
from tests.system.soak.errands import Errand
from tests.system.soak.holdings import Holdings

_SETTLING = 60
_LAST_COMMIT = 2
"""How long after its reply a call may still be settling."""


@dataclass
class Visit:
    """An errand, as its client saw it."""

    name: str
    key: str
    is_keyed: bool
    consents: bool
    ending: str
    answers: list
    run_ids: set
    is_disturbed: bool
    """Whether anything happened to it that could keep the provider's count from the gateway."""


@dataclass
class Books:
    wanted: list
    happened: Counter
    visits: dict
    model_calls: list
    writes: list
    decisions: dict
    records: list
    records_read: list
    """Before each fault."""
    verification: dict
    keys: dict
    lost_keys: list
    usage: dict
    unfinished_runs: list
    still_reserved: list
    """The names of keys."""
    errors_logged: list
    greed: list
    before: Holdings
    after: Holdings


def read(traffic, wanted, before):
    """Once the traffic has stopped."""
    rig, gateway = traffic.rig, traffic.rig.replicas[0]
    unfinished_runs, still_reserved = wait_for_runs(traffic), _wait_for_reservations(traffic)
    after = holdings.measure(traffic)
    gateway.post("/admin/audit/checkpoint").raise_for_status()
    return Books(
        wanted=wanted,
        happened=rig.tally.counts(),
        visits={name: _visit(errand, rig.outages) for name, errand in rig.errands.items()},
        model_calls=rig.model.calls,
        writes=rig.desk.writes,
        decisions=traffic.decisions,
        records=gateway.audit(),
        records_read=rig.records_read,
        verification=gateway.post("/admin/audit/verify", checkpoints=rig.checkpoints)
        .raise_for_status()
        .json(),
        keys={name: gateway.info(key) for name, key in rig.keys.items()},
        lost_keys=[key for key in rig.spare_keys if gateway.get("/v1/models", key).is_error],
        usage=gateway.get("/admin/usage", group_by="key").raise_for_status().json()["total"],
        unfinished_runs=unfinished_runs,
        still_reserved=still_reserved,
        errors_logged=[line for replica in rig.replicas for line in _errors_in(replica.log)],
        greed=rig.greed,
        before=before,
        after=after,
    )


def _visit(errand, outages):
    is_disturbed = (
        errand.leaves
        or errand.name == greed.NAME  # Its calls are many, and not told apart.
        or errand.mishap == ("model", "stall")  # Its other calls have little time, too.
        or any(errand.began <= end and began <= errand.ended + _LAST_COMMIT for began, end in outages)
        or any(code in ("store_unavailable", "run_interrupted") for _, code in errand.answers)
    )
    facts = errand.is_keyed, errand.consents, errand.ending, errand.answers, errand.run_ids
    return Visit(errand.name, errand.key, *facts, is_disturbed)


def wait_for_runs(traffic):
    def unfinished():
        gateway = traffic.rig.replicas[0]
        pages = (gateway.get("/v1/runs", status=each).raise_for_status() for each in ("running", "waiting"))
        return [run["id"] for page in pages for run in page.json()["data"]]

    with suppress(AssertionError):  # The check says which are left.
        eventually(lambda: time.sleep(0.3) or traffic.decide_pending() or not unfinished(), _SETTLING)
    return unfinished()


def _wait_for_reservations(traffic):
    """No route shows them. But a key with room for one call at a time can make none while it has one."""
    rig = traffic.rig

    def comes_free(name):
        rig.door(0).post("/key/update", key=rig.keys[name], max_parallel_requests=1).raise_for_status()
        return traffic.run(Errand(f"probe-{name}", name, is_free=True)).ending == "done"

    with ThreadPoolExecutor(len(rig.keys)) as pool:
        return [
            name
            for name, is_free in zip(rig.keys, pool.map(comes_free, rig.keys), strict=True)
            if not is_free
        ]


def _errors_in(log):
    """An outage of the store is logged as one, and should be."""
    errors = (line for line in log.splitlines() if '"level":"error"' in line or "Traceback" in line)
    return [line for line in errors if '"event":"store_unavailable"' not in line]
