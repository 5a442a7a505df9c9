"""What is done to the replicas, the store and the MCP servers. Each takes the rig and a `Random`."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from tests.support.servers import eventually
from tests.system.soak.errands import WRITES, Errand
from tests.system.soak.rig import LEASE


@contextmanager
def baited(traffic, dice, replica):
    """Holds a stream and a write open on this replica, so that a fault always lands on work.

    What it gives lets them go on. Before that it notes what the audit log holds, which must survive.
    """
    rig = traffic.rig
    name, write = f"bait{len(rig.errands)}", (dice.choice(WRITES),)
    stream = Errand(f"{name}s", "relay", replica, stream=True, mishap=("model", "pause"))
    run = Errand(f"{name}w", "allow", replica, steps=write, is_keyed=True, mishap=("write", "pause"))
    _note_the_log(rig)

    def release():
        stream.released.set()
        run.released.set()

    with ThreadPoolExecutor(2) as pool:
        baits = [pool.submit(traffic.run, each) for each in (stream, run)]
        try:
            eventually(lambda: all(each.reached.is_set() or each.ended for each in (stream, run)), 60)
            yield release
        except BaseException:
            traffic.is_called_off = True
            raise
        finally:
            release()
        for bait in baits:
            bait.result()


def _note_the_log(rig):
    with suppress(httpx.HTTPError):
        rig.checkpoints.append(rig.door(0).post("/admin/audit/checkpoint").raise_for_status().json())
        after = rig.records_read[-1]["id"] if rig.records_read else 0
        page = rig.door(0).get("/admin/audit", after=after, limit=1000).raise_for_status()
        rig.records_read += page.json()["data"]


def kill_both(traffic, dice):
    with baited(traffic, dice, 0) as release:
        with traffic.rig.outage():
            for replica in traffic.rig.replicas:
                replica.kill()
        release()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda replica: replica.start(), traffic.rig.replicas))


def kill_one(traffic, dice):
    with baited(traffic, dice, 1) as release:
        with traffic.rig.outage():
            traffic.rig.replicas[1].kill()
        release()
        traffic.rig.replicas[1].start()


def terminate_one(traffic, dice):
    replica = traffic.rig.replicas[1]
    with baited(traffic, dice, 1) as release:
        with traffic.rig.outage():
            replica.process.send_signal(signal.SIGTERM)
            time.sleep(dice.choice([0.5, 4]))  # Within its grace, or past it.
            release()
            assert replica.process.wait(60) == 0, "SIGTERM didn't end the replica cleanly"
        replica.http.close()
        replica.start()


def restart_redis(traffic, dice):
    rig = traffic.rig
    with baited(traffic, dice, 0) as release, rig.outage(lingering=LEASE / 2):
        rig.redis.kill()
        release()
        _until_readiness_is(503, rig)
        time.sleep(dice.choice([0.2, 1, LEASE + 1]))
        rig.redis.start()
        _until_readiness_is(200, rig)


def freeze_redis(traffic, dice):
    """Commits that time out are applied afterwards, when their senders have given up on them."""
    rig = traffic.rig
    with baited(traffic, dice, 0) as release, rig.outage(lingering=LEASE / 2):
        rig.redis.freeze()
        release()
        _until_readiness_is(503, rig)
        time.sleep(dice.uniform(0, 1))
        rig.redis.thaw()
        _until_readiness_is(200, rig)


def restart_mcp(traffic, dice):
    rig = traffic.rig
    for name, server in list(rig.mcp.items()):
        server.close()
        time.sleep(dice.uniform(0, 0.5))
        rig.start_mcp(name, server.port)


def _until_readiness_is(status, rig):
    eventually(lambda: rig.door(0).get("/health/readiness").status_code == status, 60)
