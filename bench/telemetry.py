"""The CPU time that telemetry adds to one relayed stream: `python -m bench.telemetry`."""

import asyncio
import time
import timeit

from wispgate import telemetry
from wispgate.config import ModelConfig, Price
from wispgate.core.caller import MASTER
from wispgate.core.messages import Prompt
from wispgate.core.usage import Usage
from wispgate.providers.routing import ModelRouter
from wispgate.telemetry import tracing
from wispgate.wire.chat.provider_response import ChatReader
from wispgate.wire.provider_api import ReaderOptions

_TIMES = 200


async def main() -> None:
    model = ModelConfig(model="real", base_url="http://provider.invalid/v1", price=Price(input=2, output=10))
    routes, prompt = ModelRouter({"chat": model}), Prompt(model="chat", stream=True, fields={})
    [[route]] = routes.find(MASTER, prompt.model)
    usage = Usage(10, 5)
    path = "/v1/chat/completions"
    scope = {"method": "POST", "scheme": "http", "path": path, "path_template": path}
    reader = ChatReader(ReaderOptions(prompt))
    reader.read_event(b'{"id": "1", "choices": [{"delta": {}, "finish_reason": "stop"}]}')

    def one_request() -> None:
        request = telemetry.RequestSpan(scope, {})
        call = telemetry.ModelCallSpan(route.entry, model, prompt, None, None)
        call.end(reader, usage, 70_000, is_whole=True)
        request.end(200, None, "req_1", None)

    async with telemetry.reporting():
        best = min(timeit.repeat(one_request, timer=time.thread_time, number=_TIMES, repeat=25))
        print(f"{best / _TIMES * 1e6:.1f} µs a request, with traces {'on' if tracing.tracer else 'off'}")


if __name__ == "__main__":
    asyncio.run(main())
