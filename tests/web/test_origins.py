import pytest


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("https://bridge.example.com", 200),
        ("http://192.0.2.7:8787", 200),
        ("http://[2001:db8::7]:8787", 200),
        ("http://rebound.example.com:8787", 403),
        ("http://192.0.2.7.example.com", 403),
    ],
)
def test_the_host_is_the_daemons_own_origin_unless_it_could_be_a_rebound_name(bridge, origin, status):
    scheme, host = origin.split("://")
    headers = {"Origin": origin, "Host": host, "X-Forwarded-Proto": scheme}
    assert bridge.http("GET", "/api/ping", headers=headers).status == status
