from contextlib import AsyncExitStack

import pytest

from wispgate.store import open_store


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else ""


@pytest.fixture
async def connect(tmp_path):
    """Opens a store, as another process would, and closes it after the test."""
    async with AsyncExitStack() as stack:

        async def connect(url=""):
            store = await open_store(url, tmp_path)
            stack.push_async_callback(store.close)
            return store

        yield connect


@pytest.fixture
async def store(connect, store_url):
    return await connect(store_url)


@pytest.fixture
async def other(connect, store_url):
    """A second store on the same data."""
    return await connect(store_url)


@pytest.fixture
def quick_sweeps(monkeypatch):
    monkeypatch.setattr("wispgate.store.base.SWEEP_SECONDS", 0.02)
