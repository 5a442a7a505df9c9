"""Checks one deployment: a relayed stream, a run with a server tool, and a second turn."""

import asyncio
import re
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

from wispgate.cli.commands.check import advice, weather
from wispgate.cli.commands.check.deployments import CheckTarget
from wispgate.cli.commands.check.gateway import Reply, TemporaryGateway
from wispgate.cli.commands.check.weather import Message
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import Secrets

Status = Literal["ok", "warning", "FAILED", "skipped"]

_UNPRICED_OUTPUT_CAP = 4096
"""The output cap for a model that no budget can bound, unless it has `max_output_tokens`."""

_STREAM = "stream"
_TOOL_ROUND = "tool round"
_SECOND_TURN = "second turn"
_EMBEDDINGS = "embeddings"
_CUT_NOTICE = re.compile(r"\[Wispgate: this reply was cut short[^\]]*\]")
# The ways in which chat templates have a model write a call.
_CALL_IN_TEXT = re.compile(
    rf"""(<\W*(tool|function)|\[TOOL_CALLS\]|to=functions).{{0,80}}{weather.NAME}"""
    rf"""|"name":\s*"{weather.NAME}",\s*"(arguments|parameters)"|^\W*{weather.NAME}\(""",
    re.DOTALL,
)
# The tool's name, description and schema take several times this in any tokenizer.
_MIN_TOOL_TOKENS = 10
_MAX_QUOTE_CHARS = 80


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    subject: str
    detail: str = ""
    fix: str = ""
    yaml: str = ""
    """Settings to copy into the config."""


@dataclass(slots=True)
class ProbeReport:
    deployment: CheckTarget
    findings: list[Finding]
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The audit records of its model calls."""

    @property
    def has_failed(self) -> bool:
        return any(finding.status == "FAILED" for finding in self.findings)

    @property
    def cost(self) -> float:
        return sum(call.get("cost") or 0 for call in self.calls)

    @property
    def has_unpriced_usage(self) -> bool:
        return any(call.get("cost") is None and call["usage"]["total_tokens"] for call in self.calls)


class StepFailedError(Exception):
    """A step got a reply, but not a usable one."""

    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.fix = fix


@dataclass
class Probe:
    """Holds the conversation with one deployment, and collects its findings."""

    _gateway: TemporaryGateway
    _deployment: CheckTarget
    _secrets: Secrets
    _has_entry: bool
    _timeout: float
    _key: str = ""
    _is_priced: bool = True
    _findings: list[Finding] = field(default_factory=list)
    _replies: list[Reply] = field(default_factory=list)
    _truncated_reply: Reply | None = None
    _history: list[Message] = field(default_factory=list)
    """The conversation that the second turn continues, as a client would keep it."""
    _has_hidden_round: bool = False

    def __post_init__(self) -> None:
        self._model = self._deployment.model

    async def run(self, max_cost: float) -> ProbeReport:
        self._key = await self._gateway.create_key(max_budget=max_cost)
        await self._run_step(_STREAM, self._first_request())
        if self._history:
            await self._run_step(_TOOL_ROUND, self._tool_round())
            await self._run_step(_SECOND_TURN, self._second_turn())
        calls = await self._gateway.model_calls(self._key)
        return ProbeReport(self._deployment, [*self._findings, *self._warnings(calls)], calls)

    async def _run_step(self, subject: str, step: Awaitable[None]) -> None:
        try:
            # A model's own `timeout` limits only silence, and a server may keep sending without end.
            async with asyncio.timeout(self._timeout):
                await step
        except TimeoutError:
            fix = "Check the server or, if the model is just slow, raise `--timeout`."
            self._add_finding("FAILED", subject, f"The step didn't finish within {self._timeout:g} s.", fix)
        except GatewayError as error:
            self._add_finding("FAILED", subject, str(error), advice.for_failure(error.problem, self._model))
        except StepFailedError as error:
            self._add_finding("FAILED", subject, str(error), error.fix)

    async def _first_request(self) -> None:
        try:
            await self._greet_or_embed()
        except GatewayError as error:
            if error.problem.code != "model_not_priced":
                raise
            # That refusal was the gateway's own, so nothing has been spent.
            self._is_priced = False
            cap = self._model.max_output_tokens or _UNPRICED_OUTPUT_CAP
            self._key = await self._gateway.create_key(max_output_tokens=cap)
            await self._greet_or_embed()

    async def _greet_or_embed(self) -> None:
        """Send a greeting or an embeddings request, going by names and refusals: a config doesn't say."""
        if self._deployment.looks_like_embeddings:
            await self._embed()
            return
        try:
            await self._greet()
        except GatewayError as refusal:
            if not advice.may_be_embeddings(refusal.problem):
                raise
            try:
                await self._embed(f" It refuses chat: {refusal}")
            except (GatewayError, StepFailedError):
                raise refusal from None

    async def _greet(self) -> None:
        reply = await self._chat([weather.GREETING])
        self._require_text(reply)
        self._add_finding("ok", _STREAM, self._quote(reply))
        self._history = [weather.GREETING, _as_message(reply)]

    async def _embed(self, remark: str = "") -> None:
        match await self._gateway.embed(self._key, self._deployment.label, "Hello."):
            case {"data": [{"embedding": [float() | int(), *_] as vector}]}:
                self._add_finding("ok", _EMBEDDINGS, f"{len(vector)} dimensions.{remark}")
            case {"data": [{"embedding": str(encoded)}]} if encoded:
                self._add_finding("ok", _EMBEDDINGS, f"In base64.{remark}")
            case _:
                raise StepFailedError("The answer holds no embedding.", "Check `model` and `base_url`.")

    async def _tool_round(self) -> None:
        """Ask plainly, then after examples. A call is forced only to find out what is at fault."""
        await self._gateway.update_key(self._key, tools=[weather.NAME])
        plain = await self._ask_for_weather([])
        if self._has_hidden_round:
            return self._check_answer(plain)
        await self._require_tools_in_prompt()
        guided = await self._ask_after_examples()
        if self._has_hidden_round:
            detail = "The model called the tool only after two examples. That is the model's limit."
            self._add_finding("warning", _TOOL_ROUND, detail, advice.USE_ANOTHER_MODEL)
            return self._check_answer(guided)

        for reply in (plain, guided):
            if calls := reply.run["tool_calls"]:
                detail = f"The model's call was not valid, which is the model's limit: {calls[0]['result']}"
                raise StepFailedError(detail, advice.USE_ANOTHER_MODEL)
        for reply in (plain, guided):
            if _CALL_IN_TEXT.search(reply.text):
                detail = f"The server passed the model's call on as text: {self._quote(reply)}"
                raise StepFailedError(detail, advice.for_server_without_tools(self._model))
        raise await self._diagnose_by_forcing(f"The model answered without the tool: {self._quote(plain)}")

    async def _ask_after_examples(self) -> Reply:
        """Ask at temperature 0 where that is allowed, so that a small model's result is repeatable."""
        try:
            return await self._ask_for_weather(weather.example_turns(), temperature=0)
        except GatewayError as error:
            if "temperature" not in str(error):
                raise
        return await self._ask_for_weather(weather.example_turns())

    async def _diagnose_by_forcing(self, symptom: str) -> StepFailedError:
        """Force a call, to tell a model that ignores tools from a server that lacks them."""
        try:
            await self._ask_for_weather([], tool_choice="required")
        except (GatewayError, StepFailedError) as error:
            outcome = f"Forcing a call failed too ({error})"
        else:
            outcome = "Forcing a call brought none either"
        if self._has_hidden_round:
            detail = f"{symptom} A forced call worked, so this is the model's limit, and not the server's."
            return StepFailedError(detail, advice.USE_ANOTHER_MODEL)
        fix = f"{advice.for_server_without_tools(self._model)} If that is done: {advice.USE_ANOTHER_MODEL}"
        return StepFailedError(f"{symptom} {outcome}, so the server or the model may be at fault.", fix)

    async def _ask_for_weather(self, examples: list[Message], **fields: Any) -> Reply:
        messages = [*examples, weather.QUESTION]
        reply = await self._chat(messages, **fields)
        has_run = any(call["status"] == "executed" for call in reply.run["tool_calls"])
        if has_run or (reply.finish == "length" and not _model_text(reply)):
            self._require_text(reply, "The reply to the tool's result" if has_run else "The reply")
        if has_run:
            self._history = [*messages, _as_message(reply)]
            self._has_hidden_round = True
        return reply

    async def _require_tools_in_prompt(self) -> None:
        """Fail if token counts show that the server takes `tools` and never shows them to the model."""
        calls = await self._gateway.model_calls(self._key)
        without, with_tools, *_ = (call["usage"] for call in calls if not call.get("error"))
        is_counted = not (without.get("estimated") or with_tools.get("estimated"))
        if is_counted and abs(with_tools["prompt_tokens"] - without["prompt_tokens"]) < _MIN_TOOL_TOKENS:
            detail = (
                "The model made no call, and the server seems not to show it the tool: "
                f"it counted {with_tools['prompt_tokens']} prompt tokens with the tool, "
                f"and {without['prompt_tokens']} without."
            )
            raise StepFailedError(detail, advice.for_server_without_tools(self._model))

    def _check_answer(self, reply: Reply) -> None:
        if weather.TEMPERATURE in reply.text:
            self._add_finding("ok", _TOOL_ROUND, self._quote(reply))
        else:
            detail = f"The tool ran, but its result ({weather.TEMPERATURE}) is not in: {self._quote(reply)}"
            self._add_finding("warning", _TOOL_ROUND, detail, advice.IF_RESULTS_ARE_IGNORED)

    async def _second_turn(self) -> None:
        if not self._has_hidden_round:
            # The model may still serve keys that have no tools.
            await self._gateway.update_key(self._key, tools=[])
            reply = await self._chat([*self._history, weather.SECOND_GREETING])
            self._require_text(reply)
            return self._add_finding("ok", _SECOND_TURN, f"Without tools: {self._quote(reply)}")

        reply = await self._chat([*self._history, weather.FOLLOW_UP])
        self._require_text(reply)
        # The client's history lacks the tool round, which the gateway has to put back.
        before = takewhile(lambda message: message != weather.FOLLOW_UP, reply.run["messages"])
        results = (message["content"] for message in before if message["role"] == "tool")
        if not any(weather.HUMIDITY in result for result in results):
            detail = "The gateway did not restore the tool round. This is a fault in Wispgate."
            raise StepFailedError(detail, "")
        if weather.HUMIDITY in reply.text:
            return self._add_finding("ok", _SECOND_TURN, self._quote(reply))
        detail = (
            f"The provider took the history, but the earlier result ({weather.HUMIDITY}) "
            f"is not in: {self._quote(reply)}"
        )
        return self._add_finding("warning", _SECOND_TURN, detail, advice.IF_RESULTS_ARE_IGNORED)

    async def _chat(self, messages: list[Message], **fields: Any) -> Reply:
        reply = await self._gateway.chat(self._key, model=self._deployment.label, messages=messages, **fields)
        self._replies.append(reply)
        return reply

    def _require_text(self, reply: Reply, name: str = "The reply") -> None:
        if _model_text(reply):
            self._truncated_reply = reply if reply.finish == "length" else self._truncated_reply
            return
        if reply.finish == "length":
            detail = f"{name} reached its output cap before it had any text."
            raise StepFailedError(detail, advice.for_output_cap(reply.text, self._model))
        if reply.finish == "content_filter":
            raise StepFailedError("The provider's content filter withheld the reply.", "Check its settings.")
        if reply.has_reasoning and self._model.reasoning.mode == "tag-based":
            fix = "Check `reasoning.tag` and `reasoning.opened`, or set `reasoning.mode: native`."
            raise StepFailedError("The whole reply was read as reasoning.", fix)
        detail = f"{name} has reasoning but no text." if reply.has_reasoning else f"{name} is empty."
        raise StepFailedError(detail, "Use another `model`, or check the server's chat template.")

    def _warnings(self, calls: list[dict[str, Any]]) -> Iterator[Finding]:
        """Yield what the calls showed about the settings, besides whether each step worked."""
        model = self._model
        if remedies := self._gateway.remedies[self._deployment.label]:
            fix, yaml = advice.for_remedies(remedies, self._deployment, has_entry=self._has_entry)
            detail = "The provider refused a request, and took it once the gateway had changed it."
            yield Finding("warning", "profile", detail, fix, yaml)
        left_out = dict.fromkeys(name for call in calls for name in call.get("dropped", ()))
        if dropped := [name for name in left_out if name.partition(".")[0] in model.params]:
            detail = f"These fields were left out of requests: {', '.join(dropped)}."
            yield Finding("warning", "params", detail, "Remove them from the model's `params`.")
        settings = (advice.reasoning_settings(reply.text) for reply in self._replies)
        if tags := next(filter(None, settings), None):
            detail = "The model writes its reasoning between tags, which clients get as part of the text."
            yield Finding("warning", "reasoning", detail, "Set this on the model:", tags)
        if cut := self._truncated_reply:
            detail = "A reply was cut short by its output cap, or by the server's context."
            yield Finding("warning", "output cap", detail, advice.for_output_cap(cut.text, model))
        if any(call["usage"].get("estimated") and not call.get("error") for call in calls):
            detail = "The provider sent no token counts, so spend is estimated from the size of the text."
            yield Finding("warning", "usage", detail, advice.for_missing_usage(model))
        if not self._is_priced:
            detail = "The model has no known price, so keys with a budget can't use it."
            yield Finding("warning", "price", detail, advice.for_missing_price(model))

    def _add_finding(self, status: Status, subject: str, detail: str, fix: str = "") -> None:
        if subject == _STREAM and self._deployment.looks_like_embeddings:
            subject = _EMBEDDINGS
        self._findings.append(Finding(status, subject, detail, fix))

    def _quote(self, reply: Reply) -> str:
        # Scrubbed before it is cut, since half of a secret would not be recognised.
        text = " ".join(self._secrets.scrub(_model_text(reply)).split())
        return f'"{text[:_MAX_QUOTE_CHARS]}{"..." * (len(text) > _MAX_QUOTE_CHARS)}"'


def _model_text(reply: Reply) -> str:
    return _CUT_NOTICE.sub("", reply.text).strip()


def _as_message(reply: Reply) -> Message:
    return {"role": "assistant", "content": reply.text}
