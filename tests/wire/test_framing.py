import re
from codecs import BOM_UTF8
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


@given(st.lists(st.binary(max_size=12).map(lambda line: line.translate(None, b"\r\n"))), ENDINGS, CUTS)
def test_lines_are_refused_exactly_when_one_is_over_the_limit(lines, ending, cuts):
    wire = b"".join(line + ending for line in lines)
    if any(len(line + ending) > 9 for line in lines):
        with pytest.raises(TooLong):
            feed(LineFramer(8), wire, cuts)
    else:
        assert feed(LineFramer(8), wire, cuts) == lines


def events_by_the_standard(wire):
    """The HTML standard's algorithm, less the events that hold nothing."""
    events, data = [], []
    for line in re.split(rb"\r\n|\r|\n", wire.removeprefix(BOM_UTF8))[:-1]:
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif not line:
            events.append(b"\n".join(data))
            data = []
    return [event for event in events if event.strip()]


FIELDS = st.sampled_from(
    [b"data: a", b"data:b", b"data:  c:", b"data", b"datax: d", b"id: 1", b": e", b"", b""]
)


@given(
    st.sampled_from([b"", BOM_UTF8]),
    st.lists(st.tuples(FIELDS, ENDINGS | st.just(b"\r")).map(b"".join), min_size=4).map(b"".join),
    st.lists(st.integers(0, 40)),
)
def test_any_stream_in_any_split_gives_the_events_of_the_standard(mark, stream, cuts):
    assert feed(EventFramer(1 << 20), mark + stream, cuts) == events_by_the_standard(mark + stream)
