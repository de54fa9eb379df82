"""The bodies of `/~device/operations/*` and `/~device/mailbox/*`."""

from typing import Annotated

from msgspec import Meta, Raw

from xwbridge.nodes.device.frames import ABSENT, Caller, DeviceId
from xwbridge.nodes.device.mailbox.states import Ending, State
from xwbridge.tree.commands import Arguments
from xwbridge.tree.errors import ErrorBody
from xwbridge.tree.paging import PageOptions
from xwbridge.wire.shapes import Shape, Strict

#: Of an operation's arguments, and of its result.
MAX_PAYLOAD_BYTES = 256 << 10
MAX_BODY_BYTES = 272 << 10


class OfOperation(Strict, frozen=True):
    device_id: DeviceId
    operation_id: Annotated[str, Meta(pattern=r"^dop_[A-Za-z0-9_-]{24}\Z")]


class ListOptions(PageOptions, frozen=True):
    states: frozenset[State] | None = None


class ListOperations(Strict, frozen=True):
    device_id: DeviceId
    opts: ListOptions = ListOptions()


class Claim(Strict, frozen=True):
    device_id: DeviceId
    # They bound a scan, which an index makes unnecessary.
    cursor: str | None = None
    limit: int | None = None


class OfLease(OfOperation, frozen=True):
    lease_id: Annotated[str, Meta(min_length=1, max_length=128)]


class Outcome(Shape, frozen=True):
    outcome: Ending
    result: Raw = ABSENT
    error: ErrorBody | None = None


class Completion(OfLease, frozen=True):
    outcome: Ending
    result: Raw = ABSENT
    error: ErrorBody | None = None

    def __post_init__(self) -> None:
        succeeded = self.outcome == "succeeded"
        if succeeded != bool(self.result) or (succeeded and self.error):
            raise ValueError("`succeeded` takes a `result`, which may be null, and no other outcome does")
        if self.outcome in ("failed", "rejected") and not self.error:
            raise ValueError(f"`{self.outcome}` takes an `error`")


class Assignment(Shape, frozen=True):
    """An operation as its device gets it."""

    operation_id: str
    command_id: str
    target_path: str
    path: str
    arguments: Arguments
    caller: Caller
    trace_id: str
    created_at: str
    expires_at: str
    attempt: int
    lease_id: str
    lease_until: str
    cancel_requested_at: str | None = None


class Claimed(Shape, frozen=True):
    server_now: str
    operation: Assignment | None = None


class Renewed(Shape, frozen=True):
    server_now: str
    lease_until: str
    cancel_requested_at: str | None = None


class Status(Shape, frozen=True):
    """An operation as its caller sees it. A listing leaves out `result` and `error`."""

    operation_id: str
    command_id: str
    device_id: str
    mount_path: str
    target_path: str
    caller: Caller
    trace_id: str
    state: State
    attempt: int
    execution_may_have_occurred: bool
    created_at: str
    updated_at: str
    expires_at: str
    lease_until: str | None = None
    cancel_requested_at: str | None = None
    terminal_at: str | None = None
    result: Raw | None = None
    error: ErrorBody | None = None
