"""Promoting a Redis replica that lags never runs a write twice."""

from tests.support.clients import in_background
from tests.support.providers.provider import calls, turn
from tests.support.redis_replica import primary_and_replica
from tests.support.servers import eventually


def test_an_approved_write_runs_once_although_the_promoted_replica_lagged(
    own_gateway, provider, api, tmp_path
):
    with primary_and_replica(tmp_path) as (primary, replica):
        replica.attach()
        gateway = own_gateway(store=primary.url)
        key = gateway.key(tools=["*"], user_id="ada")
        provider.will(calls("delete_task", {"id": 7}))
        provider.otherwise = turn("Done.")
        run_id = in_background(gateway, key, "Delete it.")
        gateway.run_once(run_id, "waiting")
        [approval] = gateway.pending(key)
        gateway.key()  # a durable commit, so the replica has all of the above

        replica.hold()
        answer = gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
        assert (answer.status_code, answer.json()["error"]["code"]) == (503, "store_not_replicated")
        assert api.requests == []
        gateway.kill()
        primary.kill()
        replica.promote()

        gateway = own_gateway(store=replica.url)
        gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True).raise_for_status()
        gateway.run_once(run_id, "completed")
        assert len(api.requests) == 1


def test_a_write_held_up_by_a_lagging_replica_runs_once_it_catches_up(own_gateway, provider, api, tmp_path):
    with primary_and_replica(tmp_path) as (primary, replica):
        replica.attach()
        gateway = own_gateway(store=primary.url, runs={"lease": 1})
        key = gateway.key(tools=["*"], user_id="ada", policy="open")
        provider.will(calls("add_task", {"title": "Weed"}))
        provider.otherwise = turn("Done.")
        replica.hold()
        run_id = in_background(gateway, key, "Add it.")
        eventually(lambda: "store_not_replicated" in gateway.log)
        assert api.requests == []
        replica.release()
        gateway.run_once(run_id, "completed")
        assert len(api.requests) == 1
