"""A budget reserves for what a file, audio or an image holds, whatever its size in bytes."""

import struct
import wave
import zlib
from base64 import b64encode
from io import BytesIO

import pytest
from pypdf import PdfWriter

from tests.support.clients import chat, user
from tests.support.fixtures import PROVIDER_KEY, standard_config
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def _gateway(tmp_path_factory, _peers, _other_providers):
    directory = tmp_path_factory.mktemp("attachments")
    models = {
        each.api: {
            "provider": provider,
            "model": model,
            "base_url": f"{each.url}/v1",
            "api_key": PROVIDER_KEY,
        }
        | {"profile": {"apis": [each.api]}}
        for each, provider, model in [
            (_peers[0], "openai", "gpt-6.2-sol"),
            (_other_providers[0], "anthropic", "claude-sonnet-5-6"),
            (_other_providers[1], "openai", "gpt-6.2-sol"),
        ]
    }
    models["audio"] = models["chat"] | {"model": "gpt-audio"}
    with Gateway(directory, standard_config(directory, *_peers) | {"models": models}) as gateway:
        yield gateway


@pytest.fixture
def ask(_gateway, provider, claude, gpt):
    for each in (provider, claude, gpt):
        each.otherwise = each.turn("Hello.")

    def ask(part, model="chat", budget=0.5, **grant):
        return chat(_gateway, _gateway.key(max_budget=budget, **grant), [user([part])], model=model)

    with _gateway.without_crashes():
        yield ask


def pdf(words=b"Hello", pages=1, *, in_form=False):
    """A PDF whose pages all show one compressed stream."""
    packed = zlib.compress(b"BT /F 12 Tf (%b) Tj ET" % words)
    resources = (
        b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>/XObject<</X 3 0 R>>>>"
    )
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents %d 0 R%b>>" % (3 + in_form, resources)
    kids = b" ".join(b"%d 0 R" % (5 + number) for number in range(pages))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (pages, kids),
        b"<</Subtype/Form%b/Filter/FlateDecode/Length %d>>stream\n%b\nendstream"
        % (resources, len(packed), packed),
        b"<</Length 5>>stream\n/X Do\nendstream",
        *[page] * pages,
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    return (
        data
        + table
        + b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, len(data))
    )


def encrypted():
    writer = PdfWriter(BytesIO(pdf()))
    writer.encrypt("password")
    writer.write(written := BytesIO())
    return written.getvalue()


def data_url(kind, data):
    return f"data:{kind};base64,{b64encode(data).decode()}"


def file(data, kind="application/pdf"):
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url(kind, data)}}


def image(url, **fields):
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def png(side):
    header = struct.pack(">I4sIIBBBBB", 13, b"IHDR", side, side, 8, 2, 0, 0, 0)
    return data_url("image/png", b"\x89PNG\r\n\x1a\n" + header + bytes(40))


def audio(data, kind):
    return {"type": "input_audio", "input_audio": {"data": b64encode(data).decode(), "format": kind}}


def wav(seconds):
    with wave.open(written := BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(8000 * seconds))
    return audio(written.getvalue(), "wav")


@pytest.mark.parametrize("tools", [[], ["list_tasks"]], ids=["relay", "run"])
@pytest.mark.parametrize("model", ["chat", "messages", "responses"])
def test_a_one_page_pdf_is_served_on_a_small_budget(ask, model, tools):
    assert ask(file(pdf()), model, tools=tools).text == "Hello."


def test_a_text_file_is_served_on_a_small_budget(ask, _gateway):
    assert ask(file(b"Some notes.", "text/plain")).text == "Hello."
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes."}}
    body = {"model": "messages", "max_tokens": 100, "messages": [user([document])]}
    assert _gateway.post("/v1/messages", _gateway.key(max_budget=0.01), **body).status_code == 200


@pytest.mark.parametrize(
    "part",
    [
        lambda: file(pdf(pages=30)),
        lambda: file(pdf(b"word " * 30_000)),
        lambda: image(data_url("application/pdf", pdf(pages=30))),
    ],
    ids=["many pages", "much text", "sent as an image"],
)
def test_a_small_pdf_that_holds_much_needs_a_larger_budget(ask, provider, part):
    refused = ask(part(), budget=0.25)
    assert (refused.status, provider.requests) == (402, [])
    assert "budget has $0.25 left" in refused.error["message"]
    assert ask(part(), budget=2).text == "Hello."


@pytest.mark.parametrize(
    "part",
    [
        lambda: file(pdf(b" " * 80_000_000)),
        lambda: file(pdf(b" " * 80_000_000, in_form=True)),
        lambda: file(encrypted()),
        lambda: file(b"%PDF-1.4 and no more"),
        lambda: file(b"PK\x03\x04\0\0", "application/zip"),
        lambda: {"type": "file", "file": {"file_id": "file-1"}},
    ],
    ids=["bomb", "bomb in a form", "encrypted", "broken", "another format", "uploaded"],
)
def test_a_file_that_cannot_be_measured_counts_as_a_full_context(ask, part):
    refused = ask(made := part())
    assert (refused.status, "full context" in refused.error["message"]) == (402, True)
    assert "spent" not in refused.error["message"]
    assert ask(made, budget=20).text == "Hello."


def test_audio_is_reserved_by_its_length_at_the_price_of_audio(ask):
    assert ask(wav(10), "audio", 0.05).text == "Hello."
    assert ask(wav(100), "audio", 0.05).status == 402
    tag, frame = b"ID3\x04\0\0\0\0\0\x02ab", b"\xff\xfb\x90\0".ljust(417, b"\0")
    assert ask(audio(tag + frame * 40, "mp3"), "audio", 0.05).text == "Hello."
    assert "full context" in ask(audio(tag + b"fLaC\0", "mp3"), "audio", 0.05).error["message"]


@pytest.mark.parametrize("model", ["chat", "responses"])
def test_an_image_that_the_model_reads_at_full_size_is_reserved_by_its_pixels(ask, model):
    parts = [
        image(png(1000)),
        image(png(5000), detail="high"),
        image(png(5000)),
        image("https://a.example/a.png"),
    ]
    assert [ask(part, model, 0.05).status for part in parts] == [200, 200, 402, 402]


# With no known context window, measuring this file ends in a 400. Any other status comes before that.
UNREADABLE = [user([file(b"%PDF-1.4 broken")])]


@pytest.mark.parametrize(("limits", "status"), [({"max_budget": 0.000001}, 402), ({"tpm_limit": 1}, 413)])
def test_a_file_is_not_parsed_for_a_request_that_its_text_rules_out(gateway, limits, status):
    assert chat(gateway, gateway.key(**{"max_budget": 1} | limits), UNREADABLE).status == status


def test_a_request_that_had_its_file_parsed_counts_against_the_rate_limit(gateway):
    key = gateway.key(max_budget=1, rpm_limit=1)
    # Three, since a new minute may begin between two of them.
    assert {chat(gateway, key, UNREADABLE).status for _ in range(3)} == {400, 429}


def test_a_request_with_a_file_is_counted_once(ask):
    reply = ask(file(pdf()), rpm_limit=5)
    assert (reply.status, reply.headers["x-ratelimit-remaining-requests"]) == (200, "4")
