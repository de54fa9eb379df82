import ssl

import pytest
import pytest_twisted

from tests.support.certificates import self_signed
from tests.support.upstream import Upstream
from xwbridge.nodes.oauth.discovery import Challenge, find_client
from xwbridge.tree.errors import HtbpError
from xwbridge.wire.http import HttpClient

URLS = ("resource_metadata", "issuer", "authorization_endpoint", "token_endpoint", "registration_endpoint")


@pytest.mark.parametrize("plain", URLS)
@pytest_twisted.ensureDeferred
async def test_a_server_over_https_cannot_send_us_to_plain_http(plain, tmp_path, monkeypatch):
    from twisted.internet import reactor

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem := self_signed(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    http = HttpClient(reactor)
    with Upstream(tls=context) as server, Upstream() as inside:
        outside = f"https://localhost:{server.port}"
        named = dict.fromkeys(URLS, outside) | {plain: inside.url}
        server.routes = {
            "/": lambda _: {"resource": outside, "authorization_servers": [named["issuer"]]},
            "/.well-known/oauth-authorization-server": lambda _: named,
        }
        with pytest.raises(HtbpError, match="mounted over HTTPS"):
            await find_client(http, outside, Challenge(named["resource_metadata"], ""), outside, None, False)
        http.close()
    assert not inside.seen
