import pytest
from hypothesis import given
from hypothesis import strategies as st

from xwbridge.tree import paths
from xwbridge.tree.errors import HtbpError


@given(st.text("aBİΣ文/.~ %\n\0", max_size=10))
def test_any_text_is_refused_or_becomes_a_path_that_stays_the_same(text):
    try:
        path = paths.normalise(text)
    except HtbpError as error:
        assert error.code == "invalid_argument"  # noqa: PT017
        return
    assert paths.normalise(path) == path == path.lower()
    for segment in path.split("/") if path else ():
        assert segment not in ("", ".", "..")
        assert segment[0] != "~"
        assert segment.isprintable()


@given(*[st.lists(st.sampled_from(["a", "ab", "b"]), max_size=3)] * 2)
def test_within_goes_by_whole_segments(path, prefix):
    assert paths.is_within("/".join(path), "/".join(prefix)) == (path[: len(prefix)] == prefix)


def test_a_path_as_people_type_it():
    assert paths.normalise(" /Tools/文档/ ") == "tools/文档"


@pytest.mark.parametrize("text", ["a//b", "a/../b", "a/~help", "a/ b", "a/" * 33, "a" * 1025])
def test_refused(text):
    with pytest.raises(HtbpError):
        paths.normalise(text)
