"""Any `Range` header, against Python's own slices."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.htbp import ok

CONTENT = b"0123456789"
OFFSETS = st.none() | st.integers(0, 12) | st.integers(0, 10**17)


@pytest.fixture(scope="module")
def fetch(admin):
    grant = admin.call("system/store/create_upload", contentType="text/plain")
    stored = ok(admin.daemon.http("PUT", grant["url"], CONTENT, key=None, headers=grant["headers"]))
    link = admin.call("system/store/read", uri=stored["uri"])["$ref"]
    return lambda asked: admin.daemon.http("GET", link, key=None, headers={"Range": asked})


@given(OFFSETS, OFFSETS)
def test_a_range_is_its_slice(fetch, first, last):
    reply = fetch(f"bytes={first}-{last}".replace("None", ""))
    if (first, last) == (None, None) or (None not in (first, last) and last < first):
        expected = 200, CONTENT
    elif first is None:
        expected = (206, CONTENT[-last:]) if last else (416, reply.body)
    else:
        part = CONTENT[first : None if last is None else last + 1]
        expected = (206, part) if part else (416, reply.body)
    assert (reply.status, reply.body) == expected


@given(st.lists(st.sampled_from(["bytes=", "-", ",", " ", "3", "9" * 30, "²", "+", "x"]), max_size=5))
def test_any_header_gives_the_bytes_that_the_reply_names(fetch, pieces):
    reply = fetch("bytes=" + "".join(pieces))
    span = reply.headers["Content-Range"]
    if reply.status == 206:
        first, last = map(int, span.removeprefix("bytes ").removesuffix("/10").split("-"))
        assert reply.body == CONTENT[first : last + 1] != b""
    else:
        assert (reply.status, span) in ((200, None), (416, "bytes */10"))
        assert reply.status == 416 or reply.body == CONTENT
