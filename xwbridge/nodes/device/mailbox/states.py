"""An operation's life. Every change of state is a row of `TRANSITIONS`."""

from typing import Literal

Ending = Literal["succeeded", "failed", "rejected", "result_unknown"]
State = Literal["queued", "claimed", "cancelled", "expired", Ending]
#: A device's completion is the event named after its outcome. `reclaim` is a claim once a lease has lapsed.
Event = Literal["claim", "reclaim", "renew", "cancel", "expire", Ending]

FIRST: State = "queued"
TRANSITIONS: dict[tuple[State, Event], State] = {
    ("queued", "claim"): "claimed",
    ("queued", "cancel"): "cancelled",
    ("queued", "expire"): "expired",
    ("claimed", "reclaim"): "claimed",
    ("claimed", "renew"): "claimed",
    ("claimed", "cancel"): "claimed",  # Only the device can stop it, so it is asked to.
    ("claimed", "expire"): "expired",
    ("claimed", "succeeded"): "succeeded",
    ("claimed", "failed"): "failed",
    ("claimed", "rejected"): "rejected",
    ("claimed", "result_unknown"): "result_unknown",
}
#: Every other state is terminal.
OPEN = frozenset(state for state, _ in TRANSITIONS)
