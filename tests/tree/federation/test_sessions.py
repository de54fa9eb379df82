import pytest
from twisted.internet.task import Clock

from xwbridge.access.keys import Key
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.federation.sessions import IDLE_SECONDS, MAX_PER_KEY, MAX_SESSIONS, Session, Sessions
from xwbridge.tree.federation.sources import Question
from xwbridge.tree.search import SearchOptions

KEY, QUESTION = Key("id", "owner"), Question.of("find", SearchOptions())


def keep(sessions, key=KEY, serves_parent=False):
    session = Session(key, QUESTION, [], [], expires=300)
    session.serves_parent = serves_parent
    sessions.keep(session)
    return session.snapshot


def test_a_session_expires():
    sessions = Sessions(clock := Clock())
    handle = keep(sessions)
    clock.advance(299)
    assert sessions.find(handle, KEY, QUESTION).snapshot == handle
    clock.advance(1)
    with pytest.raises(HtbpError, match="out of date"):
        sessions.find(handle, KEY, QUESTION)


def test_a_full_quota_refuses_until_a_session_is_idle_and_then_drops_the_least_used():
    sessions = Sessions(clock := Clock())
    first, second, *_ = [keep(sessions) for _ in range(MAX_PER_KEY)]
    with pytest.raises(HtbpError, match="Too many"):
        keep(sessions)
    clock.advance(IDLE_SECONDS)
    sessions.find(first, KEY, QUESTION)
    keep(sessions)
    sessions.find(first, KEY, QUESTION)
    with pytest.raises(HtbpError, match="out of date"):
        sessions.find(second, KEY, QUESTION)


def test_all_keys_share_one_more_quota():
    sessions = Sessions(Clock())
    for number in range(MAX_SESSIONS):
        keep(sessions, Key(str(number), "owner"))
    with pytest.raises(HtbpError, match="Too many"):
        keep(sessions)


def test_a_busy_parent_is_never_refused():
    sessions = Sessions(Clock())
    *_, last = [keep(sessions, serves_parent=True) for _ in range(MAX_SESSIONS + 1)]
    assert sessions.find(last, KEY, QUESTION).snapshot == last
