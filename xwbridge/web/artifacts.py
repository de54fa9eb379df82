"""`/api/artifacts/<session>/<sha256>/<name>`: a file that a turn left, for its session's owner."""

import re
from urllib.parse import unquote

from twisted.web.server import NOT_DONE_YET

from xwbridge.agents import history
from xwbridge.agents.artifacts import Artifacts, content_type_of
from xwbridge.app.catalogue import may_use
from xwbridge.app.results import ARTIFACTS_PATH
from xwbridge.storage.blobs import NoSuchBlob
from xwbridge.storage.database import Database
from xwbridge.web.download import Download, serve_download
from xwbridge.web.rpc import RpcResource
from xwbridge.web.site import Request

_PATH = re.compile(rf"{ARTIFACTS_PATH}([0-7]?[0-9a-f]{{1,15}})/([0-9a-f]{{64}})/([^/]+)")


class ArtifactResource(RpcResource):
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        super().__init__()
        self._database, self._artifacts = database, artifacts

    def render(self, request: Request) -> int:
        serve_download(request, lambda: self._find(request))
        return NOT_DONE_YET

    async def _find(self, request: Request) -> Download:
        if (match := _PATH.fullmatch(request.path.decode("latin-1"))) is None:
            raise NoSuchBlob
        session_key, digest, name = int(match[1], 16), match[2], unquote(match[3])
        session = await self._database.read(history.session_with_key, session_key)
        if (
            session is None
            or session.owner != request.key.owner
            or not may_use(request.key, session.state.provider)
        ):
            raise NoSuchBlob
        return Download(await self._artifacts.open(session_key, digest), content_type_of(name), name, digest)
