"""Several processes behind one scrape."""

import shutil

from tests.support.clients import chat, open_request, read_until
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import stream, text, turn
from tests.support.servers import eventually
from tests.telemetry.scrapes import Scrape
from wispgate.telemetry.scrape import SharedFolder


def test_one_scrape_covers_every_worker_and_drops_a_dead_ones_gauges(
    own_gateway, provider, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path / "shared"))
    survivor, killed = own_gateway(), own_gateway()
    shutil.rmtree(tmp_path / "shared", ignore_errors=True)  # as a cleaner of temporary files would
    provider.will(*[turn("Hi.")] * 2, stream(text("Half"), lambda exchange: exchange.peer_leaves()))
    for worker in (survivor, killed):
        chat(worker, MASTER_KEY, "Hi")

    with open_request(killed, MASTER_KEY) as connection:
        read_until(connection, b"Half")
        eventually(lambda: Scrape(survivor)("model_calls_in_flight") == 1)
        killed.kill()
    scrape = Scrape(survivor)
    assert scrape("model_calls_in_flight") == 0
    assert scrape("model_calls_total", outcome="ok") == 2
    assert scrape("model_call_duration_seconds_bucket", le="+Inf") == 2

    survivor.get("/nowhere")
    survivor.stop()
    snapshots = SharedFolder(tmp_path / "shared").read_others()
    left = [row for each in snapshots for row in each["wispgate_refusals_total"]]
    assert left == [(("unknown_route",), [1])]
