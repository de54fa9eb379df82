import json
from base64 import b64encode, encodebytes
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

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


def test_encoding_lets_other_work_run():
    clock, content, results = Clock(), bytes(range(251)) * 10_000, []
    Deferred.fromCoroutine(base64.encode(clock, content, "data:")).addCallback(results.append)
    assert not results
    clock.advance(0)
    assert json.loads(bytes(results[0])) == "data:" + b64encode(content).decode()
