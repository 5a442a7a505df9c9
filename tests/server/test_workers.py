import json
import resource
import signal
from pathlib import Path

import httpx

from tests.server.observing import (
    TWO_WORKERS,
    each_process,
    has_ended,
    held_stream,
    logged,
    refuses_connections,
    workers,
)
from tests.support.gateway import Gateway
from tests.support.servers import eventually


def test_workers_share_a_port_generated_keys_and_a_metrics_folder(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        gateway = Gateway(tmp_path, {"master_key": "", "secret_key": ""}, *TWO_WORKERS).start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    try:
        master = (tmp_path / ".wispgate/master_key").read_text().strip()
        for _ in each_process(gateway):
            httpx.get(
                f"{gateway.url}/v1/models", headers={"authorization": f"Bearer {master}"}
            ).raise_for_status()
        children = workers(gateway)
        assert all(child.rlimit(resource.RLIMIT_NOFILE)[0] > 512 for child in children)
        [metrics] = {Path(child.environ()["PROMETHEUS_MULTIPROC_DIR"]) for child in children}
        assert metrics.is_dir()
        gateway.stop()
    finally:
        gateway.kill()
    assert {line["worker"] for line in logged(gateway, "request")} == {child.pid for child in children}
    assert (gateway.log.count(master), len(logged(gateway, "listening"))) == (1, 1)
    assert not metrics.exists()
    assert all(map(has_ended, children))


def test_a_dead_worker_is_replaced_ever_more_slowly_and_with_the_last_good_config(own_gateway):
    gateway = own_gateway(*TWO_WORKERS)
    handlers = gateway.directory / "handlers.py"
    source = handlers.read_text()
    handlers.write_text("raise RuntimeError('not now')")
    (gateway.directory / "wispgate.yaml").write_text("models: [")
    workers(gateway)[0].kill()
    [failure, *_] = eventually(lambda: logged(gateway, "worker not replaced"))
    handlers.write_text(source)

    eventually(lambda: logged(gateway, "worker replaced"))
    [ending] = logged(gateway, "worker ended")
    assert ending["status"] == -signal.SIGKILL
    assert "not now" in failure["cause"]
    assert failure["next_try_in"] > ending["next_try_in"]
    assert [httpx.get(f"{gateway.url}/health/readiness").status_code for _ in each_process(gateway)] == [
        200
    ] * 2
    assert len(logged(gateway, "listening")) == 1


def test_a_mistake_at_start_up_is_reported_once(tmp_path):
    tools = {"lost": {"tier": "read", "python": "absent:handler"}}
    (tmp_path / "wispgate.yaml").write_text(json.dumps({"tools": tools}))
    result = Gateway(tmp_path, {}).cli("serve", "--port", "0", *TWO_WORKERS, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("No module named 'absent'") == 1
    assert "Traceback" not in result.stderr


def test_workers_free_the_port_finish_and_end_when_their_supervisor_is_killed(own_gateway, provider):
    gateway = own_gateway(*TWO_WORKERS, shutdown={"delay": "10m"})
    children = workers(gateway)
    metrics = Path(children[0].environ()["PROMETHEUS_MULTIPROC_DIR"])
    with held_stream(gateway, provider, gateway.key()) as finish:
        gateway.process.kill()
        eventually(lambda: refuses_connections(gateway))
        assert finish().done
    eventually(lambda: all(map(has_ended, children)))
    assert not metrics.exists()
