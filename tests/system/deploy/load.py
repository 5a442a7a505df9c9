"""A few clients that repeat a request while something is done to the servers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_MOST_REQUESTS_EACH = 3000
_PAUSE_SECONDS = 0.02


@contextmanager
def repeating(request, clients):
    """Gives the list that results are added to. What a request raises is raised on leaving."""
    results, over = [], threading.Event()

    def repeat():
        for _ in range(_MOST_REQUESTS_EACH):
            results.append(request())
            if over.wait(_PAUSE_SECONDS):
                return

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(repeat) for _ in range(clients)]
        try:
            yield results
        finally:
            over.set()
        for each in running:
            each.result()
