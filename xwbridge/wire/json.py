"""JSON as every part reads and writes it."""

import re
from codecs import utf_8_decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

encode: Callable[[Any], bytes] = msgspec.json.Encoder().encode

_decoders: dict[object, Callable[[bytes | msgspec.Raw], Any]] = {}
_SLICE_BYTES = 1 << 16
_BOM = b"\xef\xbb\xbf"
# Escaped backslashes and whole pairs match first, so the group only ever holds half a pair.
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)

#: In one request. Decoded, a value of three bytes can take a hundred.
MAX_VALUES = 2_000_000


class Malformed(ValueError):
    """The bytes are not JSON."""


class Mismatch(ValueError):
    """The JSON does not have the expected shape. The message names the field."""


def decode(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Raises `Malformed` or `Mismatch`."""
    return decoder(shape)(data)


def check_utf8(data: bytes | msgspec.Raw) -> None:
    """Raises `Malformed`. The decoder does not look inside `Raw` values, which are passed on."""
    view, done = memoryview(data), 0
    try:
        while len(view) - done > _SLICE_BYTES:  # As one string, a request could take four times its size.
            done += utf_8_decode(view[done : done + _SLICE_BYTES], "strict", False)[1]
        utf_8_decode(view[done:], "strict", True)
    except UnicodeDecodeError as error:
        raise Malformed(f"byte {done + error.start} is not UTF-8") from None


def as_utf8(data: bytes) -> bytes:
    """`data`, with U+FFFD for whatever is not UTF-8."""
    if len(data) > _SLICE_BYTES:
        with suppress(Malformed):
            check_utf8(data)
            return data
    return data.decode(errors="replace").encode()


def check_values(data: bytes) -> None:
    """Raises `Malformed`. For a client's whole request, before any of it is decoded."""
    suspect = len(data) > 2 * MAX_VALUES and _count(data, b",[{") >= MAX_VALUES
    if suspect and more_values_than(MAX_VALUES).match(data):
        raise Malformed(f"a request holds at most {MAX_VALUES} JSON values")


def _count(data: bytes, marks: bytes) -> int:
    """Finding is five times as fast as counting, and most blocks of an attachment hold no mark."""
    starts = range(0, len(data), _SLICE_BYTES)
    blocks = [(mark, start, start + _SLICE_BYTES) for start in starts for mark in marks]
    return sum(data.count(*block) for block in blocks if data.find(*block) >= 0)


def more_values_than(most: int) -> re.Pattern[bytes]:
    """Outside strings, a comma or an opening bracket stands before each value but the first."""
    return re.compile(rb'(?:(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]){%d}+' % most)


def decoder(shape: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    """`decode` for one shape."""
    return _decoders.get(shape) or _decoders.setdefault(shape, _new_decoder(shape))


def _new_decoder(shape: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    parse = msgspec.json.Decoder(shape).decode

    def read(data: bytes | msgspec.Raw) -> T:
        try:
            return parse(data)
        except msgspec.ValidationError as error:
            raise Mismatch(str(error)) from None
        except RecursionError:
            raise Malformed("JSON is nested too deeply") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if (mended := _mend(bytes(data))) == bytes(data):
                raise Malformed(str(error)) from None
        return read(mended)

    return read


def _mend(data: bytes) -> bytes:
    """JavaScript peers cut strings inside a surrogate pair, and msgspec refuses the whole message."""
    return _SURROGATES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data.removeprefix(_BOM))
