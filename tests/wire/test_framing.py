from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xwbridge.wire.framing import EventFramer, LineFramer, TooLong

LINES = st.lists(st.text(st.characters(exclude_characters="\r\n", codec="utf-8")).map(str.encode))
CUTS = st.lists(st.integers(0, 200))
ENDINGS = st.sampled_from([b"\n", b"\r\n"])


def feed(framer, wire, cuts):
    edges = [0, *sorted(cuts), len(wire) + 200]
    return [item for start, stop in pairwise(edges) for item in framer.feed(wire[start:stop])]


@given(LINES, ENDINGS, CUTS)
def test_any_split_gives_the_same_lines(lines, ending, cuts):
    assert feed(LineFramer(1 << 20), b"".join(line + ending for line in lines), cuts) == lines


@given(LINES, ENDINGS | st.just(b"\r"), CUTS)
def test_any_split_gives_the_same_events(lines, ending, cuts):
    wire = b"".join(b": ping\nevent: message\ndata: %b\n\n".replace(b"\n", ending) % line for line in lines)
    assert feed(EventFramer(1 << 20), wire, cuts) == [line for line in lines if line.strip()]


@given(CUTS)
def test_a_byte_order_mark_does_not_cost_the_first_event(cuts):
    assert feed(EventFramer(100), "data: 1\r\ndata: 2\r\n\r\n".encode("utf-8-sig"), cuts) == [b"1\n2"]


def test_the_data_lines_of_one_event_are_joined():
    assert EventFramer(100).feed(b"data: {\ndata:}\n\n") == [b"{\n}"]


@pytest.mark.parametrize(
    ("framer", "wire"),
    [(LineFramer, b"x" * 11), (LineFramer, b"x" * 11 + b"\n"), (EventFramer, b"data: x\n" * 6)],
)
def test_the_limit_holds_however_a_message_arrives(framer, wire):
    with pytest.raises(TooLong):
        feed(framer(10), wire, [3, 7])
