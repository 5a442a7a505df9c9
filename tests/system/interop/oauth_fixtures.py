"""Two replicas on one Redis, in front of an MCP server that users sign in to."""

import json
from contextlib import ExitStack

import pytest

from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.system.interop.oauth_peers import CLIENT, AuthorizationServer, Notes
from tests.system.interop.oauth_people import PUBLIC_URL, Person, obliging_model


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    with AuthorizationServer(tmp_path_factory.mktemp("authority")) as server:
        yield server


@pytest.fixture(scope="session")
def notes(authority):
    with Notes(authority) as server:
        yield server


@pytest.fixture(scope="session")
def oauth_settings(notes):
    server = {"url": notes.url, "tiers": {"save": "write", "*": "read"}, "labels": {"*": ["private"]}}
    return {
        "public_url": PUBLIC_URL,
        "egress": {"allow": ["127.0.0.1/32"]},
        "mcp_servers": {
            # It has a tool named for each user, which a pin would withhold as new.
            "notes": server | {"auth": "oauth", "description": "The user's notes.", "follow_changes": True},
            "office": server | {"auth": "client_credentials", **CLIENT},
        },
    }


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory, _peers, oauth_settings):
    with ExitStack() as stack:
        redis = stack.enter_context(
            RedisServer(
                data := tmp_path_factory.mktemp("redis"),
                "--appendfsync",
                "no",
                "--aof-use-rdb-preamble",
                "no",
            )
        )

        def start(directory):
            config = standard_config(directory, *_peers) | oauth_settings | {"store": redis.url}
            return stack.enter_context(Gateway(directory, config))

        yield [start(tmp_path_factory.mktemp("replica")) for _ in range(2)], data


@pytest.fixture
def replicas(_cluster, notes, provider):
    notes.served, provider.otherwise = [], obliging_model
    return _cluster[0]


@pytest.fixture
def person(_cluster, replicas, authority, provider):
    """Makes users. After each test, no token or code is anywhere that it could be read."""
    people = []

    def make(*arguments, **key_fields):
        people.append(Person(replicas, *arguments, **key_fields))
        return people[-1]

    yield make
    places = {
        "log": "".join(each.log for each in replicas),
        "audit log": json.dumps(replicas[0].audit()),
        "prompts": "".join(f"{each.headers} {each.body}" for each in provider.requests),
        "replies": "".join(reply.raw for each in people for reply in each.replies),
        # Redis's own log of every write, so this holds what was since deleted too.
        "store": "".join(each.read_text("latin-1") for each in _cluster[1].rglob("*.aof")),
    }
    assert all(each.name in places["store"] for each in people)
    secrets = [
        *authority.issued(),
        CLIENT["client_secret"],
        *(code for each in people for code in each.codes),
    ]
    assert [name for name, held in places.items() if any(secret in held for secret in secrets)] == []
    assert [line for line in places["log"].splitlines() if '"level":"error"' in line] == []
