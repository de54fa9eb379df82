"""Keys, secrets, devices, the store, the audit trail and settings."""

import json
import random

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import HOSTILE
from tests.support.devices import ScriptedDevice, device_key, tools
from tests.support.htbp import Client, allow, deny, http_tool, ok
from tests.support.s3 import BUCKET, KEY_ID, SECRET

pytestmark = pytest.mark.programs


def row(tab, text):
    return tab.main.get_by_role("row").filter(has_text=text)


def test_a_key_is_issued_edited_disabled_and_revoked(tab, admin):
    tab.follow("Keys").press("New key").fill(
        {"Start from": "Use tools"}, Owner="user:ann", Expires="In 30 days"
    )
    tab.press("Add a scope")
    tab.field("Effect").last.select_option("deny")
    tab.field("Pattern").last.fill("tools/mail")
    tab.field("read").last.uncheck()
    tab.press("Create key").shows("not shown again")
    ann = Client(admin.daemon, tab.dialog.locator("code").inner_text())
    id = ok(ann.get("api/key"))["id"]
    assert admin.call("system/sk/get", id=id)["scopes"] == [allow("tools/**"), deny("tools/mail", "call")]
    tab.press("Done").lacks(ann.key)
    expect(row(tab, "user:ann")).to_contain_text("in 30 days")

    tab.press("Edit the key of user:ann")
    meanwhile = {"registerPaths": ["tools/ann"], "scopes": [allow("tools/less")]}
    before = admin.call("system/sk/update", id=id, patch=meanwhile)
    tab.fill(Description=HOSTILE).press("Save").shows(HOSTILE, "tools/ann")
    assert admin.call("system/sk/get", id=id) == before | {"description": HOSTILE}
    tab.press("Edit the key of user:ann").press("Save").press("Disable the key of user:ann").shows("Disabled")
    assert ann.get("api/key").status == 401
    tab.press("Enable the key of user:ann").lacks("Disabled")
    assert ann.get("api/key").status == 200
    tab.press("Revoke the key of user:ann").press("Revoke").shows("New key").lacks("user:ann")
    assert ann.get("api/key").status == 401


def test_a_secret_is_set_replaced_and_deleted(tab, admin, upstream, root):
    def sent():
        admin.call(f"{root}/ping")
        return upstream.seen[-1].headers["Authorization"]

    tab.follow("Secrets").shows("No secrets yet").press("New secret").fill(Name="api", Value="one").press(
        "Save"
    )
    tab.shows("Set just now")
    admin.mount(root, "http", endpoint=upstream.url, authRef="api", tools=[http_tool("ping")])
    tab.press("New secret").fill(Name="api", Value="two").press("Save").shows("use Replace").press("Cancel")
    assert sent() == "Bearer one"
    tab.press("Replace api").fill(Value="three ").press("Save").shows("New secret")
    assert sent() == "Bearer three"
    tab.press("Delete api").press("Delete").shows("No secrets yet")


def test_a_devices_mailbox_is_filled_followed_and_cancelled(tab, admin):
    tab.follow("Devices").shows("No device has connected")
    device = ScriptedDevice(device_key(admin, "lab"), "lab")
    with device.socket:
        device.hello(tools("run", "backup both"))
        tab.page.reload()
        tab.shows("Online").follow("device/lab").shows("The mailbox is empty")
        tab.follow("Its tools").follow("run").follow("backup").fill(Delivery="Queue it")
        tab.press("Call").shows("mailbox. Follow it")
        ok(device.mailbox("complete", device.claim(), outcome="succeeded", result=HOSTILE))
        tab.press("Call").shows("mailbox. Follow it")

    tab.follow("Devices").follow("device/lab")
    row(tab, "Queued").get_by_role("button", name="Cancel").click()
    tab.press("Cancel the call").shows("Cancelled")
    row(tab, "Succeeded").get_by_role("button", name="Details").click()
    tab.shows(HOSTILE)


def test_a_file_is_uploaded_downloaded_shared_and_deleted(tab, admin):
    content = HOSTILE.encode() + random.randbytes(300_000)
    tab.follow("Store").shows("No files yet")
    with tab.page.expect_file_chooser() as chooser:
        tab.press("Upload")
    chooser.value.set_files({"name": "页.html", "mimeType": "text/html", "buffer": content})
    assert tab.download("Download 页.html") == ("页.html", content)

    link = tab.press("Share 页.html").dialog.locator("code").inner_text()
    assert admin.daemon.http("GET", link, key=None).body == content
    tab.press("End it now").shows("no longer works").press("Done")
    assert admin.daemon.http("GET", link, key=None).status == 404
    tab.press("Delete 页.html").press("Delete").shows("No files yet")


def test_the_audit_trail_is_filtered_and_paged(tab, admin):
    client = admin.mint(allow("system/**", "read"), owner="user:audited")
    for _ in range(60):
        client.call("system/status/get")
    client.post("system/sk/list", {})
    eventually(lambda: admin.call("system/audit/list", owner="user:audited", prefix="system/sk")["items"])

    tab.follow("Audit trail").fill(Owner="user:audited").press("Filter")
    expect(row(tab, "user:admin")).to_have_count(0)
    expect(row(tab, "user:audited")).to_have_count(50)
    expect(row(tab.press("Show more"), "user:audited")).to_have_count(61)
    tab.fill(Show="Refusals").press("Filter").page.reload()
    expect(row(tab, "user:audited")).to_contain_text(["Permission denied"])
    expect(row(tab, "user:audited")).to_have_count(1)


def test_a_setting_is_changed_and_the_others_are_kept(open_tab, admin):
    admin.configure(remoteAllowlist=["eu.example.com"], storeCallAllowedContentTypes=[])
    before = admin.call("system/config/get")["effective"]
    tab = open_tab(failures="400|409").sign_in(address="settings").shows("How many gateways may forward")
    tab.fill(maxHops="99").press("Save and apply").shows("<= 16")
    tab.fill(maxHops="7").press("Save and apply").shows("The settings are in force")
    assert admin.call("system/config/get")["effective"] == before | {"maxHops": 7}

    tab.page.reload()
    tab.fill(maxHops="8")
    admin.configure(maxHops=2)
    tab.press("Save and apply")
    expect(tab.main.get_by_role("alert")).to_contain_text("evision")


def test_a_bucket_is_added_tested_and_activated(tab, admin, seaweedfs):
    tab.visit("settings/storage").press("Add a bucket").fill(name="team", endpoint=seaweedfs.endpoint)
    tab.fill(bucket=BUCKET, accessKeyId=KEY_ID, secretAccessKey=SECRET).press("Confirm").shows("Not tested")
    tab.press("Test team").shows("Passed its test").press("Activate team").press("Confirm")
    expect(row(tab, "team")).to_contain_text("Active")
    tab.press("Activate local").press("Confirm").press("Delete team").press("Confirm")
    expect(row(tab, "team")).to_have_count(0)


def test_an_instance_key_is_rotated_retired_and_backed_up(tab, admin):
    old = admin.call("system/keys/status")["encryption"]["activeKeyId"]
    tab.visit("settings/keys").press("Rotate the encryption key").press("Confirm").shows("Completed")
    tab.press(f"Retire {old}").press("Confirm").shows("Rotations").lacks(old)
    _, backup = tab.press("Download a backup").download("Confirm")
    assert json.loads(backup)["keyring"] == admin.call("system/keys/backup")["keyring"]


def test_a_host_is_allowed_and_removed(tab):
    tab.visit("settings/federation").press("Allow a host").fill(Host=" us.example.com").press("Allow")
    tab.press("Remove us.example.com").press("Confirm").shows("Allowed hosts").lacks("us.example.com")


def test_a_note_is_pinned_to_the_root_and_not_overwritten_unseen(open_tab, admin):
    tab = open_tab(failures="404").sign_in(address="settings/annotation")
    tab.press("Pin a note").fill(Note=HOSTILE).press("Save").shows("The root", HOSTILE)
    tab.press("Pin a note").fill(Note="other").press("Save").shows("use Edit").press("Cancel")
    expect(tab.press("Edit the note on the root").field("Note")).to_have_value(HOSTILE)
    tab.fill(Note="changed").press("Save").shows("The root", "changed")
    assert admin.call("system/annotation/get", path="")["text"] == "changed"
    tab.press("Remove the note on the root").press("Confirm").shows("No notes yet")


def test_a_plugin_is_registered_checked_changed_and_removed(tab, admin, upstream):
    export = {"id": "crm", "profile": "tools/v1", "auth": {"kind": "none"}}
    upstream.routes["/healthz"] = upstream.routes["/alive"] = lambda seen: {"healthy": True}
    upstream.routes["/~describe"] = lambda seen: {"protocolVersion": "plugin/v2", "exports": [export]}
    tab.visit("settings/plugin").press("Register a plugin").fill(id="crm", endpoint=upstream.url)
    tab.press("Confirm").shows("not shown again", "tbk_").press("Done")
    tab.press("Check crm").shows("crm is healthy").press("Disable crm").shows("Disabled")
    before = admin.call("system/plugin/get", id="crm")
    tab.press("Edit crm").fill(patch='{"healthPath": "/alive"}').press("Confirm").shows("Plugins")
    assert admin.call("system/plugin/get", id="crm") == before | {"healthPath": "/alive"}
    tab.press("Remove crm").press("Confirm").shows("No plugins yet")


def test_a_deployment_keeps_the_settings_that_were_not_changed(tab, admin):
    observed = {"image": "default", "hostPort": 8787, "bindAddress": "127.0.0.1", "stateDirectory": "/srv"}
    instance_id = admin.call("system/deployment/status")["instanceId"]
    admin.call("system/deployment/claim", agentId="a", instanceId=instance_id, observed=observed)
    tab.visit("settings/deployment").press("Change the release or address").fill(image="0.2.0")
    tab.press("Confirm").shows("Result")
    assert admin.call("system/deployment/status")["desired"] == observed | {"image": "0.2.0"}
