import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import Client, http_tool
from tests.support.upstream import Upstream
from xwbridge.tree.drain import FLUSH_SECONDS, Drain, InFlight
from xwbridge.tree.errors import HtbpError


def test_a_call_in_flight_is_answered_before_the_daemon_stops(tmp_path):
    release = threading.Event()
    with Upstream({"/slow": lambda _: release.wait(60)}) as upstream, Daemon(tmp_path) as daemon:
        admin = Client(daemon)
        admin.mount("web", "http", endpoint=upstream.url, tools=[http_tool("slow", "/slow")])
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(admin.call, "web/slow")
            eventually(lambda: upstream.seen)
            daemon.process.terminate()
            eventually(lambda: "for 1 calls" in daemon.log)
            release.set()
            assert answer.result() is True
        daemon.process.wait(45)


def test_turns_and_calls_share_one_limit_and_turns_may_call_until_they_end():
    class Turns(Service):
        def stopService(self):
            return ended

    clock, calls, ended = Clock(), InFlight(), Deferred()
    stopped = []
    Drain(clock, calls, lambda: 20, Turns()).stopService().addCallback(stopped.append)
    clock.advance(15)
    with calls:
        ended.callback(None)
        with pytest.raises(HtbpError, match="was not sent"), calls:
            pass
        clock.advance(4)
        assert not stopped
        clock.pump([1, FLUSH_SECONDS])
        assert stopped
