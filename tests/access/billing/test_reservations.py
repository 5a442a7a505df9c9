"""A reservation ends with the block that made it."""

import time

import pytest

from wispgate.access.billing import meters
from wispgate.access.billing.cost_estimate import CostCeiling, CostEstimate
from wispgate.access.billing.holds import INDEX, HoldKeeper
from wispgate.access.billing.ledger import Ledger
from wispgate.access.billing.rates import Charge
from wispgate.core.caller import Caller, Grant
from wispgate.core.usage import Usage
from wispgate.core.usage_limits import UsageLimits
from wispgate.store import open_store

pytestmark = pytest.mark.anyio

ACCOUNT = UsageLimits(max_budget=1).to_account("k", "key")
CALLER = Caller("key", "k", Grant(), accounts=(ACCOUNT,))
SIZES = {"likely_input": 1, "max_input": 1, "choices": 1, "cap": 10, "is_client_cap": False}
ESTIMATE = CostEstimate(
    model="m", run_id=None, is_request=True, price_table=None, ceiling=CostCeiling(0, 1000), **SIZES
)


@pytest.fixture
async def store(tmp_path):
    store = await open_store("", tmp_path)
    yield store
    await store.close()


async def used_reserved_and_holds(store):
    [reading] = await store.readings([meters.spend(ACCOUNT, time.time()).meter])
    return reading.used, reading.reserved, len(await store.scan(INDEX, limit=9))


@pytest.mark.parametrize("charged", [0, 7])
async def test_a_failing_block_releases_only_what_it_has_not_settled(store, charged):
    with pytest.raises(ZeroDivisionError):
        async with Ledger(store, HoldKeeper(store, 30)).reserve(CALLER, ESTIMATE) as reservation:
            assert await used_reserved_and_holds(store) == (0, 10, 1)
            if charged:
                await reservation.settle(Usage(1, 1), Charge(charged, "config"))
            raise ZeroDivisionError
    assert await used_reserved_and_holds(store) == (charged, 0, 0)
