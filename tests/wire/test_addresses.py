"""The address policy. Nothing here opens a socket."""

import pytest
from twisted.internet.address import IPv4Address
from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock

from xwbridge.wire.addresses import address_problem, url_problem
from xwbridge.wire.http import Forbidden, HttpClient

PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34"]
PRIVATE = [
    "127.0.0.1",
    "0.0.0.0",
    "10.1.2.3",
    "100.64.0.1",
    "::1",
    "::",
    "fd12::1",
    "fec0::1",
    "::ffff:10.0.0.1",
]
PRIVATE += ["64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"]
NEVER = [
    "169.254.1.1",
    "fe80::1%eth0",
    "::ffff:169.254.1.1",
    "64:ff9b::a9fe:101",
    "224.0.0.1",
    "fd00:ec2::254",
]


@pytest.mark.parametrize("address", PUBLIC + PRIVATE + NEVER)
def test_addresses(address):
    assert (address_problem(address, public_only=True) is None) == (address in PUBLIC)
    assert (address_problem(address, public_only=False) is None) == (address not in NEVER)


@pytest.mark.parametrize(
    "url",
    ["", "ftp://a.test", "https://", "https://u:p@a.test", "https://a.test:x", "https://a b", "https://a..b"],
)
def test_malformed_urls(url):
    assert url_problem(url, public_only=False)


@pytest.mark.parametrize("host", ["a_b.test", "a-.test", "xn--a.test"])
def test_a_name_that_cannot_be_dialled_is_refused(host):
    assert "DNS name" in url_problem(f"https://{host}", public_only=False)


@pytest.mark.parametrize(
    "url", ["http://a.test", "https://LocalHost.", "https://a.localhost", "https://[::1]:8"]
)
def test_urls_that_need_admin(url):
    assert "admin" in url_problem(url, public_only=True)
    assert url_problem(url, public_only=False) is None


class Resolver:
    address = ""

    def resolveHostName(self, receiver, name, port=0, *args, **options):
        receiver.resolutionBegan(None)
        receiver.addressResolved(IPv4Address("TCP", self.address, port))
        receiver.resolutionComplete()


@pytest.mark.parametrize(("public_only", "later"), [(True, "10.0.0.1"), (False, "169.254.1.1")])
def test_each_connect_judges_what_the_name_resolves_to_then(public_only, later):
    reactor, outcomes = MemoryReactorClock(), []
    reactor.nameResolver = resolver = Resolver()
    client = HttpClient(reactor, public_only=public_only)
    for resolver.address in (PUBLIC[0], later):
        request = client.request("GET", "https://tools.test/", {}, timeout=60)
        Deferred.fromCoroutine(request).addErrback(outcomes.append)
        reactor.advance(1)
    assert [host for host, *_ in reactor.tcpClients] == [PUBLIC[0]]
    assert [failure.type for failure in outcomes] == [Forbidden]
