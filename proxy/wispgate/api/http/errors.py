"""Turns whatever went wrong into an error response."""

import traceback
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from wispgate.api.http.context import RequestContext, context_for
from wispgate.core.errors import GatewayError, Problem
from wispgate.wire import errors, json

log = structlog.get_logger()


def problem_for(context: RequestContext, error: Exception) -> Problem:
    """Return what to tell the client. An unexpected error is logged, and its text is kept from them."""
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
    trace = context.services.secrets.scrub("".join(traceback.format_exception(error)))
    log.error("request crashed", id=context.id, traceback=trace)
    return Problem(500, "internal_error", f"The gateway failed. Its log has the cause under {context.id}.")


def respond_to_error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    """Answer any exception from a route, as Litestar's handler for all of them."""
    context = context_for(request.scope)
    problem = problem_for(context, error)
    context.record_problem(problem)
    context.drop_headers(problem.headers)  # A refusal's own rate limit headers replace the earlier ones.
    body = encode_problem(problem, context.speaks_anthropic)
    return Response(body, status_code=problem.status, headers=problem.headers, media_type="application/json")


async def send_problem(context: RequestContext, problem: Problem) -> None:
    context.record_problem(problem)
    headers = [(name.encode(), value.encode()) for name, value in problem.headers.items()]
    await send_json(context, encode_problem(problem, context.speaks_anthropic), problem.status, *headers)


async def send_json(
    context: RequestContext, body: bytes, status: int = 200, *headers: tuple[bytes, bytes]
) -> None:
    framing = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await context.send({"type": "http.response.start", "status": status, "headers": [*framing, *headers]})
    await context.send({"type": "http.response.body", "body": body})


def encode_problem(problem: Problem, speaks_anthropic: bool) -> bytes:
    return json.encode((errors.to_anthropic_error if speaks_anthropic else errors.to_openai_error)(problem))
