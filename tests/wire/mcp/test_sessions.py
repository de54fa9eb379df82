import pytest
import pytest_twisted
from twisted.internet.defer import succeed

from tests.support.mcp.scripted import ScriptedServer
from tests.support.upstream import HANG, Upstream
from xwbridge.wire.http import HttpClient, NotSent
from xwbridge.wire.mcp import client
from xwbridge.wire.mcp.http import HttpConversation
from xwbridge.wire.mcp.sessions import Caller, Sessions


@pytest_twisted.ensureDeferred
async def test_f13_a_server_that_never_answers_is_given_up_on_before_any_call_leaves(monkeypatch):
    from twisted.internet import reactor

    monkeypatch.setattr(client, "PROBE_SECONDS", 0.3)
    with Upstream({"/": lambda _: HANG}) as server:
        sessions = Sessions(lambda: HttpConversation(reactor, HttpClient(reactor), server.url, 1024, list))
        with pytest.raises(NotSent, match=r"did not answer within 0\.3 s"):
            await sessions.use(Caller("ann", "ann"), {}, succeed)


@pytest_twisted.ensureDeferred
async def test_one_callers_many_agents_do_not_end_anothers_session(monkeypatch):
    from twisted.internet import reactor

    monkeypatch.setattr("xwbridge.wire.mcp.sessions.MAX_SESSIONS", 3)
    http = HttpClient(reactor)
    with ScriptedServer(stateful=True) as server:
        sessions = Sessions(lambda: HttpConversation(reactor, http, server.url, 1024, list))
        bobs = await sessions.use(Caller("bob", "bob"), {}, succeed)
        for number in range(4):
            await sessions.use(Caller("ann", f"session:{number}"), {}, succeed)

        assert await sessions.use(Caller("bob", "bob"), {}, succeed) is bobs
        await sessions.close()
        http.close()
