"""Writes the request that a provider gets: translated from the client's API, and fitted to the model."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from wispgate.core.ids import digest
from wispgate.core.messages import Message, Prompt
from wispgate.core.profile import Profile
from wispgate.wire import history, json
from wispgate.wire.client_api import client_api_for
from wispgate.wire.effort import is_reasoning, nearest_effort
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, get_field, parse_raw, set_field
from wispgate.wire.history import SAFE_NAME
from wispgate.wire.provider_api import ProviderApi, Target, provider_api_for
from wispgate.wire.schemas import fit_schemas

HINT_FIELDS = (
    "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "reasoning.summary", "safety_identifier", "service_tier", "text.verbosity", "user", "verbosity",
)  # fmt: skip
"""Fields that can change an answer's cost, speed or length, but not what was asked."""
SAMPLING_FIELDS = (
    "frequency_penalty", "logit_bias", "logprobs", "min_p", "presence_penalty", "repetition_penalty", "seed",
    "stop", "stop_sequences", "temperature", "top_k", "top_logprobs", "top_p",
)  # fmt: skip
_NEUTRAL_VALUES: Mapping[str, Any] = {
    "temperature": 1, "top_p": 1, "n": 1, "frequency_penalty": 0, "presence_penalty": 0, "top_logprobs": 0,
    "parallel_tool_calls": True, "tool_choice": "auto", "modalities": ["text"],
    "response_format": {"type": "text"},
}  # fmt: skip
# Profiles use chat's words for these in every API.
_TOOL_CHOICES = {"any": "required", "tool": "function"}
_CHAT_ONLY = ("frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty", "seed", "stop")
_UNSAFE_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")


class EncodedRequest(Struct, frozen=True, gc=False):
    """A request that is ready for its provider, except for its output cap and credentials."""

    path: str
    body: bytes
    cap_field: str = ""
    real_names: dict[str, str] = {}
    """The real name of each tool that is sent under an alias."""
    dropped: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """The headers that the body needs. Each adds to any other header of its name."""

    def body_with_cap(self, cap: int | None) -> bytes:
        """Return the body with its output cap, added last because it depends on the size of the rest."""
        if cap is None or not self.cap_field:
            return self.body
        return b"%b,%b:%d}" % (self.body[:-1], json.encode(self.cap_field), cap)


def encode_prompt(prompt: Prompt, target: Target) -> EncodedRequest:
    """Write the provider's request. A conversation that needs no change is passed on unparsed."""
    api = provider_api_for(target.api)
    dropped = DroppedFields()
    aliases = _make_aliases((*prompt.client_tools, *(spec.name for spec in prompt.server_tools)))
    fields = _translate(prompt, api, target, dropped, has_aliases=bool(aliases))
    if prompt.server_tools:
        tools = [{"type": "function", "function": asdict(spec)} for spec in prompt.server_tools]
        fields["tools"] = _translate_field("tools", tools, api, target) + (fields.get("tools") or [])
    if prompt.tool_choice and fields.get("tools"):
        fields["tool_choice"] = _translate_field("tool_choice", prompt.tool_choice, api, target)
    if prompt.api != api.name and not fields.get("tools"):
        # The client's API allows these with nothing to choose from, and the provider's may not.
        fields.pop("tool_choice", None)
        fields.pop("parallel_tool_calls", None)
    if target.defaults:
        fields = _translate_defaults(prompt, api, target, dropped) | fields
    _fit_to_model(fields, prompt, api, target, dropped)
    for name in prompt.dropped:
        dropped.add_hint(name)
    dropped_names = dropped.check(prompt.model, may_drop=target.may_drop)

    if target.is_capped:
        fields = {name: value for name, value in fields.items() if name.lower() not in api.cap_fields}
    api.set_model(fields, target)
    if aliases:
        fields = parse_raw(fields)
        _rename_tools(api.tool_references(fields), aliases)
    return EncodedRequest(
        path=api.path_for(prompt, target),
        body=json.encode(fields),
        cap_field=api.cap_field_for(target.profile),
        real_names={alias: name for name, alias in aliases.items()},
        dropped=dropped_names,
        headers=api.headers_for(fields, target),
    )


def _translate(
    prompt: Prompt, api: ProviderApi, target: Target, dropped: DroppedFields, *, has_aliases: bool
) -> JsonObject:
    """Return the client's fields and its repaired conversation, in the provider's API."""
    fields = dict(prompt.fields)
    messages = prompt.messages
    if messages is None:
        if not (
            prompt.api != api.name
            or api.needs_rewriting(prompt, has_aliases)
            or history.needs_repair(fields.get(api.conversation_field), target.profile, api)
        ):
            return fields
        fields = parse_raw(fields)
        messages = client_api_for(prompt.api).read_conversation(fields)
    if prompt.api != api.name:
        common, preamble = client_api_for(prompt.api).to_common_fields(FieldReader(fields), dropped)
        fields = _from_common_fields(common, api, target, dropped)
        messages = preamble + messages
    if not target.sees_images:
        messages = [message for message in messages if (message.role, message.origin) != ("user", "tool")]
    repaired = history.repair(messages, target.profile, api)
    translated = [_translate_message(message, api, target, dropped) for message in repaired]
    api.write_conversation(fields, translated, target)
    return fields


def _from_common_fields(
    common: JsonObject, api: ProviderApi, target: Target, dropped: DroppedFields
) -> JsonObject:
    if not target.takes_effort and common.pop("reasoning_effort", None):
        dropped.add_hint("reasoning_effort")
    unread = FieldReader(common)
    native = api.from_common_fields(unread, target, dropped)
    unread.ignore_defaults(
        n=1, frequency_penalty=0, presence_penalty=0, logprobs=False, store=False, modalities=["text"]
    )
    dropped.add_remaining(unread, hints=HINT_FIELDS)
    return native


def _translate_message(message: Message, api: ProviderApi, target: Target, dropped: DroppedFields) -> Message:
    """Translate a message, unless it is in this API already and no other provider has signed it."""
    if message.api == api.name and message.signer in ("", target.provider):
        return message
    common = provider_api_for(message.api).to_common_message(message, dropped)
    return api.from_common_message(common, dropped)


def _translate_field(name: str, value: Any, api: ProviderApi, target: Target) -> Any:
    return api.from_common_fields(FieldReader({name: value}), target, DroppedFields())[name]


def _translate_defaults(
    prompt: Prompt, api: ProviderApi, target: Target, dropped: DroppedFields
) -> JsonObject:
    defaults = FieldReader(target.defaults)
    if prompt.max_output:
        defaults.take_present("max_tokens", "max_completion_tokens", "max_output_tokens")
    native = api.from_common_fields(defaults, target, dropped)
    for name in defaults.take_present(*_CHAT_ONLY):
        dropped.add_hint(name)
    return native | defaults.remaining


def _fit_to_model(
    fields: JsonObject, prompt: Prompt, api: ProviderApi, target: Target, dropped: DroppedFields
) -> None:
    """Change a request, by now in the provider's API, as the model's profile says."""
    if target.requested_cap not in (None, target.cap):
        for name in fields.keys() & api.cap_fields:
            fields[name] = target.cap
    api.fit_request(fields, prompt, target, dropped)
    _fit_effort(fields, prompt, api, target, dropped)
    defaults = target.defaults.keys() - prompt.fields.keys()
    _remove_unsupported(fields, target.profile, dropped, defaults=defaults)
    if target.cache_key:
        api.request_caching(fields, target)
    fit_schemas(fields, target.profile)
    api.rename_fields(fields, target.profile)


def _fit_effort(
    fields: JsonObject, prompt: Prompt, api: ProviderApi, target: Target, dropped: DroppedFields
) -> None:
    if target.profile.efforts is None or not target.effort:
        return
    lost_switch = prompt.api != api.name and client_api_for(prompt.api).has_thinking_switch
    given = get_field(fields, api.effort_field)
    effort = "none" if lost_switch and target.effort == "none" else given
    if isinstance(effort, str):
        nearest = nearest_effort(effort, target.profile)
        set_field(fields, api.effort_field, nearest)
        if given and not nearest:
            dropped.add_hint(api.effort_field)


def _remove_unsupported(
    fields: JsonObject, profile: Profile, dropped: DroppedFields, *, defaults: Container[str]
) -> None:
    """Remove the fields that the model's profile says it would refuse.

    `defaults` names the fields that came from the config. Of those, a sampling field is only a hint.
    """
    if not (profile.unsupported or profile.unsupported_with):
        return

    def remove(entry: str, beside: str = "") -> None:
        path = entry.partition("=")[0]
        if not _has_field(fields, entry):
            return
        if _is_requested(fields, path):
            if path in HINT_FIELDS or (path in defaults and path in SAMPLING_FIELDS):
                dropped.add_hint(entry)
            else:
                dropped.add(entry, beside)
        set_field(fields, path, None)

    for entry in profile.unsupported:
        remove(entry)
    for other, entries in profile.unsupported_with.items():
        is_chosen = _is_requested(fields, other) and other not in defaults
        if other in SAMPLING_FIELDS and not is_chosen:
            # Of two fields that clash, the one that the client doesn't care about gives way.
            if any(_has_field(fields, entry) for entry in entries):
                remove(other)
        elif is_reasoning(fields, profile) if other == "reasoning" else _is_requested(fields, other):
            for entry in entries:
                remove(entry, other)


def _has_field(fields: Mapping[str, Any], entry: str) -> bool:
    """True if the request has the entry: a field's path, or `PATH=VALUE`. An object's value is its `type`."""
    path, _, wanted = entry.partition("=")
    if path.partition(".")[0] not in fields:
        return False
    value = get_field(fields, path)
    value = value.get("type") if isinstance(value, dict) else value
    kind = f"{value:g}" if isinstance(value, float) else str(value).lower()
    return not wanted or wanted == (_TOOL_CHOICES.get(kind, kind) if path == "tool_choice" else kind)


def _is_requested(fields: Mapping[str, Any], entry: str) -> bool:
    """True if the field is there, with a value that differs from leaving it out."""
    path = entry.partition("=")[0]
    value = get_field(fields, path) if _has_field(fields, entry) else None
    if path in _NEUTRAL_VALUES:
        return value not in (None, _NEUTRAL_VALUES[path])
    return value is not False and value not in (None, {}, [])


def _make_aliases(names: Iterable[str]) -> dict[str, str]:
    """Return a safe alias for each tool name that providers would refuse."""
    unsafe = (name for name in names if not SAFE_NAME.fullmatch(name))
    return {name: f"{_UNSAFE_CHARACTER.sub('_', name)[:55]}_{digest(name)[:8]}" for name in unsafe}


def _rename_tools(references: Iterable[Any], new_names: Mapping[str, str]) -> None:
    for reference in references:
        if isinstance(reference, dict) and isinstance(name := reference.get("name"), str):
            reference["name"] = new_names.get(name, name)
