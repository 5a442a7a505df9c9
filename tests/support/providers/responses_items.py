"""An answer for the fake Responses provider that is made of any output items."""

from tests.support.providers.responses_provider import USAGE
from tests.support.providers.scripted import named_event, stream


def items(*output, status="completed"):
    """Plays these items, streamed or whole as the request asks."""
    response = {"id": "resp_provider", "object": "response", "model": "real", "output": []}
    ended = response | {"status": status, "output": list(output), "usage": USAGE}
    events = [{"type": "response.created", "response": response}]
    for index, item in enumerate(output):
        for stage in ("added", "done"):
            events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
    events.append({"type": f"response.{status}", "response": ended})

    def play(exchange):
        if not exchange.received.json.get("stream"):
            return exchange.reply(ended)
        numbered = (event | {"sequence_number": number} for number, event in enumerate(events))
        return stream(*map(named_event, numbered))(exchange)

    return play
