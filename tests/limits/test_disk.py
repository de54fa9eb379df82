"""A disk that is nearly full, full or read-only, at the start and while the daemon runs."""

import signal
import subprocess

import pytest

from tests.support import eventually, scripted_agent
from tests.support.app import App
from tests.support.devices import ScriptedDevice, device_key, enqueue, manage, tools
from tests.support.disk import DaemonOnDisk, Disk
from tests.support.htbp import Client, allow, error_of, ok

pytestmark = pytest.mark.slow

DISK_MIB = 100
UNAVAILABLE = 503, "unavailable"


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk", DISK_MIB) as disk:
        yield disk


@pytest.fixture
def daemon(tmp_path, disk):
    agent = scripted_agent.settings(tmp_path / "agent", "--name", "gemini")
    with DaemonOnDisk(tmp_path, disk, providers={"agent": agent}) as daemon:
        yield daemon


class Holdings:
    """One acknowledged thing of each kind."""

    def __init__(self, daemon):
        self.daemon, self.admin, self.thread = daemon, Client(daemon), App(daemon).thread("agent")
        self.admin.mount("notes", "context", provider="storage")
        device = ScriptedDevice(device_key(self.admin, "pi"), "pi")
        device.hello(tools("t", "work mailbox"))
        device.socket.close()
        self.thread.say("SAY kept")
        ok(self.write("kept"))
        self.uri = ok(self.put(self.grant(), b"kept"))["uri"]
        self.operation = enqueue(self.admin, "device/pi/t/work")

    def write(self, text):
        return self.admin.post(
            "notes/write", {"path": "a", "entry": {"content": text, "contentType": "text/x"}}
        )

    def grant(self):
        return self.admin.call("system/store/create_upload", contentType="image/png")

    def put(self, grant, content):
        return self.daemon.http("PUT", grant["url"], content, key=None, headers=grant["headers"])

    def refusals(self):
        """Why one more of each kind is not stored."""
        turn = self.thread.say("SAY never")
        assert (turn["success"], turn["code"]) == (False, "STORAGE_FAILED")
        replies = [
            self.write("never"),
            self.admin.post("system/store/create_upload", {"contentType": "image/png"}),
            self.admin.post("system/store/share", {"uri": self.uri}),
            self.admin.post("device/pi/t/work", {"~delivery": "mailbox"}),
        ]
        assert {error_of(reply) for reply in replies} == {UNAVAILABLE}
        return [turn["error"], *(reply.json["message"] for reply in replies)]

    def check_kept(self):
        assert self.thread.call("session.get")["turns"][0]["output"] == "kept"
        assert self.admin.call("notes/get", path="a")["content"] == "kept"
        link = self.admin.call("system/store/read", uri=self.uri)["$ref"]
        assert self.daemon.http("GET", link, key=None).body == b"kept"

    def check_recovered(self):
        eventually(lambda: self.thread.say("SAY again")["success"], pause=0.2)
        self.check_kept()
        assert ok(manage(self.admin, "get", self.operation))["state"] == "queued"
        assert "never" not in self.thread.say("RECALL")["output"]
        ok(self.write("again"))


def complaint_at_start(daemon):
    ended = subprocess.run(daemon.command(), env=daemon.env, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    [line] = ended.stderr.splitlines()
    assert str(daemon.data_dir) in line
    return line


def test_the_reserve_is_left_for_running_turns_deletions_and_the_admin(daemon, disk, tmp_path):
    holdings, running = Holdings(daemon), App(daemon).thread("agent").send(f"WAIT {tmp_path / 'go'}")
    spare = ok(holdings.put(holdings.grant(), b"spare"))["uri"]
    running.until("delta")
    disk.fill(leaving=3 << 20)
    eventually(lambda: "Nothing new is stored" in daemon.log)

    for refusal in holdings.refusals():
        assert "disk is nearly full, and it keeps 5 MiB free" in refusal
    (tmp_path / "go").touch()
    assert running.result["output"] == "waiting done"
    holdings.admin.call("system/store/delete", uri=spare)
    holdings.admin.call("system/sk/delete", id=holdings.admin.mint(allow("notes")).key_id)
    holdings.check_kept()
    assert daemon.log.count("nearly full") == 1

    disk.free()
    holdings.check_recovered()


def test_an_upload_stops_short_of_the_reserve_and_leaves_nothing_behind(daemon):
    holdings = Holdings(daemon)
    refused = holdings.put(holdings.grant(), bytes(DISK_MIB << 20))
    assert error_of(refused) == UNAVAILABLE
    assert "nearly full" in refused.json["message"]
    holdings.check_recovered()
    assert ok(holdings.put(holdings.grant(), bytes(DISK_MIB << 19)))["status"] == "ready"


def test_a_disk_that_others_fill_to_the_last_byte_loses_nothing(daemon, disk, tmp_path):
    holdings, other = Holdings(daemon), App(daemon).thread("agent")
    running = other.send(f"WAIT {tmp_path / 'go'}")
    running.until("delta")
    disk.fill()
    for refusal in holdings.refusals():
        assert "full" in refusal
    (tmp_path / "go").touch()
    assert (running.result["code"], "full" in running.result["error"]) == ("STORAGE_FAILED", True)
    refused = holdings.admin.post("system/sk/write", {"owner": "user:ann", "scopes": []})
    assert (error_of(refused), "full" in refused.json["message"]) == (UNAVAILABLE, True)
    holdings.check_kept()

    disk.free()
    holdings.check_recovered()
    assert other.say("SAY on")["output"] == "on"
    daemon.restart(signal.SIGKILL)
    eventually(lambda: other.call("session.get")["status"] == "idle")
    assert [turn["output"] for turn in other.call("session.get")["turns"]] == ["waiting", "on"]


def test_a_start_on_a_full_disk_says_so_and_harms_nothing(daemon, disk):
    holdings = Holdings(daemon)
    daemon.stop()
    disk.fill()
    assert "No space left on device" in complaint_at_start(daemon)
    disk.free()
    daemon.start()
    holdings.check_recovered()


def test_a_start_after_a_crash_on_a_full_disk_serves_what_was_acknowledged(daemon, disk):
    holdings = Holdings(daemon)
    disk.fill()
    daemon.restart(signal.SIGKILL)
    holdings.check_kept()
    disk.free()
    holdings.check_recovered()


@pytest.mark.parametrize("kib", [0, 4, 40, 200, 400])
def test_a_first_start_that_runs_out_of_room_can_be_repeated(tmp_path, disk, kib):
    daemon = DaemonOnDisk(tmp_path, disk)
    disk.fill(leaving=kib << 10)
    line = complaint_at_start(daemon)
    assert "No space left on device" in line or "disk is full" in line
    disk.free()
    with daemon:
        assert daemon.http("GET", "/readyz", key=None).status == 200


def test_a_start_on_a_read_only_disk_says_so_and_harms_nothing(daemon, disk):
    holdings = Holdings(daemon)
    daemon.stop()
    with disk.read_only():
        assert "Read-only file system" in complaint_at_start(daemon)
    daemon.start()
    holdings.check_recovered()


def test_a_disk_that_turns_read_only_refuses_new_files_until_it_is_writable(daemon, disk):
    holdings = Holdings(daemon)
    with disk.read_only():
        for refused in (holdings.write("never"), holdings.put(holdings.grant(), b"never")):
            assert error_of(refused) == UNAVAILABLE
            assert "Read-only file system" in refused.json["message"]
        holdings.check_kept()
    holdings.check_recovered()


def test_each_turn_of_a_full_queue_gets_its_result_once_there_is_room(daemon, disk):
    thread = App(daemon).thread("agent")
    turns = [thread.send("WAIT /nowhere") for _ in range(17)]
    for turn in turns:
        turn.until("status")
    disk.fill()
    thread.cancel()
    assert {turn.result["code"] for turn in turns} == {"STORAGE_FAILED"}
    disk.free()
    eventually(lambda: [turn["status"] for turn in thread.call("session.get")["turns"]] == ["cancelled"] * 17)
