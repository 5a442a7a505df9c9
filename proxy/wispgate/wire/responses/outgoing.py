"""The last changes to a request for a Responses provider."""

from wispgate.core.messages import Prompt
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Losses, plain


def finish(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    # All clients share the gateway's key, so nothing of one's may be left where another could name it.
    fields["store"] = False
    if target.cache_key and not target.profile.caches_instructions and fields.get("instructions"):
        first = {"type": "message", "role": "developer", "content": fields.pop("instructions")}
        fields["input"] = [first, *fields["input"]]
    if target.profile.reasoning_back == "never" and isinstance(items := plain(fields.get("input")), list):
        # An item that keeps its id is refused without the reasoning that led to it.
        fields["input"] = [
            {name: value for name, value in item.items() if name != "id"}
            for item in items
            if item.get("type") != "reasoning"
        ]
