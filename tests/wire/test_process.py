from pytest_twisted import ensureDeferred
from twisted.internet import reactor
from twisted.internet.task import deferLater

from xwbridge.wire import process


@ensureDeferred
async def test_a_child_that_reads_nothing_is_stopped_before_its_input_piles_up(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "MAX_UNREAD_BYTES", 2 << 20)
    child = process.launch(reactor, ["sleep", "600"], process.child_environment(), tmp_path)
    for _ in range(4):
        assert not child.closed.fired
        child.send(bytes(1_000_000))
    assert "2 MiB of its input unread" in child.closed.value
    await child.ended.wait()


@ensureDeferred
async def test_nothing_is_kept_or_encoded_for_a_child_that_has_closed_its_input(tmp_path):
    child = process.launch(reactor, ["sleep", "600"], process.child_environment(), tmp_path)
    child.transport.closeStdin()
    while 0 in child.transport.pipes:
        await deferLater(reactor, 0.01)
    child.send_parts(parts := iter([b"unread"]), 6)
    assert list(parts) == [b"unread"]
    child.close()
    await child.ended.wait()
