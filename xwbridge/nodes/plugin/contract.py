"""plugin/v2: the manifest that an admin registers, and what a plugin says of itself."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from xwbridge.nodes.oauth.client import ClientAuth
from xwbridge.wire.shapes import Shape, Strict

Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=128)]
Version = Literal["plugin/v2"]
Profile = Literal["tools/v1", "context/v1"]

USUAL_VERBS = frozenset(("list", "get", "write", "update"))
OPTIONAL_VERBS = frozenset(("search", "delete"))


class PlatformToken(Strict, frozen=True, tag_field="kind", tag="platform-token"):
    """We make the token that the plugin checks."""


class Bearer(Strict, frozen=True, tag_field="kind", tag="bearer"):
    secret_ref: Annotated[str, Meta(pattern=r"^[^:]+$")]


class Manifest(Strict, frozen=True):
    id: Id
    protocol_version: Version
    endpoint: str
    health_path: Annotated[str, Meta(pattern=r"^/")]
    enabled: bool
    auth: PlatformToken | Bearer

    def __post_init__(self) -> None:
        if not self.id.isprintable():
            raise ValueError("`id` ends in a line break")

    def url(self, path: str = "") -> str:
        return self.endpoint.rstrip("/") + path


class Field(Shape, frozen=True):
    key: str
    label: str | None = None
    description: str | None = None
    required: bool | None = None
    secret: bool | None = None


class ExportAuth(Shape, frozen=True):
    kind: Literal["none", "single"]
    required: bool | None = None
    label: str | None = None
    description: str | None = None


class OAuth(Shape, frozen=True):
    authorization_url: str
    token_url: str
    refresh_url: str | None = None
    scopes: tuple[str, ...] | None = None
    scope_separator: str = " "
    client_auth: ClientAuth = "client_secret_post"
    authorization_params: dict[str, str] | None = None
    response_envelope: str | None = None
    pkce: bool = True


class Export(Shape, frozen=True):
    id: Id
    profile: Profile
    description: str | None = None
    methods: tuple[str, ...] | None = None
    capabilities: tuple[str, ...] | None = None
    mount_config_fields: tuple[Field, ...] | None = None
    credential_probe: str | None = None
    auth: ExportAuth | None = None
    credential_fields: tuple[Field, ...] | None = None
    oauth: OAuth | None = None

    def __post_init__(self) -> None:
        if [self.auth, self.credential_fields, self.oauth].count(None) != 2:
            raise ValueError("an export has exactly one of `auth`, `credentialFields` and `oauth`")
        if self.credential_probe and (self.oauth or (self.auth and self.auth.kind == "none")):
            raise ValueError("`credentialProbe` needs a stored credential to try")
        _check_unique("credentialFields", (field.key for field in self.credential_fields or ()))
        _check_unique("mountConfigFields", (field.key for field in self.mount_config_fields or ()))
        if self.profile == "context/v1":
            self._check_context()

    @property
    def verbs(self) -> frozenset[str]:
        """Of a context."""
        if self.methods is None:
            return USUAL_VERBS | self._advertised_verbs()
        return frozenset(method.lower() for method in self.methods)

    def _advertised_verbs(self) -> frozenset[str]:
        return OPTIONAL_VERBS & {capability.partition(":")[0] for capability in self.capabilities or ()}

    def _check_context(self) -> None:
        if self.auth is None or self.credential_probe:
            raise ValueError("`credentialFields`, `credentialProbe` and `oauth` are for tools/v1 only")
        for verb in self.verbs - USUAL_VERBS - OPTIONAL_VERBS - {"create_upload"}:
            raise ValueError(f"a context has no method {verb!r}")
        for verb in self._advertised_verbs() - self.verbs:
            raise ValueError(f"`capabilities` has {verb!r}, but `methods` does not")


class Description(Shape, frozen=True):
    protocol_version: Version
    exports: Annotated[tuple[Export, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        _check_unique("exports", (export.id for export in self.exports))


def _check_unique(where: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"`{where}` has {name!r} twice")
        seen.add(name)
