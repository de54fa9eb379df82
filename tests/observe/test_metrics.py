from prometheus_client.parser import text_string_to_metric_families
from twisted.internet.task import Clock

from tests.support import eventually
from tests.support.app import App
from tests.support.htbp import Client, allow, error_of
from xwbridge.observe import metrics
from xwbridge.observe.lag import PROBE_SECONDS, LagProbe


def parsed(text):
    return {
        (sample.name.removeprefix("xwbridge_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(client):
    return parsed(client.get("metrics").text)


def test_it_takes_a_key_that_may_read_metrics(admin):
    assert Client(admin.daemon, None).get("metrics").status == 401
    assert error_of(admin.mint(allow("tools/**")).get("metrics")) == (403, "permission_denied")
    reply = admin.mint(allow("metrics", "read")).get("metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert parsed(reply.text)["unauthenticated_requests_total",] >= 1


def test_a_turn_is_counted_once_with_its_first_text(admin):
    before = scrape(admin)
    App(admin.daemon).thread("agent").say("STREAM 5 1")
    after = scrape(admin)
    for name in (
        ("turns_total", "agent", "completed"),
        ("turn_seconds_count", "agent"),
        ("first_text_seconds_count", "agent"),
    ):
        assert after[name] == before.get(name, 0) + 1
    assert (after["provider_ready", "agent"], after["provider_ready", "absent"]) == (1, 0)


def test_queues_show_what_is_waiting_now(admin):
    thread = App(admin.daemon).thread("agent")
    first = thread.send("ASK deploy", canApprove=True)
    first.until("approval")
    second = thread.send("SAY later", canApprove=True)
    second.until("status", event="queued")
    depths = scrape(admin)
    assert [depths["queue_depth", name] for name in ("turns_running", "turns_queued", "approvals")] == [
        1,
        1,
        1,
    ]
    thread.cancel()
    assert first.result["status"] == second.result["status"] == "cancelled"
    assert scrape(admin)["queue_depth", "approvals"] == 0


def test_callers_cannot_add_series(admin):
    admin.post("nowhere/first")
    eventually(lambda: ("reactor_lag_seconds_count",) in scrape(admin))
    before = scrape(admin)
    for number in range(10):
        admin.post(f"nowhere{number}/tool")
    after, refused = scrape(admin), ("tool_call_seconds_count", "http", "not_found")
    assert after.keys() == before.keys()
    assert after[refused] == before[refused] + 10


def test_buckets_are_cumulative_and_labels_stay_text():
    histogram, label = metrics.Histogram("h", "Help.", ("a",), (1, 2)), 'q"\\\n'
    for value in (1, 1.5, 7):
        histogram.observe((label,), value)
    assert parsed(histogram.text()) == {
        ("h_bucket", label, "1.0"): 1,
        ("h_bucket", label, "2.0"): 2,
        ("h_bucket", label, "+Inf"): 3,
        ("h_sum", label): 9.5,
        ("h_count", label): 3,
    }


def test_lag_is_how_late_the_probe_ran():
    def total():
        return parsed(metrics.reactor_lag_seconds.text()).get(("reactor_lag_seconds_sum",), 0)

    before, clock = total(), Clock()
    (probe := LagProbe(clock)).startService()
    clock.pump([0, PROBE_SECONDS, PROBE_SECONDS + 2])
    probe.stopService()
    assert total() - before == 2
    assert not clock.getDelayedCalls()
