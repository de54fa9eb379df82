"""The public API, as the commands use it. It blocks, since importing Twisted would triple their start-up."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from ssl import SSLError
from typing import Any, Literal
from urllib.parse import quote, urlsplit

import click

from xwbridge.cli.address import Address, Unreachable
from xwbridge.cli.failure import Exit, Failure, cause, json_option, refuse_empty_values
from xwbridge.wire import json
from xwbridge.wire.framing import EventFramer, TooLong
from xwbridge.wire.shapes import Shape

Fields = dict[str, Any]

#: Longer than the daemon waits for a tool.
ANSWER_SECONDS = 130
#: Three keep-alives missed.
SILENCE_SECONDS = 65
MAX_MESSAGE_BYTES = 512 << 20
CHUNK_BYTES = 256 << 10

_TREE_ERRORS = {
    "invalid_argument": Exit.USAGE,
    "permission_denied": Exit.DENIED,
    "not_found": Exit.NOT_FOUND,
    "conflict": Exit.CONFLICT,
    "unavailable": Exit.UNAVAILABLE,
}
_RPC_ERRORS = {-32602: Exit.USAGE, -32003: Exit.DENIED, -32004: Exit.NOT_FOUND}
#: Storage failed, the daemon is restarting, or a replica was lost.
_TRY_AGAIN = -32002


class _Status(Shape, frozen=True):
    state: Literal["setup", "installing", "recovery", "ready"]


class Bridge:
    """Every method raises `Failure`."""

    def __init__(self, address: Address) -> None:
        self.address = address
        #: The lock on its signpost vouches for the local one.
        self._is_known = address.is_local

    def state(self) -> str:
        """Asked without the key."""
        try:
            with self.open("GET", "/~setup/status", needs_key=False) as response:
                state = json.decode(response.read(CHUNK_BYTES), _Status).state
        except Unreachable:
            raise
        except (Failure, ValueError) as error:
            answer = f": {error}" if isinstance(error, Failure) else ""
            message = f"What answers at {self.address.url()} is not a bridge{answer}"
            raise Failure(Exit.UNAVAILABLE, message) from None
        self._is_known = True
        return state

    def get(self, path: str, verb: str, query: str = "") -> Fields:
        try:
            with self.open("GET", target(path, verb) + query) as response:
                return decode(response.read())  # type: ignore[no-any-return]
        except Failure as failure:
            if failure.status != Exit.NOT_FOUND:
                raise
            raise Failure(failure.status, f"{path}: {failure.message}", **failure.fields) from None

    def call(self, path: str, /, **arguments: object) -> Any:
        """Arguments that are None are left out."""
        with self.open("POST", target(path), json.encode(_given(arguments))) as response:
            return decode(response.read())

    def items(self, path: str) -> list[Fields]:
        """Every page of a listing."""
        items: list[Fields] = []
        options: Fields = {"limit": 200}
        while options.get("cursor", True):
            page = self.call(path, opts=options)
            items += page["items"]
            options["cursor"] = page.get("cursor")
        return items

    def rpc(self, method: str, /, **params: object) -> Fields:
        with self.open("POST", "/acp/rpc", _request(method, params)) as response:
            return _result(decode(response.read()))

    def stream(self, method: str, params: Fields, on_update: Callable[[Fields], None]) -> Fields:
        headers = {"Accept": "text/event-stream"}
        with self.open("POST", "/acp/rpc", _request(method, params), headers, SILENCE_SECONDS) as response:
            if response.headers.get_content_type() != "text/event-stream":
                return _result(decode(response.read()))
            framer = EventFramer(MAX_MESSAGE_BYTES)
            for chunk in chunks(response):
                for message in map(decode, framer.feed(chunk)):
                    if "method" not in message:
                        return _result(message)
                    if message["method"] == "session.update":
                        on_update(message["params"])
        raise _lost("it closed the stream")

    def download(self, link: str, route: str) -> Iterator[bytes]:
        with self.open("GET", path_of(link, route)) as response:
            yield from chunks(response)

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = ANSWER_SECONDS,
        *,
        needs_key: bool = True,
    ) -> Iterator[HTTPResponse]:
        """A response with a status of success."""
        url = self.address.url()
        sent = {"Accept": "application/json", "Content-Type": "application/json", **(headers or {})}
        if needs_key:
            sent["Authorization"] = f"Bearer {self.address.key().secret}"
            if not self._is_known:
                self._make_known()
        try:
            connection, prefix = self.address.connect(url)
        except OSError as error:
            raise Unreachable(f"The bridge at {url} cannot be reached: {_why(error)}") from None
        with closing(connection):
            connection.sock.settimeout(seconds)
            try:
                with suppress(ConnectionError, SSLError):  # A refusal does not wait for the body.
                    connection.request(method, prefix + path, body, sent)
                response = connection.getresponse()
            except (OSError, HTTPException) as error:
                raise _lost(_why(error)) from None
            try:
                if response.status not in (200, 202):
                    raise self._refusal(response, needs_key)
                yield response
            except BrokenPipeError:
                raise  # Reading never causes this, so it is our own output that has closed.
            except (ConnectionError, SSLError, TimeoutError, HTTPException, TooLong) as error:
                raise _lost(_why(error)) from None

    def _make_known(self) -> None:
        """So that a mistyped port or host is not sent the key."""
        try:
            self.state()
        except Unreachable as failure:  # Whatever became of that request, ours was not sent.
            raise Unreachable(failure.message) from None

    def _refusal(self, response: HTTPResponse, had_key: bool) -> Failure:
        if response.status == 401 and had_key:
            return Failure(Exit.DENIED, f"The bridge does not accept the key in {self.address.key().place}")
        try:
            said = json.decode(response.read(CHUNK_BYTES), Fields)
            if "error" in said:
                return _rpc_failure(said["error"])
            status = _TREE_ERRORS.get(said["code"], Exit.FAILED)
            return Failure(status, said["message"], code=said["code"], retryable=said.get("retryable", False))
        except (ValueError, KeyError, TypeError):
            message = f"The address answered HTTP {response.status} {response.reason}"
            is_proxys = response.status in (502, 503, 504)
            return Unreachable(message, sent=True) if is_proxys else Failure(Exit.UNAVAILABLE, message)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of all commands that use the API, and passes `bridge` and `as_json` for them."""

    @json_option
    @click.option(
        "--url", envvar="XWBRIDGE_URL", metavar="URL", help="Another bridge than this machine's own."
    )
    @click.option(
        "--key-file",
        envvar="XWBRIDGE_KEY_FILE",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Holds the key. Or set XWBRIDGE_KEY.",
    )
    @click.option("--data-dir", metavar="DIR", help="The local daemon's, if not the default.")
    @functools.wraps(command)
    def run(url: str | None, key_file: Path | None, data_dir: str | None, **options: Any) -> None:
        refuse_empty_values()
        if data_dir and url:
            raise Failure(Exit.USAGE, "--data-dir is for the local daemon, but a URL is set as well")
        command(Bridge(Address(url, key_file, data_dir)), **options)

    return run


def target(path: str, verb: str = "") -> str:
    return "/" + "/".join(filter(None, (quote(path.strip().strip("/")), verb)))


def path_of(link: str, route: str) -> str:
    """A link names the public address, which need not be ours. We follow it on our own, and only there."""
    _, found, rest = urlsplit(link).path.partition(route)
    if not found:
        raise Failure(Exit.FAILED, f"The bridge gave a link that is not under {route}")
    return route + rest


def chunks(response: HTTPResponse) -> Iterator[bytes]:
    try:
        yield from iter(lambda: response.read1(CHUNK_BYTES), b"")
    except OSError as error:
        raise _lost(_why(error)) from None
    if response.length:
        raise IncompleteRead(b"")


def decode(body: bytes) -> Any:
    try:
        return json.decode(body, object)
    except ValueError:
        raise Failure(Exit.FAILED, "What answers at this address is not a bridge: it sent no JSON") from None


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _request(method: str, params: Mapping[str, object]) -> bytes:
    return json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": _given(params)})


def _result(response: Fields) -> Fields:
    if "error" in response:
        raise _rpc_failure(response["error"])
    return response["result"]  # type: ignore[no-any-return]


def _rpc_failure(error: Fields) -> Failure:
    if error["code"] == _TRY_AGAIN:
        return Unreachable(error["message"], sent=True)
    return Failure(_RPC_ERRORS.get(error["code"], Exit.FAILED), error["message"], **error.get("data") or {})


def _lost(why: str) -> Unreachable:
    return Unreachable(f"The connection to the bridge was lost, so the outcome is unknown: {why}", sent=True)


def _why(error: Exception) -> str:
    if isinstance(error, IncompleteRead):
        return "its answer was cut off"
    return cause(error)
