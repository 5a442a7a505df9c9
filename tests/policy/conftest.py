"""A gateway with labelled tools, and a policy for each subject under test."""

from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from wispgate.cli import main
from wispgate.config.policy_files import parse_policy, read_policy_file

POLICIES = {
    "mail": """
        tiers: {write: allow}
        client_labels: {clock: []}
        rules:
          - tool: mail
            when: "'untrusted' in run.labels && !from_user(args.to)"
            then: deny
            reason: Tainted.
          - {tool: browse, when: has(args.ask), then: confirm}
    """,
    "refunds": """
        rules:
          - tool: refund
            when: args.amount > 100
            then: approve
            approvers: approver.claims.role == 'manager' && approver.claims.tenant == user.claims.tenant
            reason: Large refunds need a manager.
          - {tool: refund, when: "has(user.claims.trusted) && 'notes' in run.executed", then: allow}
    """,
    "capped": """
        tiers: {write: allow}
        rules:
          - {tool: [notes, py_nap], per_run: 2}
          - {tool: mail, per_day: 3}
          - {tool: refund, then: confirm, per_day: 1}
    """,
    "browser": """
        client_labels: {read_page: [untrusted], "*": []}
        rules:
          - {client: true, tool: open_url, when: "!args.url.startsWith('https://')", then: deny}
          - client: true
            tool: open_url
            when: "'untrusted' in run.labels && !from_user(args.url)"
            then: deny
          - {client: true, tool: beep, per_run: 1}
    """,
    "trial": """
        report_only: true
        tiers: {write: allow, destructive: deny}
        rules:
          - {tool: refund, when: args.amount > 100, then: deny, reason: Too much.}
          - {tool: delete_task, then: allow}
          - {tool: notes, per_run: 1}
          - {client: true, tool: beep, then: deny}
    """,
}


def labelled_tools(api):
    def tool(name, tier, *labels):
        return {"tier": tier, "labels": labels, "http": {"method": "POST", "url": f"{api.url}/{name}"}}

    return {
        "browse": tool("browse", "read", "untrusted"),
        "notes": tool("notes", "read", "private"),
        "mail": tool("mail", "write", "outbound"),
        "fetch": tool("fetch", "read", "outbound")
        | {"parameters": {"properties": {"url": {}}, "type": "object"}},
        "refund": tool("refund", "write"),
    }


@pytest.fixture(scope="module")
def _policy_gateways(request, tmp_path_factory, _peers):
    running = {}

    def on(store):
        if store not in running:
            directory = tmp_path_factory.mktemp("policies")
            config = standard_config(directory, *_peers) | {"approvals": {"hold": 0}}
            config["limits"]["work_time"] = 1
            config["tools"] |= labelled_tools(_peers[1])
            config["models"]["seeing"] = config["models"]["chat"] | {"vision": True}
            config["built_in"] = {"web_fetch": {"allow": [_peers[1].url.removeprefix("http://")]}}
            for name, text in POLICIES.items():
                (directory / "policies" / f"{name}.yaml").write_text(text)
            if store == "redis":
                config["store"] = request.getfixturevalue("_shared_redis").removesuffix("/0") + "/2"
            running[store] = stack.enter_context(Gateway(directory, config))
        return running[store]

    with ExitStack() as stack:
        yield on


@pytest.fixture
def gateway(_policy_gateways, store_kind, provider, api):
    gateway = _policy_gateways(store_kind)
    yield gateway
    assert '"level":"error"' not in gateway.log, gateway.log[-3000:]


@pytest.fixture
def key_under(gateway):
    return lambda policy, **more: gateway.key(
        **{"tools": ["*"], "user_id": new_user(), "policy": policy} | more
    )


@pytest.fixture
def policy_from(tmp_path):
    def read(text):
        (tmp_path / "p.yaml").write_text(text)
        return parse_policy(read_policy_file(tmp_path / "p.yaml", {"LIMIT": "7"}))

    return read


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["policy", *arguments], catch_exceptions=False)
