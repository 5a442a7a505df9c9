"""The assembled gateway's background tasks are all supervised."""

import asyncio
import json
from collections import Counter

import pytest
from structlog.testing import capture_logs

from tests.support.fixtures import on_both_stores, standard_config
from tests.support.gateway import MASTER_KEY, SECRET_KEY
from wispgate.app import open_app
from wispgate.config import load_config
from wispgate.core import background

pytestmark = [pytest.mark.anyio, on_both_stores]

USING_THE_STORE = {
    "audit archiving",
    "audit sealing",
    "on_audit delivery",
    "retention",
    "run sweep",
    "store sweep",
    "usage roll-up",
    "webhook delivery",
}


@pytest.fixture
async def started(request, tmp_path, store_kind, provider, api):
    settings = standard_config(tmp_path, provider, api) | {
        "master_key": MASTER_KEY,
        "secret_key": SECRET_KEY,
        "runs": {"lease": 3},
        "audit": {"retention": "1d"},
        "webhook": {"url": f"{api.url}/hook", "secret": "whsec_" + "a" * 32},
        "hooks": {"on_audit": ["audit_hook:ignore"]},
    }
    if store_kind == "redis":
        settings["store"] = request.getfixturevalue("redis_url")
    (tmp_path / "audit_hook.py").write_text("async def ignore(record, context):\n    pass\n")
    (tmp_path / "wispgate.yaml").write_text(json.dumps(settings))
    others = asyncio.all_tasks()
    async with open_app(load_config(tmp_path / "wispgate.yaml", environ={})) as app:
        yield app, asyncio.all_tasks() - others


def supervised_name(task):
    """The name under which a task runs inside `repeat`, if it does."""
    coroutine = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        if frame.f_code is background.repeat.__code__:
            return frame.f_locals["name"]
        coroutine = coroutine.cr_await
    return None


async def test_each_logs_an_unexpected_exception_and_goes_on(started, monkeypatch):
    app, tasks = started
    names = {}
    uses = Counter()

    def failing_once(method):
        async def call(*args, **kwargs):
            if name := names.get(asyncio.current_task()):
                uses[name] += 1
                if uses[name] == 1:
                    raise RuntimeError("unexpected")
            return await method(*args, **kwargs)

        return call

    for method in ("get", "get_many", "scan", "read", "commit", "_sweep"):
        monkeypatch.setattr(app.store, method, failing_once(getattr(app.store, method)))

    with capture_logs() as lines:

        def logged(suffix):
            return {line["event"].removesuffix(suffix) for line in lines if line["event"].endswith(suffix)}

        async with asyncio.timeout(30):
            while not (logged(" resumed") >= USING_THE_STORE and uses["hold upkeep"] > 1):
                await asyncio.sleep(0.05)
                names |= {task: supervised_name(task) for task in tasks}

    assert logged(" failed") >= USING_THE_STORE
    assert logged(" not swept") == {"holds"}  # It logs for itself, since it can't afford to pause.
    # Whatever has lasted this long is periodic, so it must be supervised too.
    assert [task for task in tasks if not task.done() and not names[task]] == []
    assert [name for task, name in names.items() if name and task.done()] == []
