"""Turns whatever went wrong into an error response."""

import traceback
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from wispgate.api.http.context import Visit, visit_of
from wispgate.core.errors import GatewayError, Problem
from wispgate.wire import errors, json

log = structlog.get_logger()


def problem_of(visit: Visit, error: Exception) -> Problem:
    if isinstance(error, GatewayError):
        return error.problem
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        faults = "; ".join(f"`{fault.get('key')}`: {fault.get('message')}" for fault in error.extra)
        return Problem(400, "invalid_request", f"The request is not valid. {faults[:500]}")
    if isinstance(error, ValidationException):
        return Problem(400, "invalid_request", error.detail.partition(" for path ")[0])
    if isinstance(error, HTTPException) and error.status_code == 404:
        return Problem(404, "unknown_route", "There is no such route. Chat is at POST /v1/chat/completions.")
    if isinstance(error, HTTPException) and error.status_code < 500:
        return Problem(error.status_code, "invalid_request", error.detail, headers=error.headers or {})
    trace = visit.gateway.secrets.scrub("".join(traceback.format_exception(error)))
    log.error("request crashed", id=visit.id, traceback=trace)
    return Problem(500, "internal_error", f"The gateway failed. Its log has the cause under {visit.id}.")


def respond_to_error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    visit = visit_of(request.scope)
    problem = visit.problem = problem_of(visit, error)
    # A refusal's own account of a limit replaces the earlier one.
    visit.response_headers = [
        each for each in visit.response_headers if each[0].decode() not in problem.headers
    ]
    body = _encode(visit, problem)
    return Response(body, status_code=problem.status, headers=problem.headers, media_type="application/json")


async def send_problem(visit: Visit, problem: Problem) -> None:
    visit.problem = problem
    headers = [(name.encode(), value.encode()) for name, value in problem.headers.items()]
    await send_json(visit, _encode(visit, problem), problem.status, *headers)


async def send_json(visit: Visit, body: bytes, status: int = 200, *headers: tuple[bytes, bytes]) -> None:
    framing = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await visit.send({"type": "http.response.start", "status": status, "headers": [*framing, *headers]})
    await visit.send({"type": "http.response.body", "body": body})


def _encode(visit: Visit, problem: Problem) -> bytes:
    return json.encode((errors.for_anthropic if visit.speaks_anthropic else errors.for_openai)(problem))
