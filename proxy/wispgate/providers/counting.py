"""How many tokens a Messages request would take: by its provider if that can say, else by its size."""

import msgspec
from msgspec.structs import replace

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Prompt
from wispgate.providers import bounds, reading, targets
from wispgate.providers.attempt import with_headers
from wispgate.providers.call import Models
from wispgate.providers.failover import is_outage
from wispgate.wire.answer import UNREADABLE
from wispgate.wire.media import media_in
from wispgate.wire.outgoing import encode_prompt


class _Count(msgspec.Struct):
    input_tokens: int


async def count_tokens(models: Models, caller: Caller, prompt: Prompt) -> dict[str, int]:
    [first, *_], means = models.failover.steps(models.admit(caller, prompt)[:1]), models.means
    model = first.route.model
    # As capped, so that no cap is sent, and without the model's defaults, which this route would refuse.
    target = replace(targets.target_of(caller, prompt, model), is_capped=True, defaults={})
    outgoing = encode_prompt(prompt, target)
    model, body = with_headers(model, prompt.headers, outgoing.headers), outgoing.body
    if target.api == "messages" and not model.auth:
        try:
            async with means.post(model, "/messages/count_tokens", body, prompt.headers) as answer:
                counts = await reading.read_all(answer, means.limits.provider_event)
            return {"input_tokens": msgspec.json.decode(counts, type=_Count).input_tokens}
        except UNREADABLE:
            pass
        except GatewayError as error:
            if not is_outage(error.problem):
                raise GatewayError.of(means.secrets.scrub_problem(error.problem)) from None
    return {"input_tokens": bounds.likely_input(model, body, media_in(body)), "estimated": True}
