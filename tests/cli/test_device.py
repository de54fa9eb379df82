import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support import ROOT, eventually, processes
from tests.support.devices import XWBRIDGE, RealDevice, ended, enqueue, manage
from tests.support.htbp import Client, error_of, ok
from tests.support.mcp import HERE
from xwbridge.cli import main
from xwbridge.cli.device.settings import DeviceSettings
from xwbridge.config import load_as

NOTE_AND_WAIT = {"command": ["sh", "-c", 'echo started >>"$0"; exec sleep 600'], "takes_arguments": True}


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    top = tmp_path_factory.mktemp("disk")
    for name in ("docs/sub", "drop", "outside"):
        (top / name).mkdir(parents=True)
    (top / "outside/secret.txt").write_text("secret")
    (top / "docs/sub/Notes.md").write_text("héllo")
    (top / "docs/data.json").write_text('{"n": 1}')
    for name in ("docs", "drop"):
        (top / name / "door").symlink_to(top / "outside")
        (top / name / "link.txt").symlink_to(top / "outside/secret.txt")
    os.mkfifo(top / "docs/pipe")
    return top


@pytest.fixture(scope="module")
def lab(admin, disk, tmp_path_factory):
    options = ["--allow", "echo", "--allow", "pwd", "--read", disk / "docs", "--write", disk / "drop"]
    commands = {
        "env": {"command": ["env"]},
        "flood": {"command": ["sh", "-c", "yes | head -c 3000000; echo bad >&2; exit 3"]},
        "linger": NOTE_AND_WAIT,
    }
    servers = {"tally": {"command": [sys.executable, "-S", HERE / "tally_server.py", disk / "tally"]}}
    directory = tmp_path_factory.mktemp("lab")
    with RealDevice(admin, directory, "lab", *options, commands=commands, mcp_servers=servers) as device:
        yield lambda path, /, **arguments: admin.post(f"device/{device.id}/{path}", arguments)


def test_shell_syntax_stays_text(lab):
    said = ok(lab("shell/exec", command="echo 'a  b' ; env $(env) `env` > x $HOME"))
    assert said == {"stdout": "a  b ; env $(env) `env` > x $HOME\n", "stderr": "", "exitCode": 0}
    assert ok(lab("run/echo", args=["*", "&& env"]))["stdout"] == "* && env\n"


@pytest.mark.parametrize("command", ["id", "/bin/echo a", "./echo", "A=1 echo", "env id", " "])
def test_only_what_is_allowed_runs(lab, command):
    assert error_of(lab("shell/exec", command=command)) == (403, "permission_denied")


def test_a_command_runs_only_in_an_exposed_directory_and_without_the_key(lab, disk):
    assert ok(lab("run/pwd", cwd="docs/sub"))["stdout"] == f"{disk}/docs/sub\n"
    for cwd in ("docs/../outside", str(disk / "outside"), "docs/door"):
        assert lab("run/pwd", cwd=cwd).status in (400, 403)
    variables = ok(lab("run/env"))["stdout"]
    assert "PATH=" in variables
    assert "tbk_" not in variables


def test_output_and_time_are_bounded(lab, disk):
    flood = ok(lab("shell/exec", command="flood"))
    assert (len(flood.pop("stdout")), flood) == (
        1 << 20,
        {"stderr": "bad\n", "exitCode": 3, "truncated": True},
    )
    assert ok(lab("run/linger", args=[str(disk / "timed")], timeoutMs=50))["timedOut"]


def test_files_are_listed_read_and_found(lab):
    def uris(verb, **arguments):
        page = ok(lab(f"fs/{verb}", **arguments))
        return [item["uri"].removeprefix("node://device/lab/fs/") for item in page["items"]], page.get(
            "cursor"
        )

    assert uris("list") == (["docs/", "drop/"], None)
    first, cursor = uris("list", path="docs", opts={"limit": 1})
    assert (first, uris("list", path="docs", opts={"cursor": cursor})) == (
        ["docs/data.json"],
        (["docs/sub/"], None),
    )
    assert uris("search", query="NOTES") == (["docs/sub/Notes.md"], None)
    assert uris("search", query="secret") == ([], None)
    assert ok(lab("fs/get", path="docs/sub/Notes.md"))["content"] == "héllo"
    assert ok(lab("fs/get", path="docs/data.json"))["content"] == {"n": 1}
    assert lab("fs/get", path="docs/absent").status == 404


def test_files_are_written_only_where_allowed_and_at_the_expected_version(lab, disk):
    written = ok(lab("fs/write", path="drop/new/a.txt", entry={"content": "one"}))
    ok(lab("fs/update", path="drop/new/a.txt", patch={"content": "two", "ifVersion": written["version"]}))
    assert (
        lab("fs/write", path="drop/new/a.txt", entry={"content": "x", "ifVersion": written["version"]}).status
        == 409
    )
    assert (disk / "drop/new/a.txt").read_text() == "two"
    (disk / "drop/new/a.txt").chmod(0o777)
    ok(lab("fs/write", path="drop/new/a.txt", entry={"content": {"n": 1}}))
    assert (disk / "drop/new/a.txt").stat().st_mode & 0o777 == 0o777
    assert ok(lab("fs/delete", path="drop/new/a.txt")) is None
    assert lab("fs/update", path="drop/new/a.txt", patch={"content": "x"}).status == 404
    assert lab("fs/delete", path="docs/data.json").status == 403


@pytest.mark.parametrize("path", ["drop/../outside/secret.txt", "drop/door/secret.txt", "drop/link.txt"])
def test_no_path_leaves_its_directory(lab, disk, path):
    assert lab("fs/get", path=path).status == lab("fs/write", path=path, entry={"content": "x"}).status == 400
    assert lab("fs/list", path="drop/door").status == lab("fs/get", path="docs/pipe").status == 400
    assert lab("fs/delete", path="drop/door/secret.txt").status == 400
    assert (disk / "outside/secret.txt").read_text() == "secret"


def test_a_large_file_goes_through_the_callers_store(admin, lab, disk):
    (disk / "drop/big.bin").write_bytes(data := os.urandom(2 << 20))
    link = admin.call("system/store/read", uri=ok(lab("fs/get", path="drop/big.bin"))["content"]["uri"])
    assert admin.daemon.http("GET", link["$ref"], key=None).body == data


def test_an_mcp_servers_tools_are_served_and_kept_current(admin, lab):
    assert ok(lab("mcp/tally/note", text="hi")) == "hi"
    assert ended(admin, enqueue(admin, "device/lab/mcp/tally/note", text="later"))["result"] == "later"
    assert ended(admin, enqueue(admin, "device/lab/mcp/tally/fail"))["state"] == "failed"
    ok(lab("mcp/tally/grow"))
    eventually(lambda: lab("mcp/tally/grown").status == 200)


def test_a_crash_is_reported_as_unknown_and_a_cancel_stops_the_program(start_daemon, tmp_path):
    admin = Client(start_daemon(devices={"lease_seconds": 3}))
    with RealDevice(admin, tmp_path / "device", "pi", commands={"linger": NOTE_AND_WAIT}) as device:
        for name, interrupt in (
            ("crashed", lambda operation: (device.stop(signal.SIGKILL), device.start())),
            ("cancelled", lambda operation: manage(admin, "cancel", operation)),
        ):
            operation = enqueue(admin, "device/pi/run/linger", args=[str(tally := tmp_path / name)])
            [program] = eventually(lambda: processes.running(device.process.pid, "sleep 600 ")[-1:])
            eventually(lambda tally=tally: tally.exists() and tally.read_text())
            interrupt(operation)
            assert (ended(admin, operation)["state"], tally.read_text()) == ("result_unknown", "started\n")
            eventually(lambda program=program: not processes.is_alive(program))
        second = subprocess.run(device.command, env=device.env, capture_output=True, text=True, timeout=90)
        assert (second.returncode, "already running" in second.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "Nothing is exposed"),
        ("--allow ls", "XWBRIDGE_DEVICE_KEY"),
        ("--allow ls --url http://bridge.invalid", "plain HTTP"),
        ("--allow ls --id a/b", "id: expected"),
        ("--allow ls --allow /opt/ls", "Two things"),
        ("--read {home}", "the device's own"),
        ("--allow {home}/bin/job --write {home}/bin", "could replace the program"),
        ("--read {home}/absent", "not a directory"),
        ("--config {home}/device.toml", "commands.ls.shell: unknown key"),
    ],
)
def test_a_set_up_that_is_unsafe_or_incomplete_is_refused(admin, tmp_path, options, complaint):
    (tmp_path / "device.toml").write_text('[commands.ls]\ncommand = ["ls"]\nshell = true')
    (tmp_path / "bin").mkdir()
    line = ["device", "--url", admin.daemon.url, "--id", "a", *options.format(home=tmp_path).split()]
    unset = {"XWBRIDGE_DEVICE_KEY": None, "XDG_STATE_HOME": None}
    result = CliRunner().invoke(main, line, env={"HOME": str(tmp_path), **unset})
    assert (result.exit_code, complaint in result.output) == (1, True), result.output


def test_the_example_configuration_is_valid():
    settings = load_as(DeviceSettings, ROOT / "systemd/device.toml")
    settings.check([])
    assert list(settings.commands) == ["disk-space"]


def test_help_imports_no_subcommand():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", *XWBRIDGE[1:], "--help"], capture_output=True, text=True
    )
    assert "device" in shown.stdout
    assert "twisted" not in shown.stderr


@pytest.mark.slow
def test_a_queued_command_waits_while_the_device_runs_all_that_it_may(start_daemon, tmp_path):
    admin, notes = Client(start_daemon(devices={"lease_seconds": 1})), tmp_path / "notes"
    notes.touch()
    commands = {"linger": NOTE_AND_WAIT, "quick": {"command": ["echo", "ran"]}}
    with RealDevice(admin, tmp_path / "device", "pi", commands=commands, concurrency=33):
        running = [enqueue(admin, "device/pi/run/linger", args=[str(notes)]) for _ in range(32)]
        eventually(lambda: notes.read_text().count("started") == 32, 90)
        assert "running 32 commands" in admin.post("device/pi/run/quick", {"~delivery": "realtime"}).text
        waiting = enqueue(admin, "device/pi/run/quick")
        eventually(lambda: ok(manage(admin, "get", waiting))["attempt"] > 1)
        for operation in running:
            ok(manage(admin, "cancel", operation))
        assert ended(admin, waiting)["result"]["stdout"] == "ran\n"
