"""What the pool needs of a protocol's client, and the requests by which that judges its agent."""

from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.jsonrpc import Peer, RpcError
from xwbridge.wire.pending import NoAnswer
from xwbridge.wire.waiting import Latch

T = TypeVar("T")

ANSWER_SECONDS = 60


class Client:
    """Our side of one process."""

    #: Seconds for which the agent waits for an MCP tool, if it ever gives up.
    tool_patience: float | None = None

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        #: Fire it, with the reason, to have the process replaced.
        self.unfit: Latch[str] = Latch()

    def request(self, method: str, params: object, shape: type[T]) -> Deferred[T]:
        """A call that a healthy agent answers soon. Silence makes it unfit, even if nobody waits."""
        outcome: Latch[Any] = Latch()

        def settle(answer: object) -> None:
            if isinstance(answer, Failure) and answer.check(NoAnswer):
                self.unfit.fire(answer.getErrorMessage())
            outcome.fire(answer)

        self.peer.call(method, params, shape, ANSWER_SECONDS).addBoth(settle)
        return outcome.wait()

    def attempt(self, method: str, params: object) -> Deferred[object]:
        """A request whose failure changes nothing for us."""
        return self.request(method, params, object).addErrback(_ignore_refusal)

    def release(self, handle: str) -> Deferred[object]:
        """Have the agent let go of a conversation, which is over or goes on elsewhere."""
        raise NotImplementedError


def _ignore_refusal(failure: Failure) -> None:
    failure.trap(RpcError, Disconnected, NoAnswer)
