import io
import os
import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from xwbridge.logs import Console, Scrubber
from xwbridge.observe import audit


def logger(stream, *options):
    return Logger("xwbridge.part", observer=Console(stream, Scrubber(["top-secret-key"]), *options))


def fields_of(datagram):
    fields = {}
    while datagram:
        name, _, rest = datagram.partition(b"\n")
        (size,) = struct.unpack("<Q", rest[:8])
        fields[name.decode()], datagram = rest[8 : 8 + size].decode(), rest[9 + size :]
    return fields


def test_a_line_is_plain_unless_it_has_a_level_or_a_request():
    log = logger(stream := io.StringIO())
    log.info("Listening")
    log.debug("noise")
    log.warn("Bad key {key}", key="top-secret-key")
    assert stream.getvalue() == "Listening\nwarn: Bad key [secret]\n"


def test_interleaved_requests_keep_their_ids():
    log, waits = logger(stream := io.StringIO()), {"a": Deferred(), "b": Deferred()}

    async def serve(name):
        audit.current.set(audit.Entry(name, "http"))
        await waits[name]
        log.info("done")

    for name in waits:
        Deferred.fromCoroutine(serve(name))
    for name in "ba":
        waits[name].callback(None)
    log.info("idle")
    assert stream.getvalue() == "info [b]: done\ninfo [a]: done\nidle\n"


@given(st.text(st.sampled_from("\n\r\x0b\x0c\x1b\x1c\x85\u2028\u2029\ud800<3>a ")))
def test_no_text_forges_a_line(text):
    logger(stream := io.StringIO()).warn("said {text}", text=text)
    first, *rest = stream.getvalue().encode().decode().splitlines()
    assert first.startswith("warn: said")
    assert all(line.startswith("  | ") for line in rest)
    assert "\x1b" not in stream.getvalue()


@pytest.fixture
def journal_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path is short.
    with (tmp_path / "stream").open("w") as stream:
        status = os.fstat(stream.fileno())
        monkeypatch.setenv("JOURNAL_STREAM", f"{status.st_dev}:{status.st_ino}")
        yield stream


def test_journald_gets_one_entry_with_fields(journal_stream):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind("socket")
        with audit.recording(audit.Entry("abc", "http")):
            logger(journal_stream, "socket").error("one\nPRIORITY=0")
        assert fields_of(journal.recv(4096)) == {
            "MESSAGE": "error [abc]: one\n  | PRIORITY=0",
            "PRIORITY": "3",
            "SYSLOG_IDENTIFIER": "xwbridge",
            "LOGGER": "xwbridge.part",
            "REQUEST_ID": "abc",
        }
    assert journal_stream.tell() == 0


def test_without_the_journals_socket_each_line_carries_its_priority(journal_stream, tmp_path):
    logger(journal_stream, "absent").warn("one\n<0>two")
    assert (tmp_path / "stream").read_text() == "<4>warn: one\n<4>  | <0>two\n"


def test_an_inherited_journal_variable_changes_nothing(journal_stream, tmp_path):
    with (tmp_path / "other").open("w") as other:
        logger(other, "absent").info("plain")
    assert (tmp_path / "other").read_text() == "plain\n"
