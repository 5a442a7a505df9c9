"""What a Responses request asks of its run: an earlier response to go on from, and servers to use."""

from msgspec.structs import replace

from wispgate.api.http.context import Visit
from wispgate.api.inference.dispatch import Asking
from wispgate.api.inference.responses.stored import Stored
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.messages import Block, Message, Prompt
from wispgate.core.picks import OWN
from wispgate.runs.approvals import notices
from wispgate.runs.gate import stubs
from wispgate.runs.intake.idempotency import Request
from wispgate.runs.journal import messages
from wispgate.runs.state import events as ev
from wispgate.wire.responses import tools
from wispgate.wire.responses.request import ResponsesRequest


async def take_up_previous(asking: Asking, asked: ResponsesRequest) -> Stored | None:
    """Finds the response that the request goes on from, and adds the tools that its items brought in.

    Unlike those in `tools`, they stay declared.
    """
    visit = asking.visit
    if not (previous_id := asked.prompt.kept["previous_response_id"]):
        return None
    previous = await Stored.find(visit, previous_id)
    if previous.run.owner != visit.caller.owner:
        raise not_found("response", previous_id)
    asked.inherit(tools.declared_in({"input": previous.prompt.fields.get("input")}))
    asking.stubs = stubs.among(asked.functions, visit.gateway.catalogue, visit.caller)
    return previous


async def complete(visit: Visit, request: Request, previous: Stored | None, *, has_listed: bool) -> Request:
    prompt = await _with_servers(visit, request.prompt, has_listed=has_listed)
    request = replace(request, prompt=prompt)
    if request.background:
        # Its client asks later, so it never counts as gone.
        request = replace(request, hold_until=visit.arrived + visit.gateway.config.settings.runs.retention)
    if not previous:
        return request
    run = previous.run
    is_answer = any(message.role == "tool" for message in request.messages)
    if run.status == "running" and not is_answer:
        raise GatewayError(409, "response_in_progress", f"The response {previous.id} has not ended yet.")
    if not is_answer and previous.was_answered:
        message = f"The calls of {previous.id} were answered. Go on from the response that followed."
        raise GatewayError(409, "response_superseded", message)
    # One message stands for the run's rounds, as it does for a client that keeps only text.
    last = run.events[-1]
    notice = last.notice if isinstance(last, ev.Parked) and last.notice else notices.write(run.id, [], [])
    history = await messages.load(visit.gateway.store, run.asked.history)
    stand_in = Message("assistant", notice, run_id=run.id)
    if declaring := previous.prompt.fields.get("input"):
        fields = prompt.fields | {"input": [*declaring, *prompt.fields.get("input", ())]}
        prompt = replace(prompt, fields=fields)
    return replace(request, prompt=prompt, before=tuple(history), messages=[stand_in, *request.messages])


async def _with_servers(visit: Visit, prompt: Prompt, *, has_listed: bool) -> Prompt:
    catalogue = visit.gateway.catalogue
    known, labels = catalogue.labels_for(visit.caller), [pick.label for pick in prompt.picks]
    for label in labels:
        if label not in known:
            message = (
                f"There is no server {label[:100]!r} for this credential, and a request can't add one. "
                f"It may use: {', '.join(known) or 'none'}."
            )
            raise bad_request(message, "tools")
        if labels.count(label) > 1:
            raise bad_request(f"The server {label!r} is among `tools` twice.", "tools")
    match prompt.fields.get("tool_choice"):
        case {"type": "mcp", "server_label": str(label), "name": str(name)}:
            choice = {"type": "function", "name": name if label == OWN else f"{label}__{name}"}
            prompt.fields["tool_choice"] = choice
        case {"type": "mcp"}:
            prompt.fields["tool_choice"] = "required"
    if has_listed or not labels:
        return prompt
    listings: dict[str, list[Block]] = {label: [] for label in labels}
    for tool in await catalogue.offered(visit.caller, prompt.picks):
        label, name = catalogue.label_of(tool.spec.name)
        about = {"name": name, "description": tool.spec.description, "input_schema": tool.spec.parameters}
        listings[label].append(about | {"annotations": {"readOnlyHint": tool.tier == "read"}})
    opening = (
        {"type": "mcp_list_tools", "server_label": label, "tools": tools} for label, tools in listings.items()
    )
    return replace(prompt, opening=tuple(opening))
