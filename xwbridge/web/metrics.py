"""`/metrics`, for Prometheus."""

from collections.abc import Callable, Mapping

from xwbridge.agents.provider import Provider
from xwbridge.observe.metrics import Gauge, exposition
from xwbridge.web.htbp import HtbpResource
from xwbridge.web.site import Refusal, Request


class MetricsResource(HtbpResource):
    """`queues` gives the depth of each, by name."""

    def __init__(self, providers: Mapping[str, Provider], queues: Callable[[], Mapping[str, int]]) -> None:
        super().__init__()
        self._gauges = (
            Gauge(
                "provider_ready",
                "Whether an agent can take a turn now.",
                ("provider",),
                lambda: {(name,): not provider.problem for name, provider in providers.items()},
            ),
            Gauge(
                "queue_depth",
                "How much is running or waiting.",
                ("queue",),
                lambda: {(name,): depth for name, depth in queues().items()},
            ),
        )

    def admit(self, request: Request) -> None:
        if request.method not in (b"GET", b"HEAD"):
            raise Refusal(404, "This path takes GET")
        if not request.key.may("read", "metrics"):
            raise Refusal(403, "This key lacks `read` on `metrics`")

    def render(self, request: Request) -> bytes:
        request.setHeader(b"Content-Type", b"text/plain; version=0.0.4; charset=utf-8")
        return exposition(self._gauges)
