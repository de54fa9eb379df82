"""The tool tree's one kind of error."""

from typing import Literal, TypeVar

import msgspec

from xwbridge.storage.database import CommitUnknown, StorageFailure
from xwbridge.wire import json

T = TypeVar("T")
Code = Literal[
    "invalid_argument",
    "permission_denied",
    "not_found",
    "conflict",
    "rate_limited",
    "internal",
    "unavailable",
]

STATUS: dict[Code, int] = {
    "invalid_argument": 400,
    "permission_denied": 403,
    "not_found": 404,
    "conflict": 409,
    "rate_limited": 429,
    "internal": 500,
    "unavailable": 503,
}


class ErrorBody(msgspec.Struct, frozen=True):
    code: Code
    message: str
    retryable: bool = False


class HtbpError(Exception):
    """The caller sees `message`, so it holds no secret, upstream address or upstream body.

    Say `retryable` only if the call certainly did not run, or only reads.
    """

    def __init__(self, code: Code, message: str, *, retryable: bool = False, status: int = 0) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status or STATUS[code]
        self.retryable = retryable and code in ("rate_limited", "unavailable", "internal")

    @property
    def body(self) -> ErrorBody:
        return ErrorBody(self.code, self.message, self.retryable)


class NotDispatched(HtbpError):
    """No frame of the call was written, so it may be queued or tried again."""

    def __init__(self, why: str) -> None:
        super().__init__("unavailable", f"The call was not sent: {why}", retryable=True)
        self.why = why


def invalid(message: str) -> HtbpError:
    return HtbpError("invalid_argument", message)


def not_found(message: str = "Nothing is at this path, or this key may not see it") -> HtbpError:
    """Leave the message out wherever the absent and the hidden must look alike."""
    return HtbpError("not_found", message)


def denied(message: str) -> HtbpError:
    return HtbpError("permission_denied", message)


def conflict(message: str) -> HtbpError:
    return HtbpError("conflict", message)


def unavailable(message: str, *, retryable: bool = False) -> HtbpError:
    return HtbpError("unavailable", message, retryable=retryable)


def storage_error(failure: StorageFailure) -> HtbpError:
    if isinstance(failure, CommitUnknown):
        return unavailable(f"The change may or may not have been made: {failure}")
    return unavailable(f"Nothing was changed: {failure}", retryable=True)


def parse(data: bytes | msgspec.Raw, shape: type[T], what: str = "arguments") -> T:
    """Decode what a caller sent, or raise `invalid_argument` naming the field at fault."""
    try:
        json.check_utf8(data)
        if isinstance(data, bytes):
            json.check_values(data)
        return json.decode(data, shape)
    except (json.Malformed, json.Mismatch) as error:
        raise invalid(f"Bad {what}: {error}") from None
