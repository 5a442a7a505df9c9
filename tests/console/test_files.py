"""What is served to browsers, and under which headers."""

import pytest

from tests.console.operators import Browser
from tests.server.observing import hang_up

STRANGER = {"origin": "https://stranger.example.com"}


@pytest.mark.parametrize("path", ["/console/", "/approval", "/console/static/logo.svg"])
def test_a_page_runs_only_our_scripts_and_is_never_framed(gateway, path):
    headers = gateway.http.get(path).raise_for_status().headers
    policy = set(headers["content-security-policy"].split("; "))
    assert policy >= {"default-src 'self'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"}
    assert not any("unsafe" in each or each.startswith(("script-src", "style-src")) for each in policy)
    assert (headers["referrer-policy"], headers["x-content-type-options"]) == ("no-referrer", "nosniff")


@pytest.mark.parametrize(("path", "location"), [("/console?a=/", "console/"), ("/approval/", "../approval")])
def test_a_page_is_sent_to_where_its_relative_addresses_work(gateway, path, location):
    answer = gateway.http.get(path)
    assert (answer.status_code, answer.headers["location"]) == (307, location)


@pytest.mark.parametrize(
    ("path", "kind"), [("/wispgate.js", "text/javascript"), ("/wispgate.d.ts", "text/plain")]
)
def test_the_client_is_served_to_any_origin(gateway, path, kind):
    headers = gateway.http.get(path, headers=STRANGER).raise_for_status().headers
    assert headers.get_list("access-control-allow-origin") == ["*"]
    assert headers["content-type"].startswith(kind)
    assert gateway.http.get("/console/static/api.js", headers=STRANGER).status_code == 403


def test_a_file_is_sent_again_only_if_it_has_changed(gateway):
    path = "/console/static/base.css"
    tag = gateway.http.head(path).raise_for_status().headers["etag"]
    statuses = [
        gateway.http.get(path, headers={"if-none-match": each}).status_code
        for each in (tag, f"W/{tag}", '"0"')
    ]
    assert statuses == [304, 304, 200]


@pytest.mark.parametrize(
    "name",
    ["absent.js", "pages", "..%2ffiles.py", "base.css%00.js", "a" * 5000 + ".js"],
    ids=lambda name: name[:20],
)
def test_what_is_not_one_of_the_files_is_not_found(gateway, name):
    assert gateway.http.get(f"/console/static/{name}").status_code == 404


def test_a_file_of_a_served_type_outside_the_folder_is_not_found(gateway, tmp_path):
    (outside := tmp_path / "private.json").write_text("{}")
    name = "..%2f" * 20 + str(outside).replace("/", "%2f")
    assert gateway.http.get(f"/console/static/{name}").status_code == 404


def test_the_console_can_be_switched_off_and_users_pages_stay(own_gateway, issuer):
    gateway = own_gateway(public_url="https://gateway.example.com", console=issuer.console())
    operator = Browser(gateway).with_master_key()
    assert '"console":"https://gateway.example.com/console/"' in gateway.log
    gateway.config["console"]["enabled"] = False
    gateway.write_config()
    hang_up(gateway)
    answers = [operator.get(f"/console/{path}") for path in ("", "session", "oidc", "oidc/callback")]
    answers.append(operator.post("/console/session", master_key=gateway.config["master_key"]))
    assert {each.json()["error"]["code"] for each in answers} == {"console_disabled"}
    assert not operator.is_admitted
    for path in ("/wispgate.js", "/approval", "/console/static/approval.js"):
        assert operator.get(path).status_code == 200
