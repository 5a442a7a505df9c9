"""Describes the routes as an OpenAPI document."""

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


def build_document(build_app: Callable[[OpenAPIConfig], Litestar]) -> dict[str, Any]:
    # From an app that is never served, since Litestar adds pages to it that load scripts from a CDN.
    app = build_app(OpenAPIConfig("Wispgate", version("wispgate"), use_handler_docstrings=True))
    document: dict[str, Any] = app.openapi_schema.to_schema() | {"security": [{"bearer": []}]}
    components = document["components"]
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    for route in app.routes:
        for handler in getattr(route, "route_handlers", ()):
            for method in handler.http_methods:
                if operation := document["paths"].get(route.path_format, {}).get(method.lower()):
                    _complete_operation(operation, handler.opt, components["schemas"])
    return document


def _complete_operation(
    operation: dict[str, Any], options: Mapping[str, Any], schemas: dict[str, Any]
) -> None:
    """Add the body, credentials and errors, which our own code handles and Litestar doesn't know of.

    A route's `also` lists its other responses: for each status the media type, or None for no body.
    """
    if struct := options.get("body"):
        is_required = any(field.required for field in msgspec.structs.fields(struct))
        operation["requestBody"] = {"required": is_required, "content": _json_content(struct, schemas)}
    if options.get("access") == ANYONE["access"]:
        operation["security"] = []
    responses = operation["responses"]
    responses.pop("400", None)
    responses["default"] = {"description": "What went wrong", "content": _json_content(Failure, schemas)}
    for status, media_type in options.get("also", {}).items():
        response = responses.get(str(status)) or {"description": HTTPStatus(status).phrase}
        if media_type:
            response.setdefault("content", {})[media_type] = {}
        responses[str(status)] = response


def _json_content(struct: type, schemas: dict[str, Any]) -> dict[str, Any]:
    [schema], named = msgspec.json.schema_components([struct], ref_template="#/components/schemas/{name}")
    # People generate clients from the document, so this class keeps the name that it was released under.
    schemas |= msgspec.json.decode(msgspec.json.encode(named).replace(b"UsageLimits", b"Allowance"))
    return {"application/json": {"schema": schema}}
