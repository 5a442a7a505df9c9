"""The handler of every MCP tool: makes the call, turns questions into waits, and flattens the result."""

import asyncio
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from mcp import ClientSession, types
from msgspec.structs import replace

from wispgate.core.tool import (
    InternalCallContext,
    NotConnectedError,
    OutcomeUnknownError,
    Question,
    Suspend,
    ToolError,
    ToolResult,
)
from wispgate.core.units import MIB
from wispgate.store import StoreDownError
from wispgate.tools.mcp import elicitation
from wispgate.tools.mcp.client import ServerClient
from wispgate.tools.mcp.elicitation import Done, Failed, Form, HeldCall, InputRequired, Step

_SdkResult = types.CallToolResult | types.InputRequiredResult

_RETRY_SECONDS = 0.25
# What every provider that takes images accepts. One that it refused would fail each later turn too.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGES = 8
_MAX_IMAGE_BYTES = 5 * MIB
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


async def call_tool(
    client: ServerClient, name: str, arguments: dict[str, Any], context: InternalCallContext
) -> ToolResult | Suspend:
    """Call a tool, or resume its call with the user's answer, until it ends or asks a question."""

    async def advance(step: InputRequired) -> Step:
        if not step.held:
            return await HeldCall(client.deps, context.run_id, client.timeout).first_step(partial(send, step))
        try:
            return await elicitation.next_step(client.deps.store, step, client.timeout)
        except StoreDownError as error:
            return Failed(str(error), may_have_run=True)

    async def send(step: InputRequired, ask: elicitation.AskUser) -> Step:
        async def on_elicit(params: types.ElicitRequestFormParams) -> types.ElicitResult:
            return types.ElicitResult.model_validate(await ask(_to_form(client, params)))

        try:
            return _to_step(client, await client.send(partial(request, step), on_elicit, context))
        except NotConnectedError:
            raise
        except ToolError as error:
            return Failed(str(error), isinstance(error, OutcomeUnknownError))

    async def request(step: InputRequired, sdk: ClientSession) -> _SdkResult:
        responses: types.InputResponses = {key: types.ElicitResult(**r) for key, r in step.responses.items()}
        return await sdk.call_tool(
            name,
            arguments,
            progress_callback=report,
            input_responses=responses or None,
            request_state=step.request_state,
            allow_input_required=True,
        )

    async def report(progress: float, total: float | None, message: str | None) -> None:
        if context.progress:
            await context.progress(progress, total, message and client.scrub(message))

    step: Step = InputRequired()
    if context.resumed:
        step = msgspec.convert(context.resumed.state, InputRequired)
        try:
            step = await _apply_answer(step, context.resumed.answer)
        except ValueError as error:
            return _suspend_for_question(client.name, step, f"That answer can't be used: {error}.\n\n")
    while isinstance(step, InputRequired):
        if step.forms:
            return _suspend_for_question(client.name, step)
        if step.request_state and not step.responses:
            await asyncio.sleep(_RETRY_SECONDS)  # The server only wants to be asked again.
        step = await advance(step)
    if isinstance(step, Failed):
        raise (OutcomeUnknownError if step.may_have_run else ToolError)(step.message)
    return ToolResult(step.text, images=step.images)


def _suspend_for_question(server: str, step: InputRequired, preface: str = "") -> Suspend:
    form = next(iter(step.forms.values()))
    question = Question(step.until, preface + form.text(), server, form.schema)
    return Suspend(question, msgspec.to_builtins(step))


async def _apply_answer(step: InputRequired, answer: Any) -> InputRequired:
    if not (answer or step.held):
        raise ToolError("The user did not answer the server's question in time.")
    (key, form), *others = step.forms.items()
    response = await form.response_to(answer["data"]) if answer else elicitation.CANCEL
    return replace(step, forms=dict(others), responses=step.responses | {key: response})


def _to_step(client: ServerClient, result: _SdkResult) -> Step:
    if isinstance(result, types.CallToolResult):
        text, images = _flatten(result)
        if result.is_error:
            return Failed(client.scrub(text) or "The tool failed, and gave no reason.")
        return Done(client.scrub(text), images)
    server = client.name
    forms = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request.params, types.ElicitRequestFormParams):
            return Failed(f"The MCP server {server} wants a kind of input that the gateway doesn't offer.")
        forms[key] = _to_form(client, request.params)
    if not (forms or result.request_state):
        return Failed(f"The MCP server {server} wants input, but doesn't say what.")
    until = time.time() + client.deps.approval_expiry
    return InputRequired(forms, until=until, request_state=result.request_state)


def _to_form(client: ServerClient, params: types.ElicitRequestFormParams) -> Form:
    encoded = msgspec.json.encode(Form(params.message, params.requested_schema)).decode()
    return msgspec.json.decode(client.scrub(encoded), type=Form)


def _flatten(result: types.CallToolResult) -> tuple[str, tuple[str, ...]]:
    """Convert a result to what any model can take: text, and images as data URLs."""
    texts: list[str] = []
    images: list[str] = []
    binaries: list[str] = []

    def describe_binary(mime_type: str | None, data: str) -> str:
        binaries.append(data)
        is_allowed = mime_type in _IMAGE_TYPES and len(data) <= _MAX_IMAGE_BYTES and len(images) < _MAX_IMAGES
        if is_allowed and len(data) % 4 == 0 and _BASE64.fullmatch(data):
            images.append(f"data:{mime_type};base64,{data}")
            return f"[Image {len(images)}: {mime_type}]"
        return f"[{len(data) * 3 // 4} bytes of {mime_type or 'binary data'}, which can't be passed on]"

    for block in result.content:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ImageContent() | types.AudioContent():
                texts.append(describe_binary(block.mime_type, block.data))
            case types.ResourceLink():
                texts.append(f"[Link to {block.name}: {block.uri}] {block.description or ''}".rstrip())
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"[Contents of {resource.uri}]\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                texts.append(f"[Contents of {blob.uri}]\n{describe_binary(blob.mime_type, blob.blob)}")

    if (structured := result.structured_content) is not None and not _is_repeated(structured, texts):
        encoded = msgspec.json.encode(structured).decode()
        for data in (data for data in binaries if len(data) > 20):
            encoded = encoded.replace(data, "...")
        texts.append(encoded)
    return "\n".join(texts), tuple(images)


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Return whether the texts already hold the structured content.

    Servers send it as text too, and SDKs wrap a value that is not an object in one with a single field.
    """
    values = list(map(_parse_if_json, texts))
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    return bool(texts) and any(form in (*texts, *values, texts, values) for form in forms)


def _parse_if_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text
