"""Reads a client's Responses request."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, to_builtins
from msgspec.structs import replace

from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Prompt
from wispgate.core.picks import Filter, Pick
from wispgate.wire import json
from wispgate.wire.fields import plain, present
from wispgate.wire.request import Count, Function, Request, decoders, hosted_fields, is_set
from wispgate.wire.responses import tools

_NEED_A_RUN = ("item_reference", "mcp_approval_response")


class _Approvals(Struct, omit_defaults=True):
    always: Filter | None = None
    never: Filter | None = None


class _Typed(Struct):
    type: str = "text"


class _Tool(Struct):
    type: str
    server_label: str | None = None
    allowed_tools: tuple[str, ...] | Filter | None = None
    require_approval: Literal["always", "never"] | _Approvals | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    tools: list[dict[str, Any]] | None = None


class _Text(Struct):
    format: _Typed | None = None


class ResponsesRequest(Request):
    REQUIRED = ("model",)
    STATEFUL = ("conversation", "prompt", "background_options")
    DECODERS = decoders(
        input=str | list[_Item] | None,
        instructions=str | None,
        max_output_tokens=Count | None,
        tools=list[_Tool] | None,
        tool_choice=str | dict[str, Raw] | None,
        text=_Text | None,
        store=bool | None,
        background=bool | None,
        previous_response_id=str | None,
        metadata=Annotated[dict[str, str], Meta(max_length=16)] | None,
    )

    _tools: list[tools.Tool]

    def run_obstacle(self, *, is_gated: bool) -> GatewayError | None:
        if is_gated and is_set(self.prompt.fields, "max_tool_calls"):
            return bad_request("`max_tool_calls` can't limit server tools. A policy can.", "max_tool_calls")
        return (tools.name_clash(self._tools) or super().run_obstacle(is_gated=True)) if is_gated else None

    def inherit(self, earlier: list[tools.Tool]) -> None:
        """Counts an earlier response's tools among this request's, so that they pass the same checks."""
        self._tools = [*self._tools, *earlier]
        self.functions = _functions(self._tools)
        prompt, others = self.prompt, [tool for tool in earlier if not tool.function]
        self.prompt = replace(
            prompt,
            client_tools=tuple(function.name for function in self.functions),
            other_tools=(*prompt.other_tools, *(tool.type for tool in others)),
            hosted_tools=(*prompt.hosted_tools, *(tool.type for tool in others if tool.is_hosted)),
        )

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        items = given if isinstance(given := known.get("input"), list) else []
        kinds = {item.type or ("message" if item.role else "item_reference") for item in items}
        previous, store = known.get("previous_response_id"), known.get("store") is not False
        if not (given or previous):
            raise bad_request("The request needs `input`.", "input")
        self.background = bool(known.get("background"))
        if self.background and not store:
            raise bad_request("A background response is fetched later, so it needs `store`.", "store")

        servers = [tool for tool in known.get("tools") or () if tool.type == "mcp"]
        if servers:
            # Their addresses and credentials go no further.
            fields["tools"] = Raw(
                json.encode([each for each in plain(fields["tools"]) if each["type"] != "mcp"])
            )
        brought = [tool for item in items if item.type != "mcp_list_tools" for tool in item.tools or ()]
        self._tools = tools.flatten([*(plain(fields.get("tools")) or ()), *brought])
        self.functions = _functions(self._tools)
        # One inside an item or a namespace can't be withdrawn, so it needs its grant.
        listed = Counter(tool.type for tool in known.get("tools") or ())
        everywhere = Counter(tool.type for tool in self._tools)
        unasked = tools.offered_unasked(fields)
        self.optional_tools = tuple(kind for kind in unasked if 0 < listed[kind] == everywhere[kind])
        self.needs_run = store or bool(previous or servers or kinds.intersection(_NEED_A_RUN))
        self.has_listed = bool(previous) or "mcp_list_tools" in kinds
        others = [tool for tool in self._tools if not tool.function]
        for name in ("store", "background", "previous_response_id", "metadata"):
            fields.pop(name, None)
        kept = {"store": store, "background": self.background, "metadata": known.get("metadata") or {}}
        text = known.get("text")
        return Prompt(
            api="responses",
            model=known["model"],
            stream=bool(known.get("stream")),
            fields=fields,
            client_tools=tuple(function.name for function in self.functions),
            other_tools=tuple(tool.type for tool in others if tool.type not in self.optional_tools),
            hosted_tools=(*(tool.type for tool in others if tool.is_hosted), *hosted_fields(fields)),
            forces_tool=known.get("tool_choice") not in (None, "auto", "none"),
            structured=bool(text and text.format and text.format.type != "text"),
            max_output=known.get("max_output_tokens"),
            has_parts=bool(items),
            ignores_approval_requests=tools.is_from_codex(fields),
            picks=tuple(map(_pick, servers)),
            kept=kept | {"previous_response_id": previous, "tools": list(map(_shown, servers))},
        )


def function_of(tool: dict[str, Any]) -> Function | None:
    is_function = tool["type"] == "function"
    return Function(tool["name"], tool.get("description"), tool.get("parameters")) if is_function else None


def _functions(declared: list[tools.Tool]) -> list[Function]:
    """Returns the client's tools, each as the function that a model and a policy see."""
    definitions = filter(None, (tool.function for tool in tools.by_name(declared).values()))
    return [Function(each["name"], each.get("description"), each.get("parameters")) for each in definitions]


def _pick(server: _Tool) -> Pick:
    if not server.server_label:
        raise bad_request("A tool of type `mcp` needs a `server_label`.", "tools")
    allowed, asked = server.allowed_tools, server.require_approval
    rules = asked if isinstance(asked, _Approvals) else _Approvals(Filter() if asked == "always" else None)
    return Pick(
        server.server_label,
        allowed if isinstance(allowed, Filter) else Filter(allowed),
        rules.always,
        rules.never,
    )


def _shown(server: _Tool) -> dict[str, Any]:
    asked = present(allowed_tools=server.allowed_tools, require_approval=server.require_approval)
    return {"type": "mcp", "server_label": server.server_label, **to_builtins(asked)}
