"""Classifies a provider's error, in any API's shape, and turns it into the gateway's own.

Statuses alone mislead: an empty account may be a 400, 402, 403 or 429, and a flagged prompt a 403. So an
error's codes and words decide whether another deployment is tried, and whether the client may read it.

Providers quote requests, so words that also stand in the request prove nothing. Nor are they surely false,
since a client could send them to unmask a real error. They never make an outage, and are never passed on.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from wispgate.core.errors import GatewayError
from wispgate.wire import json
from wispgate.wire.errors import CONTEXT_OVERFLOW
from wispgate.wire.json import DECODE_ERRORS

BILLING_ERROR = "provider_billing"
"""The code of an error about the account's credit or spending limit."""
_FORWARDED_STATUSES = frozenset({400, 413, 422, 429, 503, 504})
# An error under HTTP 200 has only its code or type to say what kind it is.
_STATUS_BY_WORD = {
    401: re.compile("auth|api_key|permission"),
    429: re.compile("rate_limit|quota|resource_exhausted|too_many_requests"),
    400: re.compile("invalid|bad_request|context_length|tool_use_failed|image"),
    503: re.compile("overloaded|unavailable"),
}
_OVERLOADED = 529
_INVALID = (400, 422)
_ASCII_ESCAPE = re.compile(rb"\\u00([2-7][0-9a-fA-F])")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


_BILLING_CODES = _any_of(
    "insufficient_(quota|balance|credits)|credit_balance|billing|payment_required",
    "(spend|usage)_limit",  # OpenAI, Anthropic
    "exceeded_current_quota",  # Moonshot
    "blocked_api_access",  # Groq
    "arrearage",  # DashScope
    "budget_exceeded",  # LiteLLM
)
_QUOTA_WORDS = _any_of("you exceeded your current quota")
_BILLING_WORDS = _any_of(
    "your credit balance is too low|you have reached your specified (workspace )?API usage limits",
    "this organization has been disabled",  # Anthropic, like the two above
    _QUOTA_WORDS.pattern,  # OpenAI
    "used all available credits|doesn't have any credits",  # xAI
    "prepayment credits are depleted|exceeded its (monthly )?spending cap",  # Gemini
    "Gemini API free tier is not available",
    "key limit exceeded",  # OpenRouter
    "insufficient (account )?(balance|credits|funds)",
)
# Gemini and xAI report a bad key as a 400.
_KEY_CODES = _any_of("^(api_key_invalid|invalid_api_key)$")
_KEY_WORDS = _any_of("incorrect API key provided|API key (not valid|expired)|please pass a valid API key")
_MODERATION_CODES = _any_of(
    "content_policy|policy_?violation|content_filter$|^(bio|cyber)_policy$|^moderation_blocked$",
    "^refusal$",  # OpenRouter
    "data_?inspection_?failed",  # DashScope
)
_MODERATION_WORDS = _any_of(
    "requires moderation|^request blocked: (prompt injection|content filter)",  # OpenRouter
    "content violates usage guidelines",  # xAI
    "blocked by content filtering policy",  # Anthropic
    "violating our usage policy|as a result of (our|the) safety system",  # OpenAI
    "content management policy",  # Azure
)
_OVERFLOW_CODES = _any_of("context_(length|window)_exceeded|exceed_context_size")
_OVERFLOW_WORDS = _any_of(
    "prompt is too long|exceed context limit",  # Anthropic
    "maximum context length",  # OpenAI, OpenRouter, DeepSeek, Mistral, vLLM
    "exceeds the context window|input tokens exceed the configured limit",  # OpenAI
    "exceeds the maximum number of tokens allowed",  # Gemini
    "maximum prompt length is",  # xAI
    "reduce the length of the messages",  # Groq, Cerebras
    "longer than the (model's context|maximum model) length|`max_new_tokens` must be",  # Together, vLLM
    "exceeded model token limit",  # Moonshot
    "exceeds the available context size",  # llama.cpp
    "exceeded max context length|input length exceeds the context length",  # Ollama
    "greater than the context length",  # LM Studio
    r"input is too long for requested model|prompt tokens \(\d+\) exceed model maximum",  # Bedrock
    "range of input length should be",  # DashScope
)
_LITELLM_PREFIX = re.compile(r'litellm\.\w+: \w+ - (.{0,100}?"message": ?")?')
_RETRY_WORDS = re.compile(r"Please retry in ([0-9]{1,9}(?:\.[0-9]+)?)s")
_XAI_ACCOUNT = re.compile(r"(Team|API key ID): [\w-]+,? ?")


class UnknownKeyError(GatewayError):
    """The provider doesn't know the key at all."""


@dataclass(frozen=True)
class _ErrorReport:
    """A provider's error, together with the upstream error that OpenRouter wraps in it."""

    status: int
    layers: list[dict[str, Any]]
    """The error's fields, then those of its cause."""
    request: bytes
    """The body that was sent."""

    @property
    def messages(self) -> list[str]:
        texts = [layer.get("message") or layer.get("detail") for layer in self.layers]
        texts += [detail.get("_errors") for detail in self.details()]  # Venice names a field only here.
        return [str(text) for text in texts if text]

    @property
    def message(self) -> str:
        return ": ".join(dict.fromkeys(self.messages)) or "no reason given"

    def text_field(self, name: str) -> str | None:
        values = (layer.get(name) for layer in self.layers)
        return next((value for value in values if isinstance(value, str) and value), None)

    def details(self) -> list[dict[str, Any]]:
        """Return the objects in which providers nest finer codes."""
        nested = [layer.get(name) for layer in self.layers for name in ("metadata", "details", "innererror")]
        flat = [detail for value in nested for detail in (value if isinstance(value, list) else [value])]
        return [detail for detail in flat if isinstance(detail, dict)]

    def has_code(self, codes: re.Pattern[str]) -> bool:
        names = ("code", "type", "error_type", "error_code", "provider_code", "reason")
        values = (fields.get(name) for fields in self.layers + self.details() for name in names)
        return any(isinstance(value, str) and codes.search(value) for value in values)

    def find(self, words: re.Pattern[str]) -> list[str]:
        return [found[0] for message in self.messages for found in words.finditer(message)]

    def find_about_account(self, words: re.Pattern[str]) -> list[str]:
        """Find words about the account. A validation error may quote anything, so only its start counts."""
        if self.status not in _INVALID:
            return self.find(words)
        openings = (words.match(_LITELLM_PREFIX.sub("", message, count=1)) for message in self.messages)
        return [found[0] for found in openings if found]

    def has_unquoted(self, phrases: list[str]) -> bool:
        """True if any of these phrases is the provider's own, and can't be a quote from the request."""
        return not all(is_quoted(phrase, self._request_json) for phrase in set(map(str.lower, phrases)))

    @cached_property
    def _request_json(self) -> bytes:
        # Encoded afresh, since a client may spell any letter as an escape.
        try:
            return json.encode(msgspec.json.decode(json.replace_lone_surrogates(self.request)))
        except DECODE_ERRORS:
            return _ASCII_ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()), self.request)


def read_error_body(
    status: int | None, body: bytes, retry_after: str | None, request: bytes = b""
) -> GatewayError:
    return read_error(_json_or_text(body), status, retry_after, request)


def read_error(
    error: Any, status: int | None = None, retry_after: str | None = None, request: bytes = b""
) -> GatewayError:
    """Turn a provider's error about `request` into the client's. The result may still quote a secret."""
    report = _parse_report(error, status, request)
    moderation_words = report.find(_MODERATION_WORDS)
    if status != 401 and (_has_moderation_marks(report) or report.has_unquoted(moderation_words)):
        return _refusal_error(report, report.text_field("code") or "content_policy_violation")
    if status != 401 and moderation_words and report.status not in _INVALID:
        return _withheld_error(report, 400)  # If it was flagged, it must not go to a fallback.
    status = report.status
    if status == 429 and _is_gemini_rate_limit(report):
        message = "The provider's rate limit was reached. Try again later."
        headers = _retry_header(retry_after or _retry_delay(report))
        return GatewayError(429, "rate_limit_exceeded", message, source="provider", headers=headers)
    billing_words = report.find_about_account(_BILLING_WORDS)
    if status == 402 or report.has_code(_BILLING_CODES) or report.has_unquoted(billing_words):
        message = (
            f"The provider is not serving the gateway's account ({status}). "
            "Its operator should check that account's plan and limits."
        )
        return provider_failure(BILLING_ERROR, message)
    key_words = report.find_about_account(_KEY_WORDS)
    if status in (401, 403) or report.has_code(_KEY_CODES) or report.has_unquoted(key_words):
        # Their text quotes the key, often masked in a way that scrubbing can't recognise.
        message = f"The provider refused the gateway's key ({status}). Its operator should check `api_key`."
        kind = UnknownKeyError if status == 401 else GatewayError
        return kind(502, "provider_key_refused", message, source="provider")
    if billing_words or key_words:
        return _withheld_error(report, status if status in _FORWARDED_STATUSES else 502)
    # These words count even if they are quoted. They affect only this client, whose long conversation
    # may well mention an earlier overflow.
    if status != 429 and (report.has_code(_OVERFLOW_CODES) or report.find(_OVERFLOW_WORDS)):
        return _refusal_error(report, CONTEXT_OVERFLOW)
    return GatewayError(
        status if status in _FORWARDED_STATUSES else 502,
        report.text_field("code") or "provider_error",
        report.message
        if status in _FORWARDED_STATUSES
        else f"The provider failed ({status}): {report.message}",
        param=report.text_field("param"),
        source="provider",
        headers=_retry_header(retry_after),
    )


def is_quoted(words: str, request_json: bytes) -> bool:
    """True if these words of an error also stand in the request, as `json.encode` writes it."""
    return json.encode(words)[1:-1].lower() in request_json.lower()


def provider_failure(code: str, message: str, status: int = 502) -> GatewayError:
    return GatewayError(status, code, message, source="provider")


def _parse_report(error: Any, status: int | None, request: bytes) -> _ErrorReport:
    fields = _error_fields(error)
    layers = [fields]
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):
        cause = _json_or_text(raw.encode(errors="replace")) if isinstance(raw, str) else raw
        layers.append(_error_fields(cause))
    return _ErrorReport(503 if status == _OVERLOADED else status or _infer_status(fields), layers, request)


def _json_or_text(body: bytes) -> Any:
    try:
        return msgspec.json.decode(json.replace_lone_surrogates(body))
    except DECODE_ERRORS:
        return body.decode(errors="replace").strip()


def _error_fields(error: Any) -> dict[str, Any]:
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict) and error.get("error"):
        # Beside a plain message, Venice has its details.
        is_plain = isinstance(error["error"], str) and "details" in error
        error = {"message": error["error"], "details": error["details"]} if is_plain else error["error"]
    return error if isinstance(error, dict) else {"message": error}


def _infer_status(fields: dict[str, Any]) -> int:
    marks = [str(fields.get(name)).lower() for name in ("code", "status_code", "status", "type")]
    for mark in marks:
        if re.fullmatch("[45][0-9][0-9]", mark):
            return int(mark)
    kinds = (status for mark in marks for status, words in _STATUS_BY_WORD.items() if words.search(mark))
    return next(kinds, 502)


def _has_moderation_marks(report: _ErrorReport) -> bool:
    # OpenRouter's moderation and its guardrails say what they found.
    findings = ("flagged_input", "reasons", "patterns")
    has_findings = any(name in detail for detail in report.details() for name in findings)
    return (report.status == 403 and has_findings) or report.has_code(_MODERATION_CODES)


def _is_gemini_rate_limit(report: _ErrorReport) -> bool:
    """True for Gemini's passing rate limit, which it words just as OpenAI words an empty account."""
    is_exhausted = report.text_field("status") == "RESOURCE_EXHAUSTED"
    return bool(_retry_delay(report) or (is_exhausted and report.find(_QUOTA_WORDS)))


def _withheld_error(report: _ErrorReport, status: int) -> GatewayError:
    message = (
        f"The provider refused this request ({report.status}). Its reason is withheld, since it either "
        "quotes the request or is about the gateway's account."
    )
    return provider_failure("provider_error", message, status)


def _refusal_error(report: _ErrorReport, code: str) -> GatewayError:
    """Build a 400 whatever the provider's status, so that the call is not retried or sent to a fallback."""
    message = _XAI_ACCOUNT.sub("", report.message)
    return GatewayError(400, code, message, param=report.text_field("param"), source="provider")


def _retry_delay(report: _ErrorReport) -> str | None:
    """Return the seconds in Google's `RetryInfo`, or else in its message."""
    for detail in report.details():
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?s", delay := str(detail.get("retryDelay"))):
            return delay[:-1]
    return found[1] if (found := _RETRY_WORDS.search(report.message)) else None


def _retry_header(seconds: str | None) -> dict[str, str] | None:
    return {"retry-after": seconds} if seconds and seconds.isascii() else None
