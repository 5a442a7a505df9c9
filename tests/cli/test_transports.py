import json
import socket
from contextlib import closing

import pytest

from tests.support.gateway import MASTER_KEY, SECRET_KEY, Gateway
from tests.support.servers import ToolApi


def test_the_config_alone_is_enough_and_a_new_master_key_is_shown_once(shell, tmp_path):
    (tmp_path / "wispgate.yaml").write_text("models: {big: {provider: openai, api_key: '${NOT_SET}'}}")
    created = shell.run("keys", "create", "--alias", "first")
    listed = shell.run("keys", "list", "--json")
    assert (tmp_path / ".wispgate/master_key").read_text().strip() in created.stderr
    assert len(created.stdout.splitlines()) == 1
    assert [key["key_alias"] for key in json.loads(listed.stdout)] == ["first"]
    assert listed.stderr == ""


def test_a_redis_store_is_reached_without_a_server(shell, tmp_path, redis_url):
    config = {"store": redis_url, "master_key": MASTER_KEY, "secret_key": SECRET_KEY}
    (tmp_path / "wispgate.yaml").write_text(json.dumps(config))
    shell.run("keys", "create", "--alias", "shared")
    assert "shared" in shell.run("keys", "list").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["wispgate.yaml"]


def test_over_the_network_the_key_is_the_options_then_the_variables_then_the_configs(shell, gateway):
    gateway.key(key_alias="seen")
    assert "seen" in shell.run("keys", "list", WISPGATE_URL=f"{gateway.url}/v1/").stdout
    wrong = {"WISPGATE_URL": gateway.url, "WISPGATE_MASTER_KEY": "sk-wrong"}
    assert "This key is unknown" in shell.error("keys", "list", **wrong)
    assert "seen" in shell.run("keys", "list", "--key", MASTER_KEY, **wrong).stdout


def test_a_generated_master_key_is_used_over_the_network(shell, tmp_path):
    gateway = Gateway(tmp_path, {})
    del gateway.config["master_key"]
    with gateway:
        assert shell.run("keys", "list", "--json", "--url", gateway.url).stdout == "[]\n"


def test_no_master_key_is_generated_for_a_gateway_elsewhere(shell, gateway, tmp_path):
    (tmp_path / "other.yaml").write_text("data_dir: other")
    assert "--url needs a key" in shell.error("keys", "list", "--url", gateway.url, "-c", "other.yaml")
    assert not (tmp_path / "other").exists()


def test_a_virtual_key_gains_nothing_from_the_config(shell, gateway):
    assert shell.error("keys", "list", "--key", gateway.key()) == "This route needs the master key."


def test_a_missing_config_points_to_both_ways(shell):
    assert "with --config, or a running gateway with --url" in shell.error("approvals")


def test_a_gateway_that_is_down_is_named(shell):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert shell.error("audit", "--url", url, "--key", "k").startswith(f"No answer from {url}")


@pytest.mark.parametrize(("body", "status"), [(b"<h1>Bad Gateway</h1>", 502), ({"other": "service"}, 200)])
def test_another_kind_of_server_is_named(shell, body, status):
    with closing(ToolApi()) as server:
        server.handlers["GET"] = lambda exchange: exchange.reply(body, status)
        message = shell.error("audit", "--url", server.url, "--key", "k")
    assert f"answered {status}, and not as Wispgate does" in message


@pytest.mark.parametrize("url", ["", "localhost:4000", "http://", "http://[", "http://127.0.0.1:99999"])
def test_a_malformed_url_is_refused(shell, url):
    assert shell.error("audit", "--url", url, "--key", "k").startswith("--url must be an address")


def test_text_that_cannot_be_sent_is_refused(shell, gateway):
    assert (
        shell.error("audit", "--key", "sk-a\nb") == "The key is empty, or holds a character that no key has."
    )
    assert shell.error("keys", "create", "--alias", b"\xff").startswith("An argument can't be sent")


@pytest.mark.parametrize(
    ("kept", "command", "message"),
    [
        ("secret_key", ["audit", "verify", "empty.jsonl"], "doesn't begin with the heading"),
        ("master_key", ["keys", "list", "--url", "{url}"], "{url}"),
    ],
)
def test_reading_one_generated_key_does_not_generate_the_other(shell, tmp_path, kept, command, message):
    """The gateway may have had the other from its environment, and a new master key would go unseen."""
    (tmp_path / "wispgate.yaml").write_text("{}")
    (tmp_path / "empty.jsonl").touch()
    (data := tmp_path / ".wispgate").mkdir()
    (data / kept).write_text("sk-generated-at-the-first-start\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert message.format(url=url) in shell.error(*(word.format(url=url) for word in command))
    assert [file.name for file in data.iterdir()] == [kept]
