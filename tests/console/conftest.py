import pytest

from tests.console.operators import PUBLIC_URL, Browser, PliantIssuer
from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway
from tests.support.servers import Server

_TOOLS = """
def name_approver(args, context):
    return context.approver

def read_chat(args, context):
    return open("chat.txt").read()
"""


class _Receiver(Server):
    def answer(self, exchange):
        exchange.reply({})


@pytest.fixture(scope="module")
def issuer():
    with PliantIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def webhook():
    yield (receiver := _Receiver())
    receiver.close()


@pytest.fixture(scope="module")
def _console_gateway(tmp_path_factory, _peers, issuer, webhook):
    directory = tmp_path_factory.mktemp("console")
    config = standard_config(directory, *_peers) | {
        "public_url": PUBLIC_URL,
        "console": issuer.console(),
        "approvals": {"hold": 0},
        "issuers": {"app": issuer.config(grant={"models": ["*"], "tools": ["*"]})},
        "agents": {"clerk": {"model": "chat", "tools": ["delete_task"]}},
        "webhook": {"url": webhook.url, "secret": "whsec_" + "c2lnbmluZy1zZWNyZXQt" * 2},
    }
    (directory / "extra.py").write_text(_TOOLS)
    config["tools"]["name_approver"] = {"tier": "write", "python": "extra:name_approver"}
    config["tools"]["read_chat"] = {"tier": "read", "python": "extra:read_chat"}
    with Gateway(directory, config) as gateway:
        yield gateway


@pytest.fixture
def gateway(_console_gateway, provider, api):
    with _console_gateway.without_crashes():
        yield _console_gateway


@pytest.fixture
def browser(gateway):
    return Browser(gateway)
