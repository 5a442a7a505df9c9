"""Counts what has really happened, from any thread."""

import threading
from collections import Counter


class Tally:
    def __init__(self):
        self._counts, self._lock = Counter(), threading.Lock()

    def note(self, what):
        with self._lock:
            self._counts[what] += 1

    def counts(self):
        with self._lock:
            return self._counts.copy()
