"""The two soaks. Each gives its books."""

import random
import time

from tests.system.soak import books, disks, faults, greed, holdings
from tests.system.soak.errands import AT_THE_MODEL, READS, WRITES, Errand
from tests.system.soak.rig import Rig
from tests.system.soak.traffic import Traffic

FAULTS = [
    faults.kill_one,
    faults.terminate_one,
    faults.restart_redis,
    faults.freeze_redis,
    faults.restart_mcp,
    greed.greedy_caller,
]
KINDS_OF_CALL = [
    *(f"{kind}, {shape}" for kind in ("relay", "run") for shape in ("whole", "streamed")),
    *(f"{server} {place}" for server in ("HTTP", "MCP") for place in ("read", "write")),
]
TRAFFIC = [
    *KINDS_OF_CALL,
    *(f"{kind} through {route}" for kind in ("relay", "run") for route in ("chat", "messages", "responses")),
    "call at /mcp",
    "call at /mcp, repeated after leaving",
    "confirmed in a dialog",
    "confirmed out of band",
    "approved by an operator",
    "rejected",
    "run in the background",
    "one request sent twice at once",
    "retry with an Idempotency-Key",
    "errand over budget",
]
MISHAPS = [
    *(f"provider: {what}" for _, what in AT_THE_MODEL if what != "client leaves"),
    *(f"{server}: {what}" for server in ("HTTP", "MCP") for what in ("stall", "cut")),
    *(f"client left during a {place} call" for place in ("model", "read", "write")),
]
_OVERTIME = 240
"""How much longer a slow machine gets to meet every kind of traffic and mishap."""


def over_redis(directory, seed, seconds):
    return _soak(Rig(directory), seed, seconds, faults.kill_both, FAULTS, TRAFFIC + MISHAPS)


def over_a_full_disk(directory, seed, seconds, small_disk=None):
    rig = Rig(directory, small_disk or directory / "data", disks.ballast if small_disk else disks.size_limit)
    return _soak(rig, seed, seconds, disks.killed_on_a_full_disk, [disks.full_disk], KINDS_OF_CALL)


def _soak(rig, seed, seconds, opening, later, wanted):
    """The first replica dies only in the `opening` fault, so its leaks in the `later` ones add up."""
    dice = random.Random(seed)
    with rig:
        rig.open()
        traffic = Traffic(rig, seed)
        with traffic.flowing():
            _inflict(opening, traffic, dice)
        before = _warmed_up(traffic)
        with traffic.flowing():
            until = time.monotonic() + seconds
            for count, fault in enumerate(_shuffled_forever(later, dice)):
                if count >= len(later) and time.monotonic() > until:
                    break
                time.sleep(dice.uniform(1, 4))
                _inflict(fault, traffic, dice)
            _until_all_has_happened(rig, wanted)
        return books.read(traffic, [*wanted, *map(_name, [opening, *later])], before)


def _shuffled_forever(deck, dice):
    while True:
        yield from dice.sample(deck, len(deck))


def _warmed_up(traffic):
    """Holdings once the replica has imported and connected what it does on first use."""
    traffic.run(Errand("warm-up", "confirm", stream=True, steps=(*READS, *WRITES), in_dialog=True))
    traffic.run(Errand("warm-up-relay", "relay", stream=True))
    for route in ("messages", "responses", "mcp"):
        traffic.run(Errand(f"warm-up-{route}", "allow", route=route, steps=WRITES[:1]))
    books.wait_for_runs(traffic)
    return holdings.measure(traffic)


def _inflict(fault, traffic, dice):
    print(f"{time.strftime('%X')}  {fault.__name__}", flush=True)
    fault(traffic, dice)
    traffic.rig.tally.note(_name(fault))


def _name(fault):
    return f"fault: {fault.__name__}"


def _until_all_has_happened(rig, wanted):
    until = time.monotonic() + _OVERTIME
    while set(wanted) - set(rig.tally.counts()) and time.monotonic() < until:
        time.sleep(0.2)
