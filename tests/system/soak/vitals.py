"""A Python tool for the gateway under test. It reports what its process holds."""

import asyncio
import gc
import sys
import threading
from collections import Counter


async def vitals(args, context):
    earlier = asyncio.all_tasks()
    await asyncio.sleep(1)  # Tasks that come and go are not held.
    lasting = Counter(task.get_coro().__qualname__ for task in earlier & asyncio.all_tasks())
    # asyncio's own pool grows on demand, to a bound.
    threads = sum(not thread.name.startswith("asyncio_") for thread in threading.enumerate())
    # The interpreter keeps the last few thousand names that it looked up.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    gc.collect()
    return {
        "tasks": lasting,
        "threads": threads,
        "blocks": sys.getallocatedblocks(),
    }
