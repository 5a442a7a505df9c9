"""A mistake in a file is refused where ignoring it would allow more."""

import pytest

from wispgate.config.yaml.addresses import parse_destination
from wispgate.core.errors import SetupError


@pytest.mark.parametrize("name", ["default.yaml.bak", "default.yam", "Default.yaml"])
def test_a_misnamed_replacement_of_a_shipped_policy(load, write, name):
    write(f"policies/{name}", "tiers: {write: deny}")
    with pytest.raises(SetupError, match="doesn't replace the shipped policy default"):
        load("policies: policies")


def test_a_backup_beside_the_policy_is_passed_over(load, write):
    write("policies/default.yaml.bak", "tiers: {write: allow}")
    write("policies/default.yaml", "tiers: {write: deny}")
    assert load("policies: policies").policies["default"].tiers.write == "deny"


def test_a_blank_verdict(load, write):
    write("policies/p.yaml", "tiers:\n  read: allow\n  write:\n")
    with pytest.raises(SetupError, match=r"tiers\.write: this is blank"):
        load("policies: policies")


def test_blank_labels(load):
    with pytest.raises(SetupError, match="labels: this is blank"):
        load("tools: {a: {tier: read, python: 'a:b', labels: }}")


@pytest.mark.parametrize("entry", ["https://wiki", "wiki:0", "wiki:70000", "wiki:", "*", "*.x.com", ""])
def test_a_bad_destination_for_web_fetch(load, entry):
    with pytest.raises(SetupError, match=r"web_fetch: allow\[1\]: "):
        load(f"built_in: {{web_fetch: {{allow: [wiki, '{entry}']}}}}")


@pytest.mark.parametrize(
    ("entry", "host", "ports"),
    [
        ("Wiki.Internal.", "wiki.internal", [None, 443]),
        ("wiki:443", "wiki", [None, 443]),
        ("10.1.2.3/8:8080", "10.0.0.0/8", [8080]),
        ("fd00::1", "fd00::1/128", [None, 443]),
        ("[fd00::/8]:*", "fd00::/8", [None, 80, 443, 8080]),
    ],
)
def test_a_destination_covers_only_its_own_ports(entry, host, ports):
    destination = parse_destination(entry)
    covered = [port for port in (None, 80, 443, 8080) if destination.has_port("https", port)]
    assert (destination.host, covered) == (host, ports)
