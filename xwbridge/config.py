"""The configuration file, read into typed settings."""

import os
import re
import tomllib
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

import attrs
import msgspec
from attrs import field, frozen

T = TypeVar("T")
Positive = Annotated[float, msgspec.Meta(gt=0, le=10**8)]
Count = Annotated[int, msgspec.Meta(gt=0)]
S3Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=255)]

APP_KEY_VARIABLE = "BRIDGE_AUTH_TOKEN"
ADMIN_KEY_VARIABLE = "XWBRIDGE_ADMIN_KEY"
ROOT_KEY_VARIABLE = "XWBRIDGE_ROOT_KEY"

_SCHEMES = {"codex": ("ws", "wss"), "openclaw": ("ws", "wss"), "adapter": ("ws", "wss", "http", "https")}


class ConfigError(Exception):
    """The daemon cannot start. The text is one line that says what to change."""


class _Invalid(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")


def trimmed(credential: str) -> str:
    """Without what comes along from a saved file: line ends, spaces and a byte order mark."""
    return credential.removeprefix("\ufeff").strip()


def from_variable(name: str) -> str:
    return trimmed(os.environ.get(name, ""))


def _check_url(key: str, url: str, schemes: tuple[str, ...]) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0 and not parts.username
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url):
        raise _Invalid(key, f"expected a {' or '.join(schemes)} URL with a host and no user name")


def _stays_here(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def travels_in_the_clear(url: str) -> bool:
    """Whether it leads to another machine, and without TLS."""
    return urlsplit(url).scheme in ("http", "ws") and not _stays_here(url)


def _check_pass_env(names: tuple[str, ...]) -> None:
    if own := {APP_KEY_VARIABLE, ADMIN_KEY_VARIABLE, ROOT_KEY_VARIABLE}.intersection(names):
        raise _Invalid("pass_env", f"{min(own)} is the daemon's own key, which no child process may have")


@frozen(kw_only=True)
class ProviderSettings:
    protocol: Literal["codex", "acp", "adapter", "openclaw"]
    command: tuple[str, ...] = ()
    url: str = ""
    token_env: str = ""
    #: Lets the token and the prompts travel unencrypted to another machine, as is fine inside a VPN.
    allow_http: bool = False
    pass_env: tuple[str, ...] = ()
    confined: bool = True
    approvals: Literal["ask", "allow"] = "ask"
    #: Whether its tools include the caller's agents.
    delegate: bool = False
    label: str = ""
    max_processes: Count = 4
    idle_seconds: Positive = 600

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise _Invalid("command", "give either `command` or `url`")
        if self.command and self.protocol not in ("codex", "acp"):
            raise _Invalid("command", f"the {self.protocol} protocol needs a `url` instead")
        if self.url and self.protocol == "acp":
            raise _Invalid("url", 'acp needs a `command`; for an existing listener use protocol = "adapter"')
        if self.token_env and not self.url:
            raise _Invalid("token_env", "applies only with `url`")
        if not self.token.isprintable():
            raise _Invalid("token_env", f"{self.token_env} holds a line break or a control character")
        if self.delegate and self.protocol == "openclaw":
            raise _Invalid("delegate", "OpenClaw cannot be handed tools")
        if self.url:
            _check_url("url", self.url, _SCHEMES[self.protocol])
            if travels_in_the_clear(self.url) and not self.allow_http:
                raise _Invalid(
                    "url", "this would expose the token and prompts; use TLS, or `allow_http` in a VPN"
                )
        _check_pass_env(self.pass_env)

    @property
    def token(self) -> str:
        return from_variable(self.token_env)

    @property
    def is_local(self) -> bool:
        return not self.url or _stays_here(self.url)


@frozen(kw_only=True)
class AgentToolsSettings:
    """The port on which agents reach the tree."""

    interface: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    #: That port as the agents see it, if not at its own address.
    url: str = ""
    allow_http: bool = False
    #: How many times a task may be handed on from one agent to the next.
    max_depth: Annotated[int, msgspec.Meta(gt=0, le=8)] = 3

    def __attrs_post_init__(self) -> None:
        try:
            IPv4Address(self.interface)
        except ValueError:
            raise _Invalid("interface", "expected an IPv4 address") from None
        if self.url:
            _check_url("url", self.url, ("http", "https"))
            if not self.port:
                raise _Invalid("url", "it must lead to a fixed `port`, so give that too")
        if travels_in_the_clear(self.url or f"http://{self.interface}") and not self.allow_http:
            raise _Invalid("url", "this would expose agents' keys; use TLS, or `allow_http` in a VPN")


@frozen(kw_only=True)
class McpServerSettings:
    """A stdio MCP server. Its table's name is its path in the tool tree."""

    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    description: str = ""
    pass_env: tuple[str, ...] = ()
    confined: bool = True

    def __attrs_post_init__(self) -> None:
        _check_pass_env(self.pass_env)


@frozen(kw_only=True)
class S3Settings:
    endpoint: str
    bucket: S3Name
    region: S3Name = "us-east-1"
    prefix: Annotated[str, msgspec.Meta(pattern=r"^/?([\w-][\w.-]*(/|$))*$")] = ""
    access_key_id_env: str
    secret_access_key_env: str

    def __attrs_post_init__(self) -> None:
        _check_url("endpoint", self.endpoint, ("http", "https"))
        for key in ("access_key_id_env", "secret_access_key_env"):
            if not re.fullmatch(r"[!-~]+", from_variable(getattr(self, key))):
                raise _Invalid(key, "this must be the name of a variable that is set to the credential")

    @property
    def credentials(self) -> tuple[str, str]:
        return from_variable(self.access_key_id_env), from_variable(self.secret_access_key_env)


@frozen(kw_only=True)
class StorageSettings:
    #: The back end `s3`, which is active until `system/storage` activates another.
    s3: S3Settings | None = None


def bare_host(text: str) -> str:
    """A host name or IP address in its one spelling. Raises `ValueError`."""
    host = text.strip().lower().removesuffix(".")
    if re.fullmatch(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", host) and len(host) <= 253:
        return host
    try:
        return str(IPv6Address(host.removeprefix("[").removesuffix("]")))
    except ValueError:
        raise ValueError(f"{text[:300]!r} is not a bare ASCII host, with no scheme, port or path") from None


@frozen(kw_only=True)
class DevicesSettings:
    call_seconds: Positive = 60
    lease_seconds: Positive = 60


@frozen(kw_only=True)
class ServiceSettings:
    """PostgreSQL or Redis. The URL holds a password, so the file only names a variable."""

    url_env: str = ""

    def __attrs_post_init__(self) -> None:
        if self.url_env and not self.url:
            raise _Invalid("url_env", "this must be the name of a variable that is set to the URL")

    @property
    def url(self) -> str:
        return from_variable(self.url_env)


@frozen(kw_only=True)
class ClusterSettings:
    #: Where the other replicas reach this one. By default, where it listens.
    advertise_url: str = ""
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 10
    #: Lets replicas run without S3, although each can then read only the files that it stored itself.
    allow_local_files: bool = False

    def __attrs_post_init__(self) -> None:
        if self.advertise_url:
            _check_url("advertise_url", self.advertise_url, ("http", "https"))


@frozen(kw_only=True)
class Settings:
    #: None admits the app's site, loopback origins and the daemon's own.
    allowed_origins: tuple[str, ...] | None = None
    public_url: str = ""
    workspace_dir: Path | None = None
    workspace_roots: tuple[Path, ...] = ()
    hidden_paths: tuple[Path, ...] = ()
    drain_seconds: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 20
    turn_timeout_seconds: Positive = 4 * 3600
    approval_timeout_seconds: Positive = 3600
    retention_days: Positive = 90
    #: None runs the known agents that are installed.
    providers: Mapping[str, ProviderSettings] | None = None
    agent_tools: AgentToolsSettings = AgentToolsSettings()
    mcp_servers: Mapping[str, McpServerSettings] = field(factory=dict)
    storage: StorageSettings = StorageSettings()
    devices: DevicesSettings = DevicesSettings()
    database: ServiceSettings = ServiceSettings()
    redis: ServiceSettings = ServiceSettings()
    cluster: ClusterSettings = ClusterSettings()

    def __attrs_post_init__(self) -> None:
        if self.public_url:
            _check_url("public_url", self.public_url, ("http", "https"))
        for origin in self.allowed_origins or ():
            if not re.fullmatch(r"[\w+.-]+://[^/\s]+/?", origin):
                raise _Invalid("allowed_origins", f"{origin!r} is not like https://host or http://host:*")
        for name in self.providers or ():
            if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
                raise _Invalid(f"providers.{name}", "an id holds only a-z, 0-9 and single hyphens")


def files_of(path: Path | None) -> list[Path]:
    """A configuration file, the environment file that goes with it, and systemd's credentials."""
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    return [
        *((path, path.with_suffix(".env")) if path else ()),
        *([Path(credentials)] if credentials else ()),
    ]


def load(path: Path) -> Settings:
    return load_as(Settings, path)


def load_as(kind: type[T], path: Path) -> T:
    try:
        return _read_table(kind, tomllib.loads(path.read_text(encoding="utf-8-sig")), "")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save the file as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _read_table(kind: type[T], table: dict[str, Any], prefix: str) -> T:
    shapes = get_type_hints(kind, include_extras=True)
    try:
        for key in table.keys() - shapes.keys():
            raise _Invalid(key, f"unknown key; the keys here are {', '.join(shapes)}")
        for attribute in attrs.fields(kind):  # type: ignore[arg-type]
            if attribute.default is attrs.NOTHING and attribute.name not in table:
                raise _Invalid(attribute.name, "this key is required")
        return kind(**{key: _read_value(key, value, shapes[key]) for key, value in table.items()})
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from None


def _read_value(key: str, value: object, shape: Any) -> Any:
    kind = get_args(shape)[0] if isinstance(shape, UnionType) else shape  # TOML has no null.
    if attrs.has(kind):
        return _read_table(kind, _convert(key, value, dict), f"{key}.")
    if get_origin(kind) is Mapping:
        tables = _convert(key, value, dict[str, Any]).items()
        return {name: _read_value(f"{key}.{name}", table, get_args(kind)[1]) for name, table in tables}
    return _convert(key, value, shape)


def _convert(key: str, value: object, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape, dec_hook=_absolute_path)
    except msgspec.ValidationError as error:
        choices = getattr(shape, "__origin__", None) is Literal and ", ".join(shape.__args__)
        raise _Invalid(key, f"expected one of {choices}" if choices else str(error)) from None


def _absolute_path(kind: type, value: object) -> Path:
    if not isinstance(value, str) or not (path := Path(os.path.expanduser(value))).is_absolute():
        raise ValueError("Expected an absolute path")
    return path
