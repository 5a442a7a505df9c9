"""The page that a sign-in ends on, and to whom it hands the code."""

import json
import re
import subprocess
from base64 import b64encode
from hashlib import sha256
from html import unescape

import pytest

from tests.support.fixtures import ORIGIN
from tests.system.interop.oauth_people import PUBLIC_URL, code_in
from tests.system.interop.peers import HERE, NODE

pytest_plugins = ["tests.system.interop.oauth_fixtures"]

ELSEWHERE = "https://elsewhere.example.com"


def posted_by(page, *, has_opener=True):
    [script] = re.findall(r"<script>(.*?)</script>", page.text)
    allowed = f"script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
    assert allowed in page.headers["content-security-policy"]
    [(attributes, content)] = re.findall(r"<code(.*?)>(.*?)</code>", page.text)
    dataset = {name: unescape(value) for name, value in re.findall(r'data-(\w+)="(.*?)"', attributes)}
    given = {
        "script": script,
        "element": {"dataset": dataset, "textContent": content},
        "hasOpener": has_opener,
    }
    command = [*NODE, str(HERE / "callback_page.mjs")]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))


@pytest.mark.parametrize(("origin", "of_key"), [(ORIGIN, []), (ELSEWHERE, [ELSEWHERE])])
def test_the_code_is_posted_to_a_page_that_the_operator_named(person, origin, of_key):
    ada = person(origins=of_key)
    page = ada.visit(ada.authorize(ada.link({"origin": origin})))
    message = {"type": "wispgate:connection", "name": "notes", "code": code_in(page)}
    assert posted_by(page) == [{"message": message, "origin": origin}]
    assert posted_by(page, has_opener=False) == []
    assert (page.headers["cache-control"], page.headers["referrer-policy"]) == ("no-store", "no-referrer")
    assert ada.confirm(message["code"]).json()["connected"]


def test_the_gateways_own_pages_are_known_by_its_public_url(person):
    ada = person()
    link = ada.link({"origin": PUBLIC_URL, "host": PUBLIC_URL.removeprefix("https://")})
    assert [each["origin"] for each in posted_by(ada.visit(ada.authorize(link)))] == [PUBLIC_URL]


@pytest.mark.parametrize(
    "headers", [{}, {"origin": "http://forged.example.com", "host": "forged.example.com"}]
)
def test_the_code_is_posted_to_no_other_page(person, headers):
    ada = person()
    link = ada.link(headers)
    page = ada.visit(ada.authorize(link))
    assert link.startswith(PUBLIC_URL) and "forged" not in page.text and posted_by(page) == []


def test_a_failure_shows_no_markup_that_it_was_sent(person):
    ada, markup = person(), "<img src=x>"
    link = ada.link()
    for field in ("error", "iss", "state", "code"):
        page = ada.visit(ada.authorize(link).copy_set_param(field, markup))
        assert page.status_code >= 400 and "Nothing was connected" in page.text and markup not in page.text
    page = ada.visit(f"{PUBLIC_URL}/oauth/connect?ticket={markup}")
    assert page.status_code == 404 and markup not in page.text


def test_the_page_escapes_its_text():
    from wispgate.api.user.oauth_pages import _page

    assert _page("<b>&", "").content.count("&lt;b&gt;&amp;") == 2


def test_a_code_is_sent_on_only_to_the_users_own_machine(person):
    ada = person()
    for address in [
        "https://example.com/", "http://localhost:8000/", "http://127.0.0.1.example.com:80/",
        "http://127.0.0.1:80@example.com/", "http://127.0.0.1:80/?next=x", "http://127.0.0.1:80/#",
        "http://127.0.0.1:80\\@example.com", "http://127.0.0.1:80/a\n", "//127.0.0.1:80", "javascript:1", "",
    ]:  # fmt: skip
        assert ada.begin(return_to=address).json()["error"]["param"] == "return_to", address
    for address in ("http://127.0.0.1:8123/back", "http://[::1]:8123"):
        answer = ada.visit(ada.authorize(ada.link(return_to=address)))
        place, _, code = answer.headers["location"].partition("?code=")
        assert place == address and ada.confirm(code).status_code == 200
