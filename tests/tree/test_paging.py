import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.task import Clock

from tests.support.vault import open_vault
from xwbridge.tree.errors import HtbpError
from xwbridge.tree.paging import PageOptions, Pager


@pytest.fixture(scope="module")
def pager(tmp_path_factory):
    return Pager(open_vault(Clock(), tmp_path_factory.mktemp("vault")))


@given(st.sets(st.text(max_size=3), max_size=30), st.integers(1, 7), st.booleans())
def test_pages_hold_each_item_once_even_if_those_seen_are_deleted(pager, items, limit, deleting):
    seen, cursor, left = [], None, set(items)
    while True:
        page = pager.page("things", PageOptions(cursor, limit), left, str)
        assert len(page.items) == min(limit, len(items) - len(seen))
        seen += page.items
        left -= set(page.items) if deleting else set()
        if not (cursor := page.cursor):
            break
        assert len(seen) < len(items)
    assert seen == sorted(items)


@pytest.mark.parametrize(("limit", "size"), [(None, 50), (0, 50), (-1, 50), (3, 3), (201, 200)])
def test_limits(pager, limit, size):
    assert len(pager.page("things", PageOptions(limit=limit), range(300), str).items) == size


def test_a_cursor_is_for_one_listing(pager):
    cursor = pager.page("things", PageOptions(limit=1), "ab", str).cursor
    with pytest.raises(HtbpError, match="start again"):
        pager.page("others", PageOptions(cursor), "ab", str)


@given(st.text(), st.text(min_size=1, max_size=3), st.integers(0, 60), st.integers(0, 60))
def test_a_cursor_gives_back_its_position_and_an_edited_one_is_refused(
    pager, position, inserted, at, removed
):
    cursor = pager.cursor("things", position)
    assert pager.position("things", PageOptions(cursor)) == position
    if (edited := cursor[:at] + inserted + cursor[at + removed :]) != cursor:
        with pytest.raises(HtbpError, match="start again"):
            pager.position("things", PageOptions(edited))
