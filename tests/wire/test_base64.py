import json
from base64 import encodebytes
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from xwbridge.wire import base64

SPELLINGS = [{}, {"/": "\\/"}, {"=": "\\u003d", "+": "\\u002B"}, {"A": "\\r\\n A"}]


def decode(quoted):
    return b"".join(base64.decoded_slices(Raw(quoted.encode())))


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=200), st.sampled_from(SPELLINGS), st.integers(12, 40))
def test_any_spelling_in_any_slices_gives_the_bytes(content, spelling, size):
    quoted = json.dumps(encodebytes(content).decode()).translate(str.maketrans(spelling))
    with patch.object(base64, "SLICE_BYTES", size):
        assert decode(quoted) == content


@pytest.mark.parametrize(
    "quoted", ['"QQ"', '"QUJD!"', '"QQ==QUJD"', '"é"', '"QU\\\\JD"', "123456", "null", "[]"]
)
def test_anything_else_is_refused(quoted):
    with pytest.raises(ValueError, match=r"."):
        decode(quoted)
