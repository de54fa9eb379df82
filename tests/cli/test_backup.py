"""`xwbridge backup` and `xwbridge restore`."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support import scripted_agent
from tests.support.app import App
from tests.support.command import Shell
from tests.support.daemon import Daemon
from tests.support.htbp import Client
from tests.support.operating import complaint, status, succeeds, xwbridge

pytestmark = pytest.mark.slow

TOO_LONG_TO_INLINE = "by the agent\n" * 200_000


def write(admin, path, content):
    admin.call("notes/write", path=path, entry={"contentType": "text/plain", "content": content})


def test_a_backup_made_under_load_restores_a_whole_instance(start_daemon, tmp_path):
    settings = {"providers": {"a": scripted_agent.settings(tmp_path / "a")}}
    (tmp_path / "work").mkdir()
    settings["workspace_roots"] = [tmp_path / "work"]
    generated_keys = {"BRIDGE_AUTH_TOKEN": ""}
    daemon, file = start_daemon(env=generated_keys, **settings), tmp_path / "backup.zip"
    admin, token = Client(daemon), (daemon.data_dir / "app-token").read_text().strip()
    admin.mount("notes", "context", provider="storage")
    write(admin, "busy.txt", "version 0")
    thread = App(daemon, key=token).thread("a", "one")
    turn = thread.send(f"WAIT {tmp_path / 'gate'}", workingDirectory=str(tmp_path / "work"))
    turn.until("delta")
    (tmp_path / "work/made.txt").write_text(TOO_LONG_TO_INLINE)
    (tmp_path / "gate").touch()
    assert turn.result["success"]
    done = Event()

    def overwrite():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            write(admin, "busy.txt", f"version {number}")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(overwrite)
        made = xwbridge("backup", file, "--data-dir", daemon.data_dir)
        done.set()
        writer.result()
    assert (made.returncode, made.stderr, file.stat().st_mode & 0o777) == (0, b"", 0o600)

    heir = Daemon(tmp_path / "heir", generated_keys, **settings)
    succeeds("restore", file, "--data-dir", heir.data_dir)
    assert not [path for path in (heir.data_dir, *heir.data_dir.rglob("*")) if path.stat().st_mode & 0o077]
    with heir:
        assert status(heir) == status(daemon)
        assert Client(heir).call("notes/get", path="busy.txt")["content"].startswith("version ")
        [artifact] = App(heir, key=token).thread("a", "one").call("session.attach")["artifacts"]
        assert heir.http("GET", artifact["downloadUrl"], key=token).text == TOO_LONG_TO_INLINE
        assert "in use" in complaint("restore", file, "--data-dir", heir.data_dir, status=6)
    assert "not empty" in complaint("restore", file, "--data-dir", heir.data_dir, status=6)
    assert "File exists" in complaint("backup", file, "--data-dir", heir.data_dir, status=6)


def test_a_backup_that_is_cut_short_or_altered_restores_nothing(bridge, tmp_path):
    whole = succeeds("backup", "-", "--data-dir", bridge.data_dir)
    key = (bridge.data_dir / "root-key").read_bytes()
    for content in (whole[:-100], whole.replace(key, key[::-1])):
        (tmp_path / "bad").write_bytes(content)
        assert "not a whole backup" in complaint(
            "restore", tmp_path / "bad", "--data-dir", tmp_path / "data", status=2
        )
        assert list((tmp_path / "data").iterdir()) == []
    assert "holds no instance" in complaint(
        "backup", tmp_path / "new", "--data-dir", tmp_path / "data", status=5
    )


def test_a_program_gets_json_and_a_terminal_no_archive(bridge, tmp_path):
    shell = Shell(bridge, tmp_path)
    assert shell.json("backup", "b.zip") == {"savedAs": "b.zip", "missing": [], "hasRootKey": True}
    assert shell.json("backup", "b.zip", status=6)["code"] == "conflict"
    assert shell.json("backup", "-", status=2)["code"] == "usage"
    assert shell.json("restore", "b.zip", "--data-dir", "new") == {"dataDir": str(tmp_path / "new")}
    assert shell.json("restore", "absent.zip", status=2)["code"] == "usage"
    with shell.terminal("backup", "-") as terminal:
        assert terminal.status() == 2
    assert "PK" not in terminal.screen
