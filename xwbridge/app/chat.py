"""Approvals for a client that cannot answer while its request is open: they are asked in the chat.

A question ends the request, and the thread's next message either replies to it or overrides it.
"""

from msgspec import structs

from xwbridge.agents.records import Decision, Question, Request
from xwbridge.agents.session import Session
from xwbridge.agents.turn import Turn

REMEMBERED_REPLIES = 8


async def put(session: Session, turn: Turn) -> Question | None:
    """Record the turn's first open question as the one shown. None if it was settled meanwhile."""
    held = turn.questions[0]
    session.feed.flush()
    question = Question(held.approval, held.fingerprint, turn.number, session.feed.last_seq, turn.text)
    session.state.question = question
    await session.save()
    if held.approval.approval_id in session.approvals.pending:
        return question
    if session.state.question is question:
        session.state.question = None
    return None


async def reply(
    session: Session, question: Question, asked_by: Request, decision: Decision, client_request_id: str | None
) -> Request | None:
    """Apply a yes, no or always. If the agent has given up waiting, returns the request that goes on."""
    state = session.state
    state.question = None
    if client_request_id:
        kept = list(state.replied.items())[1 - REMEMBERED_REPLIES :]
        state.replied = {**dict(kept), client_request_id: question}
    state.always_allow |= decision == "always" and not question.answered
    # On disk first, so that this reply can never count again, for this question or the next.
    await session.save()
    if question.answered:
        return None
    # After a restart the agent asks again, under another id.
    for approval_id, held in session.approvals.pending.items():
        if held.fingerprint == question.fingerprint:
            session.approvals.answer(approval_id, decision)
            return None
    if decision == "deny" or state.turns != question.turn:
        return None
    session.cancel()
    subject = question.approval.command or question.approval.title
    words = f"I was slow to answer you. I approve of this:\n{subject}\n\nGo on with my request:\n"
    return structs.replace(
        asked_by,
        words=words + asked_by.words,
        granted=question.fingerprint,
        client_request_id=client_request_id,
    )
