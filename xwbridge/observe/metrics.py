"""Plain numbers, put into Prometheus's text format only when it asks.

A label's values come from our code or the configuration file, never from a caller.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

Labels = tuple[str, ...]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_QUICK = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120)
_SLOW = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 3600)


class Metric:
    kind: str

    def __init__(self, name: str, meaning: str, labels: Labels = ()) -> None:
        self._name, self._meaning, self._labels = f"xwbridge_{name}", meaning, labels

    def text(self) -> str:
        head = f"# HELP {self._name} {self._meaning}\n# TYPE {self._name} {self.kind}\n"
        return head + "".join(self._samples())

    def _samples(self) -> Iterator[str]:
        raise NotImplementedError

    def _sample(self, labels: Labels, value: float, suffix: str = "", **more: str) -> str:
        pairs = (*zip(self._labels, labels, strict=True), *more.items())
        inner = ",".join(f'{name}="{text.translate(_ESCAPES)}"' for name, text in pairs)
        return f"{self._name}{suffix}{f'{{{inner}}}' if inner else ''} {float(value)}\n"


class Counter(Metric):
    kind = "counter"

    def __init__(self, name: str, meaning: str, labels: Labels = ()) -> None:
        super().__init__(name, meaning, labels)
        self.counts: dict[Labels, int] = defaultdict(int, {} if labels else {(): 0})

    def _samples(self) -> Iterator[str]:
        return (self._sample(*each) for each in self.counts.items())


class Gauge(Metric):
    kind = "gauge"

    def __init__(
        self, name: str, meaning: str, labels: Labels, read: Callable[[], Mapping[Labels, float]]
    ) -> None:
        super().__init__(name, meaning, labels)
        self._read = read

    def _samples(self) -> Iterator[str]:
        return (self._sample(*each) for each in self._read().items())


class Histogram(Metric):
    kind = "histogram"

    def __init__(self, name: str, meaning: str, labels: Labels, bounds: Sequence[float]) -> None:
        super().__init__(name, meaning, labels)
        self._bounds = tuple(map(float, bounds))
        # A count for each bound, one for the rest, and the sum.
        self._series: dict[Labels, list[float]] = defaultdict(lambda: [0.0] * (len(bounds) + 2))

    def observe(self, labels: Labels, value: float) -> None:
        series = self._series[labels]
        series[bisect_left(self._bounds, value)] += 1
        series[-1] += value

    def _samples(self) -> Iterator[str]:
        for labels, (*counts, total) in self._series.items():
            for bound, count in zip((*self._bounds, "+Inf"), accumulate(counts), strict=True):
                yield self._sample(labels, count, "_bucket", le=str(bound))
            yield self._sample(labels, total, "_sum")
            yield self._sample(labels, sum(counts), "_count")


turns = Counter("turns_total", "Turns that have ended.", ("provider", "status"))
turn_seconds = Histogram("turn_seconds", "From accepting a turn to its result.", ("provider",), _SLOW)
first_text_seconds = Histogram(
    "first_text_seconds", "From accepting a turn to its first text.", ("provider",), _SLOW
)
tool_call_seconds = Histogram(
    "tool_call_seconds", "Tool calls, refusals included.", ("via", "outcome"), _QUICK
)
reactor_lag_seconds = Histogram("reactor_lag_seconds", "How late a timer of the reactor ran.", (), _QUICK)
unauthenticated = Counter("unauthenticated_requests_total", "Requests refused for want of a valid key.")
audit_dropped = Counter("audit_dropped_total", "Audit entries lost because storage was behind.")

_COUNTED = (
    turns,
    turn_seconds,
    first_text_seconds,
    tool_call_seconds,
    reactor_lag_seconds,
    unauthenticated,
    audit_dropped,
)


def exposition(gauges: Iterable[Gauge]) -> bytes:
    return "".join(metric.text() for metric in (*_COUNTED, *gauges)).encode()
