"""The keys for tools that another xwbridge has been given for its agent."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from xwbridge.agents.provider import Task
from xwbridge.agents.tools import USUAL_PATIENCE_SECONDS, ToolServer
from xwbridge.wire.tasks import ToolServerParams

#: We do not learn when the other side lets go of a conversation, so the oldest keys are revoked.
MAX_KEYS = 8192


class Lender:
    """A conversation keeps its key from turn to turn, or its agent would have to open it anew each time."""

    def __init__(self) -> None:
        self._servers: OrderedDict[str, ToolServer] = OrderedDict()

    @contextmanager
    def lend(self, task: Task) -> Iterator[ToolServerParams | None]:
        server = self._servers.get(task.conversation)
        if server and not (task.tools and task.tools.is_met_by(server)):
            self.revoke(task.conversation)
            server = None
        if task.tools is None:
            yield None
            return
        server = self._servers[task.conversation] = server or task.tools.open()
        self._servers.move_to_end(task.conversation)
        if len(self._servers) > MAX_KEYS:
            self.revoke(next(iter(self._servers)))
        with task.tools.in_use(server, USUAL_PATIENCE_SECONDS):
            yield ToolServerParams(url=server.url, key=server.secret)

    def revoke(self, conversation: str) -> None:
        if server := self._servers.pop(conversation, None):
            server.revoke()
