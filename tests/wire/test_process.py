from pytest_twisted import ensureDeferred
from twisted.internet import reactor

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
