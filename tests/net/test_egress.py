"""The egress guard. Names are resolved by a fake, and only this file's own loopback servers are dialled."""

import gzip
import os
import socket
import ssl
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import ToolApi
from wispgate.net import egress as module
from wispgate.net.clients import HttpClients
from wispgate.net.egress import EgressError, EgressGuard

pytestmark = pytest.mark.anyio

PUBLIC = "93.184.215.14"
INWARD = [
    "127.0.0.1", "127.1", "2130706433", "0x7f000001", "0x7f.1", "017700000001", "0", "0.0.0.0",
    "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "192.0.0.9", "198.18.0.1",
    "224.0.0.1", "240.0.0.1", "255.255.255.255",
    "[::]", "[::1]", "[0:0:0:0:0:0:0:1]", "[::ffff:127.0.0.1]", "[::ffff:a01:203]", "[::10.1.2.3]",
    "[::ffff:0:10.1.2.3]", "[64:ff9b::10.1.2.3]", "[64:ff9b:1::1]", "[2002:a01:203::]", "[2001::1]",
    "[fc00::1]", "[fe80::1]", "[fec0::1]", "[ff02::1]",
]  # fmt: skip


def judging(*addresses, **options):
    """Has no pools, and is only asked to `check`. Every name has these addresses."""

    async def look_up(host):
        try:
            return [socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0]]
        except socket.gaierror:
            return list(addresses)

    return EgressGuard(None, look_up=look_up, **options)


@pytest.mark.parametrize("host", INWARD)
async def test_an_inward_address_is_refused_however_it_is_spelled(host):
    with pytest.raises(EgressError, match=r"not a public address.*egress\.allow"):
        await judging().check(f"https://{host}/secret")


@pytest.mark.parametrize("address", [PUBLIC, "2606:2800:21f::1", f"64:ff9b::{PUBLIC}"])
async def test_a_public_address_passes_over_https_only(address):
    assert len(await judging(address).check("https://a.test:8443/x")) == 1
    with pytest.raises(EgressError, match="is not https"):
        await judging(address).check("http://a.test/x")


@pytest.mark.parametrize(
    ("addresses", "url", "fault"),
    [
        ([PUBLIC, "10.1.2.3"], "https://a.test/secret", "not a public address"),
        (["fe80::1%1"], "https://a.test/secret", "not a public address"),
        ([], "https://a.test/secret", "could not be resolved"),
        ([PUBLIC], "https://me:secret@a.test/", "holds a password"),
        *(
            ([PUBLIC], url, "not an http or https URL")
            for url in (
                "", "file:///secret", "ftp://a.test", "javascript:secret", "//a.test", "https://",
                "https://a.test:99999", "https://a.test:0", "https://a.test:-1", "https://[::1",
                "https://xn--/", "https://a.test/\n", "https://a.test/\ud800",
            )
        ),
    ],
)  # fmt: skip
async def test_what_is_refused_says_why_and_names_only_the_host(addresses, url, fault):
    with pytest.raises(EgressError, match=fault) as refusal:
        await judging(*addresses).check(url)
    assert "secret" not in str(refusal.value)


async def test_the_config_opens_only_what_it_names():
    guard = judging("192.168.1.1", allow=["id.test", "10.1.0.0/16"]).trusting("http://mcp.test:81/mcp", "")
    for url in ("http://ID.test./", "http://10.1.2.3", "https://[::ffff:10.1.2.3]", "http://mcp.test:81/x"):
        assert [str(each) for each in await guard.check(url)] in ([], ["10.1.2.3"])
    for url in (
        "https://a.id.test", "https://id.test.a.test", "https://id.test@a.test", "https://10.2.0.1",
        "http://mcp.test:82", "https://mcp.test:81",
    ):  # fmt: skip
        with pytest.raises(EgressError):
            await guard.check(url)


@pytest.fixture
def site():
    yield (server := ToolApi())
    server.close()


@pytest.fixture
def secure_site(site, tmp_path, monkeypatch):
    """Has a trusted certificate for a.test."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a.test")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("a.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "site.pem").write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    site._listener.socket = context.wrap_socket(site._listener.socket, server_side=True)
    monkeypatch.setattr(module, "_certificates", lambda: ssl.create_default_context(cafile=path))
    return site


@pytest.fixture
def looked_up():
    return []


@pytest.fixture
async def guard(looked_up):
    """Every name is loopback, which is allowed."""

    async def look_up(host):
        looked_up.append(host)
        return ["127.0.0.1"]

    yield EgressGuard(clients := HttpClients(), ["127.0.0.1/32"], look_up=look_up)
    await clients.close()


def named(site, host="a.test", scheme="http"):
    return site.url.replace("http://127.0.0.1", f"{scheme}://{host}")


def redirecting(location):
    def answer(exchange):
        exchange.reply(b"end") if exchange.path == "/end" else exchange.reply(
            b"", 307, {"location": location}
        )

    return dict.fromkeys(("GET", "POST"), answer)


async def test_the_checked_address_is_dialled_and_the_name_is_verified(guard, secure_site, looked_up):
    url = named(secure_site, scheme="https")
    assert (await guard.fetch(url)).status == 200 and looked_up == ["a.test"]
    with pytest.raises(EgressError, match="certificate"):
        await guard.fetch(named(secure_site, "b.test", "https"))
    assert [each.headers["host"] for each in secure_site.requests] == [url.removeprefix("https://")]


async def test_broken_tls_is_an_ordinary_failure(guard, secure_site):
    secure_site.handlers["GET"] = lambda exchange: os.write(exchange.connection.fileno(), b"not TLS at all")
    with pytest.raises(EgressError, match=r"a\.test failed"):
        await guard.fetch(named(secure_site, scheme="https"))


async def test_a_redirect_is_looked_up_and_gets_no_headers(guard, site, looked_up):
    site.handlers = redirecting(f"{named(site, 'b.test')}/end")
    assert (await guard.fetch(named(site), headers={"x-key": "k"})).body == b"end"
    assert looked_up == ["a.test", "b.test"]
    assert [each.headers.get("x-key") for each in site.requests] == ["k", None]


async def test_a_redirect_from_a_configured_server_is_checked(guard, site):
    site.handlers = redirecting(f"{named(site)}/end")
    with pytest.raises(EgressError, match=r"egress\.allow"):
        await replace(guard, allow=()).trusting(site.url).fetch(site.url)
    assert site.saw("GET") == ["/"]


async def test_a_post_is_not_redirected_and_a_loop_ends(guard, site):
    site.handlers = redirecting("/again")
    assert (await guard.fetch(named(site), body=b"code=1")).status == 307
    with pytest.raises(EgressError, match="redirected more than 3 times"):
        await guard.fetch(named(site))
    assert (len(site.saw("POST")), len(site.saw("GET"))) == (1, 4)


@pytest.mark.parametrize("location", ["file:///x", "http://[::1", "http://xn--/", "http://a.test:x", "//[a]"])
@pytest.mark.parametrize("configured", [False, True])
async def test_a_redirect_to_nonsense_is_an_ordinary_failure(guard, site, location, configured):
    site.handlers = redirecting(location)
    with pytest.raises(EgressError):
        await guard.trusting(site.url if configured else "").fetch(site.url)
    assert len(site.requests) == 1


async def test_an_answer_is_bounded_and_never_unpacked(guard, site):
    guard, packed = replace(guard, max_bytes=2000), gzip.compress(b"0" * 1_000_000)
    site.handlers["GET"] = lambda exchange: exchange.reply(packed, headers={"content-encoding": "gzip"})
    assert (await guard.fetch(named(site))).body == packed

    def endless(exchange):
        exchange.open_stream()
        while True:
            exchange.write(b"0" * 1000)

    site.handlers["GET"] = endless
    with pytest.raises(EgressError, match="more than 2000 bytes"):
        await guard.fetch(named(site))


async def test_an_answer_that_trickles_is_given_up(guard, site):
    def trickle(exchange):
        exchange.open_stream()
        while not exchange.peer_leaves(0.02):
            exchange.write(b"0")

    site.handlers["GET"] = trickle
    with pytest.raises(EgressError, match=r"did not answer within 0\.2 s"):
        await replace(guard, timeout=0.2).fetch(named(site))
