"""The routes, described as OpenAPI."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar
from litestar.openapi import OpenAPIConfig
from msgspec import Struct

from wispgate.api.http.auth import ANYONE


class Error(Struct):
    message: str
    type: str
    code: str
    param: str | None = None


class Failure(Struct):
    error: Error


def describe(build: Callable[[OpenAPIConfig], Litestar]) -> dict[str, Any]:
    # From an app that is never served, since Litestar adds pages to it that load scripts from a CDN.
    app = build(OpenAPIConfig("Wispgate", version("wispgate"), use_handler_docstrings=True))
    document: dict[str, Any] = app.openapi_schema.to_schema() | {"security": [{"bearer": []}]}
    components = document["components"]
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    for route in app.routes:
        for handler in getattr(route, "route_handlers", ()):
            for method in handler.http_methods:
                if operation := document["paths"].get(route.path_format, {}).get(method.lower()):
                    _complete(operation, handler.opt, components["schemas"])
    return document


def _complete(operation: dict[str, Any], declared: Mapping[str, Any], schemas: dict[str, Any]) -> None:
    """Bodies, credentials and errors are handled by our own code, so Litestar doesn't know of them.

    A route's `also` has its other answers: by status, the media type, if there is a body.
    """
    if kind := declared.get("body"):
        is_required = any(field.required for field in msgspec.structs.fields(kind))
        operation["requestBody"] = {"required": is_required, "content": _json_content(kind, schemas)}
    if declared.get("access") == ANYONE["access"]:
        operation["security"] = []
    responses = operation["responses"]
    responses.pop("400", None)
    responses["default"] = {"description": "What went wrong", "content": _json_content(Failure, schemas)}
    for status, media_type in declared.get("also", {}).items():
        response = responses.get(str(status)) or {"description": HTTPStatus(status).phrase}
        if media_type:
            response.setdefault("content", {})[media_type] = {}
        responses[str(status)] = response


def _json_content(kind: type, schemas: dict[str, Any]) -> dict[str, Any]:
    [schema], named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    schemas |= named
    return {"application/json": {"schema": schema}}
