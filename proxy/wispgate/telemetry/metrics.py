"""Defines every metric. Label values come from this code or the config, never from a client or a provider.

Values are plain numbers, which only the event loop touches, and prometheus-client renders them. Its own
metric classes take a lock for each change, of which a request makes a dozen. Across workers they also write
to a file each time, and keep a killed worker's gauges until a supervisor removes them.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import partial
from itertools import accumulate

from prometheus_client import PROCESS_COLLECTOR, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

Labels = tuple[str, ...]
Series = list[tuple[Labels, list[float]]]
Snapshot = dict[str, Series]
"""The numbers of each metric, by its name. Adding them element by element combines two processes."""

REGISTRY: dict[str, "_Scalar | Histogram"] = {}
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0)


class _Scalar(defaultdict[Labels, float]):
    """A metric with one number for each set of labels: `metric[labels] += 1`."""

    family_class: type[CounterMetricFamily | GaugeMetricFamily]

    def __init__(self, name: str, description: str, *labels: str) -> None:
        super().__init__(float)
        self._new_family = partial(self.family_class, name, description, labels=labels)
        REGISTRY[name] = self

    def series(self) -> Series:
        return [(labels, [value]) for labels, value in self.items()]

    def to_family(self, series: Series) -> Metric:
        family = self._new_family()
        for labels, [value] in series:
            family.add_metric(labels, value)
        return family


class Counter(_Scalar):
    family_class = CounterMetricFamily


class Gauge(_Scalar):
    family_class = GaugeMetricFamily


class Histogram:
    """A distribution of durations in seconds."""

    def __init__(self, name: str, description: str, *labels: str) -> None:
        self._new_family = partial(HistogramMetricFamily, name, description, labels=labels)
        self._cells = defaultdict[Labels, list[float]](lambda: [0.0] * (len(_BUCKETS) + 2))
        """A count for each bucket, one for what is past them all, and the sum."""
        REGISTRY[name] = self

    def observe(self, labels: Labels, seconds: float) -> None:
        cells = self._cells[labels]
        cells[bisect_left(_BUCKETS, seconds)] += 1
        cells[-1] += seconds

    def series(self) -> Series:
        return [(labels, cells.copy()) for labels, cells in self._cells.items()]

    def to_family(self, series: Series) -> Metric:
        family = self._new_family()
        bounds = [*map(str, _BUCKETS), "+Inf"]
        for labels, (*counts, total) in series:
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        return family


requests = Counter("wispgate_requests_total", "Requests that have ended.", "route", "status")
requests_in_flight = Gauge("wispgate_requests_in_flight", "Requests under way.")
request_seconds = Histogram("wispgate_request_duration_seconds", "From arrival to the reply's end.", "route")
refusals = Counter("wispgate_refusals_total", "Requests that the gateway refused.", "code")
failures = Counter(
    "wispgate_request_failures_total", "Requests that failed, even after a status of 200.", "code"
)

model_calls = Counter("wispgate_model_calls_total", "Calls that have ended.", "model", "outcome")
model_calls_in_flight = Gauge("wispgate_model_calls_in_flight", "Calls under way.", "model")
model_seconds = Histogram("wispgate_model_call_duration_seconds", "How long a successful call took.", "model")
first_chunk_seconds = Histogram(
    "wispgate_model_time_to_first_chunk_seconds", "Until a stream's first event.", "model"
)
tokens = Counter("wispgate_tokens_total", "Tokens charged: input or output.", "model", "type")
cached_tokens = Counter("wispgate_cached_tokens_total", "Input read from a cache.", "model")
cache_write_tokens = Counter("wispgate_cache_write_tokens_total", "Input written to a cache.", "model")
reasoning_tokens = Counter("wispgate_reasoning_tokens_total", "Output spent on thinking.", "model")
cost = Counter("wispgate_cost_usd_total", "What was charged, in US dollars.", "model")

tool_calls = Counter("wispgate_tool_calls_total", "Server tool calls, ended.", "tool", "outcome")
tool_calls_in_flight = Gauge("wispgate_tool_calls_in_flight", "Handlers that are running.", "tool")
tool_seconds = Histogram("wispgate_tool_duration_seconds", "How long a handler ran.", "tool")

# Of the library's process metrics, these still mean something when summed over workers.
Counter("process_cpu_seconds_total", "User and system CPU time.")
Gauge("process_resident_memory_bytes", "Resident memory.")
Gauge("process_open_fds", "Open file descriptors.")


def take_snapshot() -> Snapshot:
    for family in PROCESS_COLLECTOR.collect():
        for sample in family.samples:
            if isinstance(metric := REGISTRY.get(sample.name), _Scalar):
                metric[()] = sample.value
    return {name: metric.series() for name, metric in REGISTRY.items()}
