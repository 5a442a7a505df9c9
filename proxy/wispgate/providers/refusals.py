"""Learns from a provider's refusal what its model's profile should have said.

Models change faster than the built-in profiles. Each remedy here is a change to the profile, so that the
call can be tried again with it, and an operator can put the same change into the config.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import Problem
from wispgate.core.profile import Api, Profile
from wispgate.providers.routing import Deployment
from wispgate.wire import json
from wispgate.wire.effort import is_reasoning
from wispgate.wire.fields import get_field
from wispgate.wire.provider_api import provider_api_for
from wispgate.wire.provider_errors import is_quoted
from wispgate.wire.translation import HINT_FIELDS, SAMPLING_FIELDS

_COMMON_WORDS = ("metadata", "prediction", "seed", "stop", "user")
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_WANTS_NEWER_CAP = "'max_completion_tokens' instead"
_MAX_TRIES = 8
_MAX_REMEMBERED = 10_000
# A provider may begin to take a field, and a refusal may have had a cause that its words left out.
_REMEMBERED_SECONDS = 3600


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_UNSUPPORTED = _any_of(
    r"unsupported (parameter|field|argument)", r"(not|n't) (currently )?support", r"is unsupported",
    r"unknown (name|parameter|field)", r"unrecognized", r"extra.{0,20}(not permitted|forbidden)",
    "deprecated",
)  # fmt: skip
_ABOUT_THIS_REQUEST = _any_of(
    r"\b(values?|only|range|between|must|when|while|unless|both|together|greater|less)\b",
    r"\bwith (?!this model|the model|model)",
)
_WANTS_RESPONSES = _any_of(r"use /v1/responses")
_RESPONSES_ONLY = _any_of(r"only supported in (/?v1/responses|the responses api)")
_BAD_SIGNATURE = _any_of(
    r"invalid .?signature", r"bound to a different conversation",
    r"encrypted.content.{0,80}(verified|decrypt)", r"invalid_encrypted_content",
    r"(corrupted|invalid) thought.signature", "thought.signature is not valid",
)  # fmt: skip
_SYSTEM_NOT_FIRST = _any_of(
    "system message must be at the beginning", r"role .system. (after|is not supported)"
)
_NO_PREFILL = _any_of(
    "not support assistant message prefill", "ending with a model turn", "expected last role"
)
_BAD_SCHEMA = _any_of("at the top level", "schema missing (items|properties)", "is not a 'regex'")
_CAP_LIMIT = _any_of(
    r"supports at most (\d{1,9})", r"> (\d{1,9}), which is the maximum", r"\[1, ?(\d{1,9})\]",
    r"(?:less than or equal to|<=|not exceed|no more than) `?(\d{1,9})", r"max_model_len=(?:\w+=)?(\d{1,9})",
    r"maximum allowed for model \S+ \((\d{1,9})\)",
)  # fmt: skip
# Each gives the context window and the input, for a cap that doesn't fit beside it.
_CONTEXT_LEFT = (
    _any_of(r"\(\d+ > (?P<window>\d{1,9}) - (?P<input>\d{1,9})\)"),
    _any_of(r"context limit: (?P<input>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})"),
    _any_of(r"context length is (?P<window>\d{1,9}).{0,120}prompt contains (?P<input>\d{1,9}) input"),
    _any_of(
        r"context length is (?P<window>\d{1,9}).{0,80}\((?P<input>\d{1,9}) in the messages, \d+ in the comp"
    ),
)
# With less room than this, the conversation is what is too long, and its client should be told so.
_MIN_USEFUL_CAP = 1024


@dataclass(frozen=True, slots=True)
class Remedy:
    """A change to a model's profile under which a refused request may be accepted."""

    settings: dict[str, Any]
    """Keys of a profile. `unsupported` and `unsupported_with` add to what the profile has."""
    drops: str = ""
    """The field of the client's that is lost by it, so that it needs `drop_params`."""
    is_lasting: bool = False
    """Whether it is a fact about the model, and not about one request."""


RepairObserver = Callable[[str, list[Remedy]], None]
"""Takes a model's name, and the remedies that repaired a call to it."""


@dataclass(frozen=True, slots=True)
class RefusedRequest:
    """A request as its provider got it."""

    api: Api
    fields: dict[str, Any]
    profile: Profile


class Repairs:
    """Tracks one call's remedies. Each is kept only if the refusal that led to it doesn't come again."""

    def __init__(self) -> None:
        self.applied: list[Remedy] = []
        self._tried: list[dict[str, Any]] = []
        self._last: RefusedRequest | None = None

    def find_next(self, problem: Problem, request: RefusedRequest) -> Remedy | None:
        """Add a remedy for this refusal to `applied` and return it, if there is an untried one."""
        still_needed = _find_remedies(problem, self._last) if self._last else ()
        if any(remedy.settings == self._tried[-1] for remedy in still_needed):
            self.applied.pop()
        for remedy in _find_remedies(problem, request) if len(self._tried) < _MAX_TRIES else ():
            changes = settings_for(request.profile, [remedy]).items()
            is_new = any(getattr(request.profile, key) != value for key, value in changes)
            if is_new and remedy.settings not in self._tried:
                self.applied.append(remedy)
                self._tried.append(remedy.settings)
                self._last = request
                return remedy
        return None


def settings_for(profile: Profile, remedies: Iterable[Remedy]) -> dict[str, Any]:
    """Return the keys that these remedies change in a profile, as a config would have to give them."""
    settings: dict[str, Any] = {}
    for key, value in (item for remedy in remedies for item in remedy.settings.items()):
        known = settings.get(key, getattr(profile, key))
        if key == "unsupported":
            value = list(dict.fromkeys(known + value))
        elif key == "unsupported_with":
            value = known | {name: list(dict.fromkeys(known.get(name, []) + value[name])) for name in value}
        elif key == "output_limit":
            value = min(value, known or value)
        settings[key] = value
    return settings


def with_remedies(deployment: Deployment, remedies: Iterable[Remedy]) -> Deployment:
    profile = deployment.model.profile
    changed = replace(profile, **settings_for(profile, remedies))
    return replace(deployment, model=replace(deployment.model, profile=changed))


def _find_remedies(problem: Problem, request: RefusedRequest) -> Iterator[Remedy]:
    api = request.api
    sent = request.fields
    # Groq suggests a field of a like name, which is innocent.
    text = re.sub(r"did you mean \S+", "", problem.message[:2000])

    def remedy_if(pattern: re.Pattern[str], **settings: Any) -> Iterator[Remedy]:
        # Providers quote requests, so a caller could write the very words that are looked for.
        if found := pattern.search(text):
            yield Remedy(settings, is_lasting=not is_quoted(found[0], json.encode(sent)))

    if api == "chat":
        yield from remedy_if(_RESPONSES_ONLY, apis=["responses"])
    if problem.status not in (400, 422):
        return
    if api == "chat" and sent.get("tools") and sent.get("reasoning_effort"):
        yield from remedy_if(_WANTS_RESPONSES, tools_need_responses="with-effort")
    elif api == "chat" and sent.get("tools"):
        yield from remedy_if(_WANTS_RESPONSES, tools_need_responses="when-reasoning", reasons_by_default=True)
    yield from remedy_if(_SYSTEM_NOT_FIRST, system_messages="one" if api == "chat" else "leading")
    yield from remedy_if(_NO_PREFILL, prefill=False)
    if request.profile.schemas in ("any", "object"):
        yield from remedy_if(_BAD_SCHEMA, schemas="complete")
    if _BAD_SIGNATURE.search(f"{problem.code} {text}"):
        yield Remedy({"reasoning_back": "never"})
    yield from _cap_remedies(text, request)
    param = problem.param if problem.param and re.split(r"[.\[]", problem.param)[0] in sent else None
    yield from _field_remedies(text, param, request)


def _cap_remedies(text: str, request: RefusedRequest) -> Iterator[Remedy]:
    """Rename or lower the output cap. It is never left out."""
    sent = request.fields
    name = next((field for field in _CAP_FIELDS if isinstance(sent.get(field), int)), None)
    if not name:
        return
    # A server that ignores the newer name would be left with no cap, so a profile's own choice stands.
    may_rename = (request.api, name, request.profile.max_tokens_field) == ("chat", "max_tokens", None)
    if may_rename and _WANTS_NEWER_CAP in text and not is_quoted(_WANTS_NEWER_CAP, json.encode(sent)):
        yield Remedy({"max_tokens_field": "max_completion_tokens"}, is_lasting=True)
    limit = 0
    if sizes := next(filter(None, (pattern.search(text) for pattern in _CONTEXT_LEFT)), None):
        room = int(sizes["window"]) - int(sizes["input"])
        limit = room if room >= _MIN_USEFUL_CAP else 0
    elif any(field in text for field in _CAP_FIELDS) and (stated := _CAP_LIMIT.search(text)):
        limit = int(next(filter(None, stated.groups())))
    if 0 < limit < sent[name]:
        yield Remedy({"output_limit": limit})


def _field_remedies(text: str, param: str | None, request: RefusedRequest) -> Iterator[Remedy]:
    """Leave out an optional field that the refusal mentions."""
    sent = request.fields
    profile = request.profile
    mentions = partial(_mentions_field, text, param)
    if profile.caching != "implicit" and mentions(profile.caching.replace("breakpoints", "cache_control")):
        yield Remedy({"caching": "implicit"})
    options = sent.get("stream_options")
    if options and mentions("stream_options"):
        # A call is charged by the usage that `include_usage` asks for, so the client's own options go first.
        if own := [f"stream_options.{name}" for name in options if name != "include_usage"]:
            yield Remedy({"unsupported": own}, "stream_options")
        else:
            yield Remedy({"stream_options": False}, "stream_options", _is_unsupported(text, None, sent))
    path = provider_api_for(request.api).effort_field
    effort = get_field(sent, path)
    if effort and (mentions(path) or re.search("not support thinking|thinking level", text, re.IGNORECASE)):
        yield Remedy({"efforts": []}, path, _is_unsupported(text, effort, sent))
    for path in (*HINT_FIELDS, *SAMPLING_FIELDS):
        own_name = profile.renamed.get(path, path)
        value = get_field(sent, own_name)
        if value is None or not mentions(own_name):
            continue
        # OpenAI says the same of a field that it takes when the model isn't reasoning.
        is_conditional = path in SAMPLING_FIELDS and is_reasoning(sent, profile)
        yield Remedy(
            {"unsupported_with": {"reasoning": [path]}} if is_conditional else {"unsupported": [path]},
            # The gateway asks for summaries itself, and OpenAI refuses them to unverified organizations.
            drops="" if path == "reasoning.summary" else path,
            is_lasting=_is_unsupported(text, value, sent),
        )


def _mentions_field(text: str, param: str | None, path: str) -> bool:
    """True if a refusal is about this field. One that is also a common word must be shown as a field."""
    if param:
        return param == path or param.startswith((f"{path}.", f"{path}["))
    name = re.escape(path).replace("_", "_?")  # xAI writes names in camel case.
    if path in _COMMON_WORDS:
        before = "name|parameter|field|property|argument|supplied|body|model|object"
        name = rf"^\W?{name}|(?:{before})\W{{1,6}}{name}|{name}(?=['`\"] is)"
    return bool(re.search(rf"(?<!\w)(?:{name})\b", text, re.IGNORECASE))


def _is_unsupported(text: str, value: Any, sent: dict[str, Any]) -> bool:
    """True if a refusal says that the model doesn't take the field, whatever its value."""
    found = _UNSUPPORTED.search(text)
    is_about_value = isinstance(value, str | dict | list) and any(
        isinstance(item, str) and re.search(rf"(?<!\w){re.escape(item[:100])}(?!\w)", text, re.IGNORECASE)
        for item in ([value] if isinstance(value, str) else list(value)[:20])
    )
    return bool(
        found
        and not (is_quoted(found[0], json.encode(sent)) or is_about_value or _ABOUT_THIS_REQUEST.search(text))
    )


class LearnedRemedies:
    """Remembers the lasting remedies that have worked in this process, by deployment."""

    def __init__(self) -> None:
        self._learned: OrderedDict[tuple[str, int], tuple[list[Remedy], float]] = OrderedDict()

    def apply(self, deployment: Deployment) -> Deployment:
        known = self._known(deployment) if self._learned else None
        return with_remedies(deployment, known) if known else deployment

    def add(self, deployment: Deployment, remedies: list[Remedy]) -> None:
        known = self._known(deployment)
        if new := [remedy for remedy in remedies if remedy.is_lasting and remedy not in known]:
            self._learned[deployment.key] = known + new, time.monotonic() + _REMEMBERED_SECONDS
            if len(self._learned) > _MAX_REMEMBERED:
                self._learned.popitem(last=False)

    def _known(self, deployment: Deployment) -> list[Remedy]:
        remedies, until = self._learned.get(deployment.key, ([], 0))
        return remedies if time.monotonic() < until else []
