"""Every route, with every kind of credential."""

import re

import jsonschema
import pytest

from tests.support.fixtures import ORIGIN
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.issuer import Issuer
from tests.support.providers.provider import turn
from wispgate.api.routes import build_routes
from wispgate.console import ROUTES as PAGES

PUBLIC = ("/health/", "/.well-known/", "/oauth/", "/client-metadata.json")
# What these show comes from the API, or takes a secret of its own.
PUBLIC += ("/console", "/wispgate.", "/approval")
OPERATOR = ("/key/", "/admin/", "/metrics")
BARE = ("/completions", "/messages", "/count_tokens", "/responses", "/embeddings")
STRANGERS = {"none", "unknown", "blocked"}


def every_route(pages=()):
    for route in build_routes(pages=pages).routes:
        for handler in getattr(route, "route_handlers", None) or [route.route_handler]:
            for method in getattr(handler, "http_methods", {"POST"}) - {"OPTIONS"}:
                yield method, re.sub(r"\{.*?\}", "x", route.path), handler.opt.get("access")


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    """A gateway, and one credential of every kind."""
    with Issuer() as issuer:
        config = {"issuers": {"app": issuer.config()}, "limits": {"auth_failures_per_minute": 1000}}
        with Gateway(tmp_path_factory.mktemp("routes"), config) as gateway:
            minter = gateway.key(can_mint=True, can_approve=True, tools=["*"])
            public = gateway.key(public=True, origins=[ORIGIN], max_budget=1)
            yield (
                gateway,
                {
                    "none": "",
                    "unknown": "sk-nope",
                    "blocked": gateway.key(blocked=True),
                    "master": MASTER_KEY,
                    "key": gateway.key(tools=["*"]),
                    "minter": minter,
                    "public": public,
                    "token": gateway.token(minter, user="ada", can_approve=True),
                    "anonymous": gateway.token(public),
                    "jwt": issuer.token(),
                },
            )


def admitted_to(path, kinds):
    if path.startswith(PUBLIC):
        return kinds
    if path.startswith(OPERATOR):
        return {"master"}
    return {"minter", "public"} if path == "/v1/tokens" else kinds - STRANGERS - {"public"}


@pytest.mark.parametrize(("method", "path", "access"), sorted(every_route(PAGES)))
def test_a_route_admits_only_whom_it_should(credentials, method, path, access):
    assert access, "the route declares no rule"
    gateway, credentials = credentials
    refusals = {}
    for kind, credential in credentials.items():
        headers = {"authorization": f"Bearer {credential}".strip()}
        status = gateway.http.request(method, path, headers=headers).status_code
        assert status < 500
        if status in (401, 403):
            refusals[kind] = status
    refused = credentials.keys() - admitted_to(path, credentials.keys())
    assert refusals == {kind: 401 if kind in STRANGERS else 403 for kind in refused}


def test_the_openapi_document_has_every_ordinary_route_and_its_body(gateway, key):
    document = gateway.get("/openapi.json", key).json()
    described = {(m.upper(), re.sub(r"\{.*?\}", "x", p)) for p, ms in document["paths"].items() for m in ms}
    ordinary = {(method, path) for method, path, _ in every_route() if not path.endswith(BARE)}
    assert described == ordinary - {("POST", "/mcp")}
    body = document["paths"]["/v1/approvals/{approval_id}"]["post"]["requestBody"]
    name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    assert document["components"]["schemas"][name]["required"] == ["approve"]


def test_the_openapi_document_keeps_the_released_name_of_a_renamed_class(gateway):
    document = gateway.get("/openapi.json")
    assert "max_budget" in document.json()["components"]["schemas"]["Allowance"]["properties"]
    assert "UsageLimits" not in document.text


def assert_described(document, operation, answer):
    responses, media_type = operation["responses"], answer.headers["content-type"].partition(";")[0]
    described = responses["default"] if answer.is_error else responses[str(answer.status_code)]
    assert media_type in described["content"], answer.url
    if media_type == "application/json":
        schema = described["content"][media_type]["schema"]
        jsonschema.validate(answer.json(), schema | {"components": document["components"]})


def test_answers_and_errors_are_as_the_openapi_document_says(gateway):
    document = gateway.get("/openapi.json").json()
    for template, operations in document["paths"].items():
        for method, operation in operations.items():
            path = re.sub(r"\{.*?\}", "x", template)
            assert (operation.get("security") == []) == path.startswith(PUBLIC)
            for credential in (MASTER_KEY, ""):
                headers = {"authorization": f"Bearer {credential}".strip()}
                assert_described(document, operation, gateway.http.request(method, path, headers=headers))
    export = document["paths"]["/admin/audit/export"]["get"]
    assert_described(document, export, gateway.get("/admin/audit/export", format="csv"))


def test_a_stored_response_is_as_the_openapi_document_says(gateway, provider):
    document, one = gateway.get("/openapi.json").json(), "/v1/responses/{response_id}"
    provider.will(turn("Hello."))
    response_id = gateway.post("/v1/responses", model="chat", input="Hi").json()["id"]
    for method, template in (("get", one), ("post", f"{one}/cancel")):
        answer = getattr(gateway, method)(template.format(response_id=response_id)).raise_for_status()
        assert_described(document, document["paths"][template][method], answer)
