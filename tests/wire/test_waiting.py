import pytest
import pytest_twisted
from twisted.python.failure import Failure

from xwbridge.wire.waiting import Latch


@pytest_twisted.ensureDeferred
async def test_a_failure_reaches_a_waiter_who_comes_late():
    latch = Latch()
    latch.fire(Failure(KeyError("gone")))
    with pytest.raises(KeyError):
        await latch.wait()


def test_one_waiter_may_cancel_another_while_it_fires():
    latch, heard = Latch(), []
    first, second, third = (latch.wait() for _ in range(3))
    first.addCallback(lambda _: second.cancel())
    second.addErrback(lambda failure: heard.append("cancelled"))
    third.addCallback(heard.append)
    latch.fire("done")
    assert heard == ["cancelled", "done"]
