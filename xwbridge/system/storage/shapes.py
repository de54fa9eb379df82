"""What callers of `system/storage` send, and what is stored of it."""

from typing import Annotated

from msgspec import Meta

from xwbridge.config import S3Name
from xwbridge.system.revisions import AtRevision, Revision
from xwbridge.tunables import check_host_and_port
from xwbridge.wire.shapes import Shape, Strict

Credential = Annotated[str, Meta(pattern=r"^\s*[!-~]+\s*$", max_length=4096)]
_Endpoint = Annotated[str, Meta(pattern=r"^\s*https?://[\[\]A-Za-z0-9._:/~%-]+\s*$", max_length=2048)]


class Connection(Strict, frozen=True):
    endpoint: _Endpoint
    bucket: S3Name
    access_key_id: Credential
    secret_access_key: Credential
    region: S3Name = "us-east-1"

    def __post_init__(self) -> None:
        check_host_and_port("endpoint", self.endpoint.strip())

    def __repr__(self) -> str:
        return f"<bucket {self.bucket}>"


class NewBackend(Strict, frozen=True):
    name: Annotated[str, Meta(pattern=r"\S", max_length=200)]
    connection: Connection


class Which(Strict, frozen=True):
    id: str


class Seen(AtRevision, frozen=True):
    id: str


class Activate(Seen, frozen=True):
    expected_active_revision: Revision


class Rekey(Seen, frozen=True):
    access_key_id: Credential
    secret_access_key: Credential


class Trial(Shape, frozen=True):
    at: str
    checks: dict[str, bool]
    cleanup_succeeded: bool
    #: What went wrong first. Empty if nothing did.
    problem: str


class Backend(Shape, frozen=True):
    name: str
    endpoint: str = ""
    bucket: str = ""
    region: str = ""
    #: The key's id and secret, encrypted. Empty for a back end that the deployment provides.
    sealed: bytes = b""
    revision: int = 1
    credential_generation: int = 1
    trial: Trial | None = None

    @property
    def validated(self) -> bool:
        """The deployment vouches for its own, until a test says otherwise."""
        return not self.trial.problem if self.trial else not self.sealed


class Catalogue(Shape, frozen=True):
    backends: dict[str, Backend] = {}
    #: Empty until an admin chooses one.
    active: str = ""
    active_revision: int = 1
