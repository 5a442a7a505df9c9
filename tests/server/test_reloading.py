import httpx

from tests.server.observing import alone_and_with_workers, each_process, hang_up, held_stream, logged
from tests.support.clients import chat
from tests.support.fixtures import SERVICE_TOKEN
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually

NEW_TOKEN = "rotated-token-6d20c8f1b7a93e54"


def models(gateway, key=MASTER_KEY):
    """Asked on a new connection."""
    response = httpx.get(f"{gateway.url}/v1/models", headers={"authorization": f"Bearer {key}"})
    return {model["id"] for model in response.raise_for_status().json()["data"]}


@alone_and_with_workers
def test_every_process_takes_a_good_config_and_none_a_bad_one(own_gateway, provider, options):
    gateway = own_gateway(*options)
    with held_stream(gateway, provider, gateway.key()) as finish:
        gateway.config["models"]["added"] = {"provider": "mock"}
        gateway.write_config()
        eventually(lambda: logged(gateway, "config reloaded"))

        (gateway.directory / "leaky.py").write_text("import os\nraise KeyError(os.environ['SERVICE_TOKEN'])")
        gateway.config["tools"]["leaky"] = {"tier": "read", "python": "leaky:handler"}
        gateway.config["models"]["refused"] = {"provider": "mock"}
        gateway.write_config()
        assert "KeyError: '[redacted]'" in hang_up(gateway)["error"]
        assert finish().text == "Before and after"

    served = [models(gateway) & {"added", "refused"} for _ in each_process(gateway)]
    assert served == [{"added"}] * (2 if options else 1)
    [refusal] = eventually(lambda: gateway.audit(type="config_refused"))
    assert refusal["error"] == logged(gateway, "config refused")[0]["error"]
    assert len(gateway.audit(type="config_reloaded")) == 1
    assert [len(logged(gateway, f"config {how}")) for how in ("reloaded", "refused")] == [1, 1]
    assert SERVICE_TOKEN not in gateway.log


def test_a_reload_does_not_fall_back_to_a_shipped_policy(own_gateway):
    gateway = own_gateway()
    policy = gateway.directory / "policies/default.yaml"
    policy.write_text("tiers: {write: deny}")
    eventually(lambda: logged(gateway, "config reloaded"))
    policy.unlink()
    assert "your policy default is gone" in hang_up(gateway)["error"]


@alone_and_with_workers
def test_a_reload_says_to_restart_for_python_code_that_has_changed(own_gateway, options):
    gateway = own_gateway(*options)

    def reload_with(**tools):
        for name, reference in tools.items():
            gateway.config["tools"][name] = {"tier": "read", "python": reference}
        before = len(gateway.log_lines())
        gateway.write_config()
        eventually(
            lambda: any(line["event"].startswith("config re") for line in gateway.log_lines()[before:])
        )
        lines = gateway.log_lines()[before:]
        return lines[-1], {line["message"] for line in lines if line["level"] == "warning"}

    chores, checks = gateway.directory / "chores.py", gateway.directory / "checks.py"
    chores.write_text("def sweep(args, context): return 1\n")
    checks.write_text("def check(args, context): pass\n")
    gateway.config["hooks"] = {"before_tool": ["checks:check"]}
    outcome, usual_warnings = reload_with(sweep="chores:sweep")
    assert outcome["event"] == "config reloaded"
    assert not any("restart" in warning for warning in usual_warnings)

    checks.write_text("def check(args, context): raise ValueError\n")
    outcome, warnings = reload_with(sweep_again="chores:sweep")
    [warning] = warnings - usual_warnings
    assert outcome["event"] == "config reloaded"
    assert "checks.py has changed" in warning
    assert "restart" in warning

    chores.write_text("def sweep(args, context): return 1\ndef mop(args, context): return 2\n")
    outcome, _ = reload_with(mop="chores:mop")
    assert "no attribute 'mop'" in outcome["error"]
    assert warning.replace("checks.py", "chores.py") in outcome["error"]


def test_a_changed_dotenv_and_policy_reach_the_tools(own_gateway, provider, api):
    gateway = own_gateway()
    key = gateway.key(tools=["*"], policy="closed")
    (gateway.directory / "variables.py").write_text(
        "import logging, os\n"
        "def show(args, context):\n"
        "    logging.warning('sending %s', os.environ['TASKS_TOKEN'])\n"
        "    return [os.environ.get('COLOUR'), os.environ.get('SERVICE_TOKEN')]"
    )
    gateway.config["tools"]["show"] = {"tier": "read", "python": "variables:show"}
    gateway.write_config()
    (gateway.directory / ".env").write_text(f"TASKS_TOKEN={NEW_TOKEN}\nCOLOUR=green\n")
    (gateway.directory / "policies/closed.yaml").write_text("tiers: {write: allow}")
    assert hang_up(gateway)["event"] == "config reloaded"

    provider.will(calls("add_task", {"title": "Tea"}), calls("show"), turn("Done."))
    assert chat(gateway, key, "Hi").text == "Done."
    assert api.requests[0].headers["authorization"] == f"Bearer {NEW_TOKEN}"
    assert provider.results()[-1] == '["green",null]'
    assert [line["message"] for line in logged(gateway, "library")] == ["sending [redacted]"]


def test_generated_keys_stay_and_what_a_reload_cannot_do_is_refused(own_gateway, tmp_path):
    gateway = own_gateway(master_key="")
    master = (tmp_path / "data/master_key").read_text().strip()
    assert hang_up(gateway)["event"] == "config reloaded"

    good = gateway.config
    (gateway.directory / "quitter.py").write_text("import sys\nsys.exit(1)")
    for change, advice in [
        ({"secret_key": ""}, "secret_key: this is no longer set"),
        ({"models": {}}, "models: none is left"),
        ({"data_dir": "elsewhere"}, "only with a restart"),
        ({"modles": {}}, "modles"),
        ({"tools": {"quit": {"tier": "read", "python": "quitter:handler"}}}, "called exit()"),
    ]:
        gateway.config = good | change
        gateway.write_config()
        assert advice in hang_up(gateway)["error"]
    assert "chat" in models(gateway, master)
    assert not (gateway.directory / "elsewhere").exists()
