import re
from importlib.metadata import distributions
from pathlib import Path

import pytest
import redis

from tests.support.clients import chat
from tests.system.deploy.native import CHECKOUT, output, run
from wispgate.config import load_config
from wispgate.core.units import parse_duration

pytestmark = pytest.mark.timeout(600)

SECRETS = ("WISPGATE_MASTER_KEY", "WISPGATE_SECRET_KEY", "REDIS_PASSWORD")


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(project, missing):
    result = run([*project.compose, "config"], project.folder, **dict.fromkeys(SECRETS, "x") | {missing: ""})
    assert result.returncode != 0
    assert f"{missing} is missing a value: run deploy/make-secrets" in result.stderr


def test_secrets_are_random_private_and_never_replaced(project):
    dotenv = project.folder / ".env"
    project.make_secrets()
    first = dotenv.read_text()
    assert len(set(re.findall(r"[0-9a-f]{64}$", first, re.MULTILINE))) == len(SECRETS)
    assert dotenv.stat().st_mode & 0o777 == 0o600

    dotenv.write_text(first.partition("REDIS_PASSWORD")[0] + "OPENAI_API_KEY=sk-unended")
    assert project.make_secrets() == "Added REDIS_PASSWORD to .env\n"
    variables = project.services()["gateway"]["environment"]
    assert variables["OPENAI_API_KEY"] == "sk-unended"
    assert variables["WISPGATE_SECRET_KEY"] in first
    assert variables["REDIS_PASSWORD"] not in first


def test_only_the_front_end_is_public_and_trusted(project):
    project.make_secrets()
    assert set(project.services()) == {"gateway", "redis"}
    services = project.services("--profile", "tls")
    published = {
        name: {port.get("host_ip") for port in each.get("ports", [])} for name, each in services.items()
    }
    assert published == {"gateway": {"127.0.0.1"}, "gateway-2": set(), "redis": set(), "caddy": {None}}
    caddy = services["caddy"]
    assert not caddy["networks"].keys() & services["redis"]["networks"].keys()
    replicas = [each.removesuffix(":4000") for each in caddy["environment"]["WISPGATE_REPLICAS"].split()]
    trusted = [services[name]["environment"]["WISPGATE_TRUSTED_PROXIES"] for name in replicas]
    assert trusted == [caddy["networks"]["front"]["ipv4_address"]] * 2


def test_docker_waits_for_longer_than_a_drain_takes(project):
    project.make_secrets()
    minutes, seconds = re.fullmatch(
        r"(\d+m)(\d+s)", project.services()["gateway"]["stop_grace_period"]
    ).groups()
    shutdown = load_config(project.folder / "deploy/config/wispgate.yaml", environ={}).settings.shutdown
    assert parse_duration(minutes) + parse_duration(seconds) >= shutdown.delay + shutdown.grace + 15


def test_the_image_holds_only_pinned_packages_and_is_not_root(image):
    environment = Path(image.inside("/opt/wispgate"))
    output([environment / "bin/pip", "check"])
    installed = distributions(path=[str(each) for each in environment.glob("lib/*/site-packages")])
    pins = re.findall(r"^[\w.-]+==\S+", (CHECKOUT / "requirements.txt").read_text(), re.MULTILINE)
    names = {f"{re.sub('[_.]', '-', each.name.lower())}=={each.version}" for each in installed}
    assert {name.partition("==")[0] for name in names - set(pins)} - {"pip", "setuptools"} == {"wispgate"}
    assert int(image.last("USER")) > 0


def test_the_first_start_serves_without_a_warning_and_is_healthy_only_with_redis(stack):
    stack.start_redis()
    gateway = stack.start_gateway()
    assert stack.redis_is_healthy()
    assert stack.is_healthy(gateway)
    assert "Wispgate is running" in chat(gateway, stack.new_key(gateway), "Hi", model="demo").text
    assert set(re.findall(r'"level":"(\w+)"', gateway.log)) == {"info"}
    with redis.Redis("127.0.0.1", stack.redis.port) as stranger, pytest.raises(redis.AuthenticationError):
        stranger.ping()

    stack.redis.kill()
    assert not stack.redis_is_healthy()
    assert not stack.is_healthy(gateway)
