from contextlib import AsyncExitStack

import pytest

from tests.audit.ledger import Ledger
from wispgate.audit.records import redact_with
from wispgate.audit.redaction import RedactionRules
from wispgate.config.schema.settings import RedactConfig
from wispgate.core.sanitize import Secrets
from wispgate.store import open_store


@pytest.fixture(autouse=True)
def _default_redaction():
    yield
    redact_with(RedactionRules(RedactConfig(), Secrets(())))


@pytest.fixture
async def replica(request, store_kind, tmp_path):
    """Opens the test's store, as another process would."""
    url = request.getfixturevalue("redis_url") if store_kind == "redis" else ""
    async with AsyncExitStack() as stack:

        async def replica(**settings):
            store = await open_store(url, tmp_path)
            stack.push_async_callback(store.close)
            ledger = Ledger(store, tmp_path, **settings)
            stack.push_async_callback(ledger.log.close)
            return ledger

        yield replica


@pytest.fixture
async def ledger(replica):
    return await replica()
