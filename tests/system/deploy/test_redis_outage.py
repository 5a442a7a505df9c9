from signal import SIGCONT, SIGSTOP

import pytest

from tests.support.clients import chat
from tests.support.providers.provider import turn
from tests.support.servers import eventually
from tests.system.deploy.load import repeating
from tests.system.deploy.native import Program

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("fail", "recover"),
    [
        (Program.kill, Program.start),
        (lambda redis: redis.process.send_signal(SIGSTOP), lambda redis: redis.process.send_signal(SIGCONT)),
    ],
    ids=["killed", "frozen"],
)
def test_an_outage_under_load_gives_clear_errors_then_service_with_every_key(
    project, stack, provider, models, fail, recover
):
    project.configure(models=models)
    provider.otherwise = turn("Hello.")
    redis = stack.start_redis()
    gateway = stack.start_gateway(WISPGATE_WORKERS="2")
    keys = []

    def make_a_key_and_use_it():
        made = gateway.http.post("/key/generate", json={})
        if not made.is_success:
            return made.status_code, made.json()["error"]["code"]
        keys.append(made.json()["key"])
        reply = chat(gateway, keys[-1], "Hi", stream=False)
        return reply.status, reply.text or reply.error["code"]

    served, refused = (200, "Hello."), (503, "store_unavailable")
    with repeating(make_a_key_and_use_it, clients=8) as results:
        eventually(lambda: results.count(served) >= 50, 60)
        fail(redis)
        eventually(lambda: results.count(refused) >= 16, 60)
        assert gateway.http.get("/health/readiness").status_code == 503
        assert gateway.http.get("/health/liveness").status_code == 200
        before = results.count(served)
        recover(redis)
        eventually(lambda: results.count(served) >= before + 50, 60)

    assert set(results) == {served, refused}
    assert {chat(gateway, key, "Hi").text for key in keys} == {"Hello."}
    assert "worker ended" not in gateway.log
    assert "request crashed" not in gateway.log
