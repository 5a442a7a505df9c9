"""Decides whether a model may be billing for output that its answer doesn't show, such as reasoning."""

import re
from collections import OrderedDict
from typing import Literal, get_args

from wispgate.config import ModelConfig
from wispgate.core.messages import Prompt
from wispgate.wire.answer import Reader
from wispgate.wire.codec import Target
from wispgate.wire.effort import will_reason

# Families that don't reason unasked, whoever serves them.
_PLAIN_MODELS = re.compile(
    r"(^|/)((chat)?gpt-[34]|(meta-)?llama-?[234]|gemma-?[23]|qwen-?2|mixtral|ministral|codestral|deepseek-chat$)",
    re.IGNORECASE,
)
# Servers have their own fields that turn reasoning on, or leave it out of the answer.
_REASONING_FIELDS = re.compile("reason|think|chat_template|extra_body", re.IGNORECASE)
# Providers count a few tokens that mark a reply's start and end.
_MARKER_TOKENS = 16
# A wildcard has as many names as clients make up.
_MAX_MODELS = 10_000

_Seen = Literal["uncounted", "counted", "plain", "hiding"]
"""What a model's answers have shown. Each outweighs those before it."""
_WEIGHTS = get_args(_Seen)


class HiddenOutput:
    """Goes by a model's profile or name. If neither says, it goes by the answers that this process saw."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[str, str], _Seen] = OrderedDict()

    def is_possible(self, model: ModelConfig, target: Target, prompt: Prompt) -> bool:
        """True unless there is good reason to believe that this call's answer shows all of its output."""
        if will_reason(target.effort, model.profile):
            return True
        if model.profile.efforts is not None or _PLAIN_MODELS.search(model.base_model or model.model):
            return False
        if any(map(_REASONING_FIELDS.search, (*prompt.fields, *target.defaults))):
            return True
        return self._seen.get((model.base_url, model.model)) not in ("plain", "uncounted")

    def never_counts(self, model: ModelConfig) -> bool:
        """True if the model has given whole answers, and none of them had a count."""
        return self._seen.get((model.base_url, model.model)) == "uncounted"

    def observe(self, model: ModelConfig, target: Target, reader: Reader) -> None:
        """Learns from a whole answer. One sign of hidden output outweighs any number of plain answers."""
        key, seen = (model.base_url, model.model), _evidence(target, reader)
        self._seen[key] = max(seen, self._seen.get(key, seen), key=_WEIGHTS.index)
        if len(self._seen) > _MAX_MODELS:
            self._seen.popitem(last=False)


def _evidence(target: Target, reader: Reader) -> _Seen:
    if not (usage := reader.usage):
        return "uncounted"
    if target.api != "chat":
        return "counted"
    # A provider that reports no reasoning tokens this time may well report some the next.
    if reader.itemizes_reasoning or usage.output > reader.output_size + _MARKER_TOKENS:
        return "hiding"
    return "plain" if usage.output <= reader.output_size // 2 + _MARKER_TOKENS else "counted"
