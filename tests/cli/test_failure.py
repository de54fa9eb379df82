"""What all commands do about bad input, and about output that cannot be written."""

import json
import os
import subprocess

import pytest

from tests.support.command import Shell
from tests.support.operating import XWBRIDGE


@pytest.fixture
def shell(bridge, tmp_path):
    return Shell(bridge, tmp_path)


def redirected(shell, line, **streams):
    command = ["sh", "-c", f'exec "$0" {line}', XWBRIDGE]
    options = {"env": shell.env, "cwd": shell.cwd, "start_new_session": True, "timeout": 90, "text": True}
    run = subprocess.run(command, stderr=subprocess.PIPE, **options, **streams)
    return run.returncode, run.stderr


def test_a_file_name_in_a_complaint_cannot_control_the_terminal(shell):
    with shell.terminal("store", "put", "a\x1b]0;b\x07") as terminal:
        assert terminal.status() == 2
    assert r"a\x1b]0;b\x07" in terminal.screen


@pytest.mark.parametrize(
    "arguments",
    [
        ("ask", "hi", "--session", ""),
        ("attach", ""),
        ("tree", "--url", ""),
        ("backup", "b.zip", "--data-dir", ""),
        ("key", "create", "a", "--allow", "**", "--deny", ""),
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_empty_value_does_not_mean_the_default(shell, arguments):
    assert "it is empty" in shell.json(*arguments, status=2)["message"]


def test_a_directory_of_an_unknown_user_is_only_absent(shell):
    assert "No daemon is running" in shell.run("tree", "--data-dir", "~no-such-user", status=3).stderr


def test_a_closed_pipe_has_its_own_status_and_ask_says_that_the_turn_goes_on(shell):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        for line in ("tree", "help absent --json", "backup -"):
            assert redirected(shell, line, stdout=pipe) == (141, "")
        status, said = redirected(shell, "ask -p -s piped SAY it", stdout=pipe)
    assert (status, "`xwbridge attach piped`" in said) == (141, True)
    assert shell.run("attach", "piped").stdout == "it\n"


def test_a_full_or_closed_stream_is_no_crash(shell):
    assert redirected(shell, "tree --json >/dev/full") == (1, "Error: No space left on device\n")
    assert redirected(shell, "tree >&-") == (0, "")
    assert redirected(shell, "ask --json <&- >out")[0] == 2
    assert json.loads((shell.cwd / "out").read_text())["message"] == "The prompt is empty"
