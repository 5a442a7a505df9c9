"""kill -9 at every point of one run: a read, an allowed write, a confirmed delete, a signal and an answer."""

import json
import signal
from collections import Counter

import pytest

from tests.support.fixtures import on_both_stores
from tests.system.crash.scene import Scene

READ, WRITE, DELETE, SIGNAL = 1, 2, 3, 4
COMMITS = [
    "Asked", "Reserved", "Settled", "TurnEnded", "Parked", "Approved", "Resumed", "Signalled", "Ended",
    f"ApprovalRequested {DELETE}", f"CallSuspended {SIGNAL}", f"CallAnswered {SIGNAL}",
    *(f"{step} {each}" for each in (READ, WRITE, DELETE, SIGNAL) for step in ("CallStarted", "CallEnded")),
]  # fmt: skip
AROUND_COMMITS = [f"{when} {name}" for name in COMMITS for when in ("before", "after")]
POINTS = [*AROUND_COMMITS, "in the model's text", "in GET", "in POST", "in DELETE"]

# Where a write has its intent on record and no outcome, and whether the API had got it by then.
UNKNOWN = {
    f"after CallStarted {WRITE}": (WRITE, 0),
    "in POST": (WRITE, 1),
    f"before CallEnded {WRITE}": (WRITE, 1),
    f"after CallStarted {DELETE}": (DELETE, 0),
    "in DELETE": (DELETE, 1),
    f"before CallEnded {DELETE}": (DELETE, 1),
}


def test_the_matrix_names_every_commit_of_the_run(gateway, provider, api):
    assert Scene(gateway, provider, api, "nowhere").play()["status"] == "completed"
    passed = set((gateway.directory / "passed").read_text().splitlines())
    # Text is stored on a timer. The point "in the model's text" stands for it.
    assert passed - {"before Said", "after Said"} == set(AROUND_COMMITS)


@on_both_stores
@pytest.mark.parametrize("point", POINTS)
def test_nothing_is_repeated_or_lost(gateway, provider, api, point):
    scene = Scene(gateway, provider, api, point)
    run = scene.play()
    if not scene.deaths:  # It answered, and died a moment later.
        scene.deaths.append(gateway.process.wait(10))
        gateway.start()
    assert scene.deaths == [-signal.SIGKILL]
    assert (run["status"], run["output_text"]) == ("completed", "Looking.\n\nAll done.")
    assert len(gateway.get("/v1/runs").json()["data"]) == 1

    unknown, times_sent = UNKNOWN.get(point, (None, 1))
    records = gateway.audit(run_id=run["id"])
    for number, method in ((WRITE, "POST"), (DELETE, "DELETE")):
        shown = run["tool_calls"][number - 1]
        types = Counter(record["type"] for record in records if record.get("call_id") == shown["id"])
        outcome = "function_outcome_unknown" if number == unknown else "function_executed"
        assert (types["function_started"], types[outcome]) == (1, 1)
        assert len(api.saw(method)) == (times_sent if number == unknown else 1)
        assert ("may or may not" in provider.results()[number - 1]) == (number == unknown)
    assert json.loads(provider.results()[SIGNAL - 1])["from"] == "operator"

    accepted = [record["approval_id"] for record in records if record["type"] == "confirmation_accepted"]
    assert len(accepted) == 1 and set(scene.approved) <= set(accepted)
    assert gateway.cli("audit", "verify", "--url", gateway.url).returncode == 0
