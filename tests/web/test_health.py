import json

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.task import Clock

from xwbridge.system.probes import PROBE_SECONDS
from xwbridge.web.health import health_routes


class Request:
    def respond(self, status, content_type, body):
        self.status, self.body = status, json.loads(body)


def test_readiness_reports_each_probe_and_starts_no_second_one_behind_a_hung_one():
    clock, hung = Clock(), []

    def hang():
        hung.append(Deferred())
        return hung[-1]

    probes = {"good": lambda: succeed(None), "bad": lambda: fail(OSError("10.0.0.1")), "hung": hang}
    resource = health_routes(clock, "id", probes, lambda: False)["/readyz"]
    for _ in range(2):
        resource.render(request := Request())
        clock.advance(PROBE_SECONDS)
        assert (request.status, request.body["ready"]) == (503, False)
        assert [check["ok"] for check in request.body["checks"].values()] == [True, False, False]
        assert "10.0.0.1" not in str(request.body)
    assert len(hung) == 1


def test_a_draining_daemon_is_not_ready():
    health_routes(Clock(), "id", {}, lambda: True)["/readyz"].render(request := Request())
    assert request.status == 503
