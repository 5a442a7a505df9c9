"""Writes the request that a provider gets, translating it if the client spoke another API."""

from collections.abc import Iterable

from msgspec import Struct

from wispgate.core.messages import Message, Prompt, ToolSpec
from wispgate.wire import history, json, names
from wispgate.wire.caching import ask_for_caching, caching_headers
from wispgate.wire.codec import Codec, Object, Target, codec_of
from wispgate.wire.effort import EFFORT_FIELDS, nearest_effort
from wispgate.wire.fields import Fields, Losses, field_at, plain, set_field
from wispgate.wire.schemas import fit_schemas
from wispgate.wire.unsupported import HINTS, remove_unsupported

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CHAT_ONLY = ("frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty", "seed", "stop")


class Outgoing(Struct, frozen=True, gc=False):
    path: str
    body: bytes
    cap_field: str = ""
    real_names: dict[str, str] = {}
    """Of each tool that goes under an alias."""
    dropped: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """Those that the body needs. Each adds to any other header of its name."""

    def with_cap(self, cap: int | None) -> bytes:
        """Added afterwards, because the cap depends on the size of the rest."""
        if cap is None or not self.cap_field:
            return self.body
        return b"%b,%b:%d}" % (self.body[:-1], json.encode(self.cap_field), cap)


def encode_prompt(prompt: Prompt, target: Target) -> Outgoing:
    source, codec, losses = codec_of(prompt.api), codec_of(target.api), Losses()
    fields, messages = dict(prompt.fields), prompt.messages
    aliases = names.aliases((*prompt.client_tools, *(spec.name for spec in prompt.server_tools)))
    if messages is None and (
        source is not codec
        or codec.needs_rewriting(prompt, bool(aliases))
        or history.needs_repair(fields.get("input" if prompt.api == "responses" else "messages"), target)
    ):
        messages = source.take_conversation(fields := plain(fields))
    if messages is not None:
        if source is not codec:
            fields, preamble = _translate(fields, source, codec, target, losses)
            messages = preamble + messages
        seen = [
            each for each in messages if target.sees_images or (each.role, each.origin) != ("user", "tool")
        ]
        repaired = history.repair(seen, target)
        codec.put_conversation(fields, [_in_words_of(target, each, losses) for each in repaired], target)
    if prompt.server_tools:
        _offer(fields, prompt.server_tools, codec, target)
    if prompt.tool_choice and fields.get("tools"):
        _choose(fields, prompt.tool_choice, codec, target)
    if source is not codec and not fields.get("tools"):
        # The client's API allows these with nothing to choose from, and the provider's may not.
        fields = {
            name: value
            for name, value in fields.items()
            if name not in ("tool_choice", "parallel_tool_calls")
        }
    if target.defaults:
        fields = _defaults(prompt, codec, target, losses) | fields
    _fit_to_model(fields, prompt, codec, target, losses)
    for name in prompt.dropped:
        losses.hint(name)
    dropped = losses.settle(prompt.model, may_drop=target.may_drop)

    if target.is_capped:
        fields = {name: value for name, value in fields.items() if name.lower() not in codec.cap_fields}
    # Last, because a server that ignores letter case lets the last of `Model` and `model` win.
    fields.pop("model", None)
    fields["model"] = target.model

    if aliases:
        names.rename(codec.tool_namers(fields := plain(fields)), aliases)
    cap_field = target.profile.max_tokens_field if target.api == "chat" else None
    real_names = {alias: name for name, alias in aliases.items()}
    headers = caching_headers(target)
    if target.api == "messages" and field_at(fields, "thinking.block_binding"):
        headers["anthropic-beta"] = _BINDING_BETA
    body = json.encode(fields)
    return Outgoing(codec.path, body, cap_field or codec.cap_fields[0], real_names, dropped, headers)


def _fit_to_model(fields: Object, prompt: Prompt, codec: Codec, target: Target, losses: Losses) -> None:
    """Changes a request, by now in the provider's API, as the model's profile says."""
    if target.asked_cap not in (None, target.cap):
        for name in fields.keys() & codec.cap_fields:
            fields[name] = target.cap
    codec.finish(fields, prompt, target, losses)
    _fit_effort(fields, prompt, target, losses)
    remove_unsupported(fields, target.profile, losses, defaults=target.defaults.keys() - prompt.fields.keys())
    if target.cache_key:
        ask_for_caching(fields, target)
    fit_schemas(fields, target.profile)
    for name in target.profile.renamed.keys() & fields.keys() if target.api == "chat" else ():
        fields[target.profile.renamed[name]] = fields.pop(name)


def _fit_effort(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    if target.profile.efforts is None or not target.effort:
        return
    path = EFFORT_FIELDS[target.api]
    # Messages turns thinking off in a field of its own, which the other APIs lack.
    turns_off = target.effort == "none" and prompt.api == "messages" != target.api
    given = field_at(fields, path)
    if isinstance(effort := "none" if turns_off else given, str):
        set_field(fields, path, nearest := nearest_effort(effort, target.profile))
        if given and not nearest:
            losses.hint(path)


def _translate(
    fields: Object, source: Codec, codec: Codec, target: Target, losses: Losses
) -> tuple[Object, list[Message]]:
    common, preamble = source.common_fields(Fields(fields), losses)
    if not target.takes_effort and common.pop("reasoning_effort", None):
        losses.hint("reasoning_effort")
    own = codec.own_fields(left := Fields(common), target, losses)
    left.ignore(
        n=1, frequency_penalty=0, presence_penalty=0, logprobs=False, store=False, modalities=["text"]
    )
    losses.leave(left, hints=HINTS)
    return own, preamble


def _in_words_of(target: Target, message: Message, losses: Losses) -> Message:
    if message.api == target.api and message.signer in ("", target.provider):
        return message
    return codec_of(target.api).own_message(codec_of(message.api).common_message(message, losses), losses)


def _offer(fields: Object, specs: Iterable[ToolSpec], codec: Codec, target: Target) -> None:
    tools = [
        {
            "type": "function",
            "function": {"name": spec.name, "description": spec.description, "parameters": spec.parameters},
        }
        for spec in specs
    ]
    own = codec.own_fields(Fields({"tools": tools}), target, Losses())
    fields["tools"] = own["tools"] + (fields.get("tools") or [])


def _choose(fields: Object, choice: str, codec: Codec, target: Target) -> None:
    fields["tool_choice"] = codec.own_fields(Fields({"tool_choice": choice}), target, Losses())["tool_choice"]


def _defaults(prompt: Prompt, codec: Codec, target: Target, losses: Losses) -> Object:
    left = Fields(target.defaults)
    if prompt.max_output:
        left.some("max_tokens", "max_completion_tokens", "max_output_tokens")
    own = codec.own_fields(left, target, losses)
    for name in left.some(*_CHAT_ONLY):
        losses.hint(name)
    return own | left.rest
