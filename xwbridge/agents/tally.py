"""What turns add to the metrics and the audit trail."""

from collections.abc import Iterable
from time import time

from xwbridge.agents.turn import Phase, Turn
from xwbridge.observe import audit, metrics


def text_came(turn: Turn) -> None:
    if not (turn.has_spoken or turn.rejoining):
        turn.has_spoken = True
        metrics.first_text_seconds.observe((turn.request.provider,), _age(turn))


def concluded(turn: Turn) -> None:
    """A turn runs in the context of the request that began it, unless a restart came between."""
    provider, status, seconds = turn.request.provider, turn.result.status, _age(turn)
    metrics.turns.counts[provider, status] += 1
    metrics.turn_seconds.observe((provider,), seconds)
    owner = turn.session.owner
    entry = audit.Entry("", "", "turn", f"agents/{provider}", "", owner, status, turn.session.id)
    if (cause := audit.current.get()) and cause.owner == owner and not turn.rejoining:
        entry.request_id, entry.via, entry.key_id = cause.request_id, cause.via, cause.key_id
    entry.began, entry.seconds = turn.request.created_at, seconds
    audit.record(entry)


def depths(turns: Iterable[Turn]) -> dict[str, int]:
    counts = {"turns_running": 0, "turns_queued": 0, "approvals": 0}
    for turn in turns:
        counts["turns_queued" if turn.phase is Phase.QUEUED else "turns_running"] += 1
        counts["approvals"] += len(turn.questions)
    return counts


def _age(turn: Turn) -> float:
    return max(0.0, time() - turn.request.created_at)
