import base64
import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.support import scripted_agent
from tests.support.app import App, august_prompt
from tests.support.daemon import ADMIN_KEY
from xwbridge.agents.artifacts import SMALL_WORKSPACE_ENTRIES


@pytest.fixture
def workspace(thread):
    return Path(thread.say("hello")["remoteWorkingDirectory"])


@pytest.fixture
def artifacts_of(thread, tmp_path):
    """Runs a turn during which `work` changes the workspace."""

    def run(work, **params):
        turn = thread.send(f"WAIT {tmp_path / 'go'}", **params)
        turn.until("delta")
        work()
        (tmp_path / "go").touch()
        artifacts = {artifact["relativePath"]: artifact for artifact in turn.result["artifacts"]}
        (tmp_path / "go").unlink()
        return artifacts

    return run


def attachment(name, content, mime_type="text/plain"):
    return {"name": name, "mimeType": mime_type, "content": base64.b64encode(content).decode()}


def test_a_device_path_becomes_a_private_directory_and_the_preamble_names_it(bridge, thread):
    result = thread.say(august_prompt("INSPECT"))
    directory = Path(result["remoteWorkingDirectory"])

    assert json.loads(result["output"])["blocks"][0]["text"] == august_prompt("INSPECT", workspace=directory)
    assert directory.stat().st_mode & 0o777 == 0o700
    assert not directory.is_relative_to(bridge.data_dir)


def test_another_owners_identical_id_is_another_session(bridge, thread, workspace):
    theirs = App(bridge, key=ADMIN_KEY).thread("first", thread.id).say("RECALL")
    assert theirs["output"] == "[]"
    assert theirs["remoteWorkingDirectory"] != str(workspace)


def test_only_a_directory_under_a_root_is_used_as_it_is(bridge, thread, workspace, tmp_path):
    root = bridge.directory / "projects"
    (root / "escape").symlink_to(tmp_path)

    def used(directory):
        return Path(thread.say("hello", workingDirectory=str(directory))["remoteWorkingDirectory"])

    assert used(root / "site") == root / "site"
    assert {used(root / "escape"), used(root / ".."), used(f"{root}-other"), used("projects")} == {workspace}


def test_attachments_reach_the_workspace_under_safe_names(thread):
    files = [attachment("../../n.txt", b"one"), attachment("n.txt", b"two"), attachment(".env", b"")]
    result = thread.say("INSPECT", inlineAttachments=files)
    directory = Path(result["remoteWorkingDirectory"])

    assert [(directory / name).read_bytes() for name in ("n.txt", "n-2.txt")] == [b"one", b"two"]
    assert "- n.txt\n- n-2.txt\n- env" in json.loads(result["output"])["blocks"][0]["text"]
    assert result["artifacts"] == []


def test_an_attachment_is_never_written_through_a_link(thread, workspace, tmp_path):
    (workspace / "n.txt").symlink_to(tmp_path / "outside")
    thread.say("hello", inlineAttachments=[attachment("n.txt", b"hi")])
    assert not (tmp_path / "outside").exists()


def test_bad_base64_is_named(thread):
    error = thread.send("hello", inlineAttachments=[{"name": "a", "content": "not base64!"}]).error
    assert (error["code"], "inlineAttachments[0].content" in error["message"]) == (-32602, True)


def test_a_large_attachment_arrives_whole(thread):
    content = os.urandom(5 << 20)
    result = thread.say("hello", inlineAttachments=[attachment("a.bin", content)])
    assert (Path(result["remoteWorkingDirectory"]) / "a.bin").read_bytes() == content


def test_a_large_workspace_is_searched_to_its_end(workspace, artifacts_of):
    paths = [workspace / f"{number}.txt" for number in range(SMALL_WORKSPACE_ENTRIES + 500)]
    for path in paths:
        path.touch()
    changed = paths[::50]
    assert artifacts_of(lambda: [path.write_text("new") for path in changed]).keys() == {
        path.name for path in changed
    }


def test_artifacts_are_what_this_turn_changed(workspace, artifacts_of):
    for name in ("old.txt", "changed.txt"):
        (workspace / name).write_text("before")

    def work():
        (workspace / "out").mkdir()
        (workspace / "out/报告.md").write_text("# A")
        (workspace / "changed.txt").write_text("after!")
        os.utime(workspace / "changed.txt", (0, 0))

    artifacts = artifacts_of(work)
    assert artifacts.keys() == {"out/报告.md", "changed.txt"}
    assert artifacts["out/报告.md"] == {
        "relativePath": "out/报告.md",
        "label": "报告.md",
        "contentType": "text/markdown",
        "encoding": "utf8",
        "content": "# A",
        "sizeBytes": 3,
        "sha256": hashlib.sha256(b"# A").hexdigest(),
    }
    assert artifacts_of(lambda: None) == {}


def test_the_files_of_a_cancelled_turn_come_once_with_the_next_success(thread, workspace, artifacts_of):
    turn = thread.send("STREAM 1000 50")
    turn.until("delta")
    (workspace / "half.txt").write_text("half")
    thread.cancel()

    assert turn.result["status"] == "cancelled"
    assert [list(artifacts_of(lambda: None)) for _ in range(2)] == [["half.txt"], []]


@pytest.mark.parametrize("content", [b"  \n", b"\xff\x00", b"\xef\xbb\xbfa"])
def test_what_the_app_would_mangle_as_text_is_base64(workspace, artifacts_of, content):
    artifact = artifacts_of(lambda: (workspace / "a").write_bytes(content))["a"]
    assert (artifact["encoding"], base64.b64decode(artifact["content"])) == ("base64", content)


def test_links_and_special_files_are_never_artifacts(workspace, artifacts_of, tmp_path):
    def work():
        (tmp_path / "secret").write_text("secret")
        (workspace / "soft").symlink_to(tmp_path / "secret")
        (workspace / "folder").symlink_to(tmp_path)
        (workspace / "hard").hardlink_to(tmp_path / "secret")
        os.mkfifo(workspace / "pipe")

    assert artifacts_of(work) == {}


def test_a_large_file_is_a_download_that_later_turns_do_not_change(bridge, workspace, artifacts_of):
    content = os.urandom(1 << 20)
    artifact = artifacts_of(lambda: (workspace / "deck.pptx").write_bytes(content))["deck.pptx"]
    (workspace / "deck.pptx").write_bytes(b"changed")
    url = artifact["downloadUrl"]
    resumed = bridge.http("GET", url, headers={"Range": "bytes=1000-"})

    assert url.startswith(f"{bridge.url}/api/")
    assert (bridge.http("GET", url).body, artifact["sha256"]) == (
        content,
        hashlib.sha256(content).hexdigest(),
    )
    assert (resumed.status, resumed.body) == (206, content[1000:])
    assert [bridge.http("GET", url, key=key).status for key in (None, ADMIN_KEY)] == [401, 404]


def test_too_many_files_are_counted_and_the_top_ones_kept(thread, workspace, artifacts_of):
    def work():
        (workspace / "deep").mkdir()
        for name in ["top.txt", *(f"deep/{number}" for number in range(210))]:
            (workspace / name).write_text("x")

    artifacts = artifacts_of(work)
    assert (len(artifacts), "top.txt" in artifacts) == (200, True)
    assert "11 changed files stay in the workspace" in thread.call("session.get")["turns"][-1]["output"]


def test_a_root_that_holds_the_data_directory_does_not_expose_it(start_daemon, tmp_path):
    providers = {"agent": scripted_agent.settings(tmp_path / "agent")}
    daemon = start_daemon(providers=providers, workspace_roots=[tmp_path])
    app = App(daemon)
    above = app.thread("agent").say("hello", workingDirectory=str(daemon.directory))
    inside = app.thread("agent").say("hello", workingDirectory=str(daemon.data_dir))

    assert not [a for a in above["artifacts"] if a["relativePath"].startswith("data")]
    assert inside["remoteWorkingDirectory"] != str(daemon.data_dir)
    assert (
        app.thread("agent").say("EDIT data/admin-key", workingDirectory=str(daemon.directory))["status"]
        == "waiting"
    )
