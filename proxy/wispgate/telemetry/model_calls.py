"""One model call, as metrics and as a GenAI inference span."""

from time import monotonic

from wispgate.config import ModelConfig
from wispgate.core.allowance import NANO
from wispgate.core.errors import Problem
from wispgate.core.messages import Prompt
from wispgate.core.usage import Usage
from wispgate.telemetry import gen_ai, metrics, tracing
from wispgate.wire.answer import Reader

_OUTCOMES = {
    "provider_key_refused": "key_refused",
    "provider_timeout": "timeout",
    "provider_unreachable": "unreachable",
}


class ModelCallWatch:
    __slots__ = ("_began", "_labels", "_span", "_streams", "problem")

    def __init__(
        self, entry: str, model: ModelConfig, prompt: Prompt, cap: int | None, run_id: str | None
    ) -> None:
        """`entry` is the model's name in the config, which a client can't vary as it can a wildcard's."""
        self._labels, self._streams, self._began, self._span = (entry,), prompt.stream, monotonic(), None
        self.problem: Problem | None = None
        if tracing.tracer:
            attributes = gen_ai.of_request(model, prompt, cap)
            attributes |= {"wispgate.model": entry, "wispgate.run.id": run_id}
            self._span = tracing.tracer.begin(
                f"{gen_ai.operation(prompt)} {model.model}", "CLIENT", attributes
            )
        metrics.model_calls_open[self._labels] += 1

    def end(self, reader: Reader, usage: Usage, cost: int | None, *, is_whole: bool) -> None:
        [entry] = labels = self._labels
        outcome = "ok" if is_whole and not self.problem else _outcome_of(self.problem)
        first_chunk = reader.first_at - self._began if self._streams and reader.first_at else None
        metrics.model_calls_open[labels] -= 1
        metrics.model_calls[entry, outcome] += 1
        metrics.tokens[entry, "input"] += usage.input
        metrics.tokens[entry, "output"] += usage.output
        if usage.cached:
            metrics.cached_tokens[labels] += usage.cached
        if usage.stored:
            metrics.cache_write_tokens[labels] += usage.stored
        if usage.reasoning:
            metrics.reasoning_tokens[labels] += usage.reasoning
        if cost is not None:
            metrics.cost[labels] += cost / NANO
        if outcome == "ok":
            metrics.model_seconds.observe(labels, monotonic() - self._began)
        if first_chunk is not None:
            metrics.first_chunk_seconds.observe(labels, first_chunk)
        if self._span:
            attributes = gen_ai.of_response(reader, usage, first_chunk)
            attributes["wispgate.outcome"] = outcome
            attributes["wispgate.cost_usd"] = None if cost is None else cost / NANO
            attributes["wispgate.usage.estimated"] = usage.estimated or None
            self._span.end(attributes, error=None if outcome in ("ok", "cancelled") else outcome)


def _outcome_of(problem: Problem | None) -> str:
    if problem is None or problem.source == "gateway":
        return "cancelled"
    if problem.status < 500:
        return "rate_limited" if problem.status == 429 else "rejected"
    return _OUTCOMES.get(problem.code, "error")
