import re
from functools import reduce

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import Raw

from xwbridge.wire.mcp.headers import marked_values, marks_of, unwrap, wrap


def marked(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


@given(st.text())
@example("=?base64?aGk=?=")
@example("a\r\nX-Other: b")
def test_any_text_stays_one_header_value_and_comes_back(text):
    value = wrap(text)
    assert re.fullmatch(r"[ -~]*", value)
    assert unwrap(value.strip()) == text


def test_only_the_marked_arguments_that_are_present_are_repeated():
    inner = {"properties": {"dry": marked("Dry", "boolean"), "zone": marked("Zone")}}
    marks = marks_of({"properties": {"count": marked("Count", "integer"), "options": inner}})
    arguments = {"count": Raw(b"3"), "options": Raw(b'{"dry": true, "zone": null}')}
    assert marked_values(marks, arguments) == {"mcp-param-count": "3", "mcp-param-dry": "true"}
    assert marked_values(marks, {"count": Raw(b"1e999")}) == {}


@pytest.mark.parametrize(
    "properties",
    [
        {"a": marked("Two words")},
        {"a": marked("A", "number")},
        {"a": marked("Same"), "b": marked("same")},
        {"a": {"items": {"properties": {"b": marked("B")}}}},
        {str(n): marked(f"N{n}") for n in range(65)},
        reduce(lambda inner, _: {"a": {"properties": inner}}, range(16), {"a": marked("Deep")}),
    ],
)
def test_an_invalid_mark_is_refused(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        marks_of({"properties": properties})
