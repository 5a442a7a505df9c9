import asyncio

import pytest
from structlog.testing import capture_logs

from wispgate.core import background
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import StoreDownError

pytestmark = pytest.mark.anyio


async def run_steps(*errors):
    """Repeat a step that raises each of these in turn (None succeeds), and return what was logged."""
    left = list(errors)
    finished = asyncio.Event()

    async def step():
        if not left:
            finished.set()
            await asyncio.Future()
        if error := left.pop(0):
            raise error

    tasks = BackgroundTasks()
    with capture_logs() as lines:
        tasks.repeat("sweep", step, every=0)
        await finished.wait()
        await tasks.close()
    return [(line["event"], line.get("cause")) for line in lines]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(background, "RETRY_SECONDS", 0)


async def test_a_lasting_failure_is_logged_once_and_its_end_too():
    assert await run_steps(KeyError("a"), KeyError("b"), OSError("full"), None, None) == [
        ("sweep failed", "KeyError: 'a'"),
        ("sweep failed", "OSError: full"),
        ("sweep resumed", None),
    ]


async def test_failures_that_take_turns_are_each_logged_once():
    assert await run_steps(KeyError("a"), OSError("full"), KeyError("a"), OSError("full")) == [
        ("sweep failed", "KeyError: 'a'"),
        ("sweep failed", "OSError: full"),
    ]


async def test_an_outage_is_left_to_the_store_to_log():
    assert await run_steps(StoreDownError(), None) == []


async def test_closing_ends_a_step_that_turns_its_cancellation_into_an_error():
    started = asyncio.Event()

    async def step():
        started.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            raise StoreDownError from None

    tasks = BackgroundTasks()
    tasks.repeat("listen", step, every=0)
    await started.wait()
    started.clear()
    await asyncio.wait_for(tasks.close(), 20)
    assert not started.is_set()


async def test_a_task_that_runs_once_has_its_failure_logged():
    async def fail():
        raise ValueError("no")

    tasks = BackgroundTasks()
    with capture_logs() as lines:
        tasks.start("clean-up", fail())
        await tasks.wait()
    assert [(line["event"], line["cause"]) for line in lines] == [("clean-up failed", "ValueError: no")]
