import pytest
from hypothesis import given
from hypothesis import strategies as st

from xwbridge.wire.channel import Disconnected
from xwbridge.wire.http.response import Reader, header

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n\r\n1;note\r\nh\r\n1\r\ni\r\n0\r\n"


def read(*pieces, head_only=False):
    reader = Reader(head_only=head_only)
    for piece in pieces:
        reader.feed(piece)
    return reader


@pytest.mark.parametrize(
    ("wire", "status", "body", "is_reusable"),
    [
        (SIZED, 200, b"hi", True),
        (CHUNKED + b"\r\n", 200, b"hi", True),
        (SIZED.replace(b"\r", b""), 200, b"hi", True),
        (SIZED.replace(b" OK", b""), 200, b"hi", True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + SIZED, 200, b"hi", True),
        (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b"", True),
        (b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", 304, b"", True),
        (SIZED.replace(b"OK", b"OK\r\nUpgrade: h2\r\nConnection: Upgrade"), 200, b"hi", True),
        (SIZED.replace(b"OK", b"OK\r\nConnection: x, Close"), 200, b"hi", False),
        (SIZED.replace(b"1.1", b"1.0"), 200, b"hi", False),
        (b"HTTP/1.0 100 Continue\r\n\r\n" + SIZED, 200, b"hi", True),
        (SIZED.replace(b"OK", b"OK\r\nFolded: a\r\n b\r\nSet-Cookie: \x01"), 200, b"hi", True),
        (CHUNKED.replace(b"OK", b"OK\r\nTransfer-Encoding: chunked") + b"\r\n", 200, b"hi", True),
        (CHUNKED.replace(b"OK", b"OK\r\nContent-Length: 1") + b"\r\n", 200, b"hi", False),
    ],
)
def test_a_response_is_whole_at_its_last_byte_however_it_is_cut(wire, status, body, is_reusable):
    for cut in range(1, len(wire)):
        reader = read(wire[:cut])
        assert not reader.is_whole
        reader.feed(wire[cut:])
        assert (reader.is_whole, reader.status, reader.take_body()) == (True, status, body)
        assert (reader.is_reusable, header(reader.headers, "Link")) == (is_reusable, "")


def test_headers_keep_every_value_and_trailers_are_not_among_them():
    reader = read(CHUNKED.replace(b"OK", b"OK\r\nVia: a \t\r\nEmpty:\r\nVIA: \xe9"), b"Via: late\r\n\r\n")
    assert [header(reader.headers, name) for name in ("Via", "Empty")] == ["a, é", ""]


@pytest.mark.parametrize("more", [SIZED, b"H", b"junk"])
def test_what_follows_a_response_is_not_part_of_it_and_spoils_the_connection(more):
    reader = read(SIZED + more)
    assert (reader.is_whole, reader.take_body(), reader.is_reusable) == (True, b"hi", False)


@pytest.mark.parametrize(("wire", "is_reusable"), [(SIZED[:-2], True), (SIZED, False), (CHUNKED, False)])
def test_the_answer_to_head_ends_with_its_head(wire, is_reusable):
    reader = read(wire, head_only=True)
    assert (reader.is_whole, reader.take_body(), reader.is_reusable) == (True, b"", is_reusable)


@pytest.mark.parametrize(
    ("wire", "is_whole"),
    [
        (OK + b"\r\nhi", True),
        (SIZED[:-1], False),
        (SIZED[:-1].replace(b":", b" :"), False),
        (CHUNKED, False),
        (CHUNKED.replace(b":", b" :"), False),
        (OK, False),
    ],
)
def test_a_closed_connection_ends_only_a_body_that_has_no_other_end(wire, is_whole):
    (reader := read(wire)).feed_end(is_orderly=True)
    assert (reader.is_whole, reader.is_reusable) == (is_whole, False)


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP/1.1"),
        (SIZED.replace(b"OK", b"OK\r\nContent-Length: 1"), "Content-Length"),
        (CHUNKED.replace(b"Chunked", b"chunked\t"), "Transfer-Encoding"),
        (CHUNKED.replace(b"Chunked", b"gzip, chunked"), "Transfer-Encoding"),
        (b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", "not valid HTTP/1.1"),
        (OK + b"Long: " + b"x" * 300_000, "256 KiB"),
        (CHUNKED + b"Long: " + b"x" * 400_000, "256 KiB"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 20_000, "256 KiB"),
    ],
    ids=["ssh", "two lengths", "tab", "gzip", "upgrade", "long head", "long trailer", "endless 100"],
)
def test_what_cannot_be_a_response_is_refused_by_name(wire, cause):
    with pytest.raises(Disconnected, match=cause):
        read(*(wire[start : start + 65536] for start in range(0, len(wire), 65536)))


@given(st.sampled_from([SIZED, CHUNKED + b"\r\n"]), st.integers(0, 70), st.binary(max_size=4))
def test_damage_is_refused_or_read_but_breaks_nothing(wire, place, damage):
    try:
        reader = read(wire[:place] + damage + wire[place + 1 :])
    except Disconnected:
        return
    assert reader.size == len(reader.take_body())
    assert reader.status >= 200 or not reader.is_whole
