import pytest

from tests.support import eventually
from tests.support.daemon import Daemon
from tests.support.htbp import Client, error_of, ok

INVALID, CONFLICT = (400, "invalid_argument"), (409, "conflict")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), public_url="https://file.example") as daemon:
        yield daemon


@pytest.fixture
def admin(daemon):
    yield (admin := Client(daemon))
    admin.configure(**admin.call("system/config/validate"))


def link(admin):
    grant = admin.call("system/store/create_upload", contentType="a/b")
    ok(admin.daemon.http("PUT", grant["url"], b"x", key=None, headers=grant["headers"]))
    return admin.call("system/store/share", uri=grant["objectUri"])["$ref"]


def test_a_revision_takes_effect_when_it_is_applied_and_survives_a_restart(admin):
    revision = admin.call("system/config/status")["revision"]
    update = {"expectedRevision": revision, "settings": {"canonicalOrigin": " https://api.example/ "}}
    saved = ok(admin.post("system/config/update", update))
    assert (saved["state"], saved["revision"], saved["appliedRevision"]) == (
        "pending",
        revision + 1,
        revision,
    )
    assert error_of(admin.post("system/config/update", update)) == CONFLICT
    assert error_of(admin.post("system/config/apply", {"expectedRevision": revision})) == CONFLICT
    assert link(admin).startswith("https://file.example/~store/")

    applied = admin.call("system/config/apply", expectedRevision=revision + 1)
    assert (applied["state"], applied["effective"]) == ("applied", saved["desired"])
    assert link(admin).startswith("https://api.example/~store/")
    assert admin.get("~help", Origin="https://api.example").status == 200

    pending = admin.call("system/config/update", expectedRevision=revision + 1, settings={})
    admin.daemon.restart()
    assert admin.call("system/config/get") == pending
    assert link(admin).startswith("https://api.example/~store/")


def test_the_schema_has_every_setting_and_its_default(admin):
    defaults, schema = admin.call("system/config/validate"), admin.call("system/config/schema")
    assert {name: each["default"] for name, each in schema["properties"].items()} == defaults
    assert (len(defaults), defaults["maxHops"], schema["additionalProperties"]) == (26, 4, False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("maxHops", 17),
        ("refTtlSec", 0),
        ("toolCacheTtlSec", 1.5),
        ("canonicalOrigin", "https://a.example/path"),
        ("canonicalOrigin", "https://a.example:port"),
        ("remoteAllowlist", ["https://a.example"]),
        ("storeCallAllowedContentTypes", ["image"]),
        ("maxhops", 2),
    ],
)
def test_a_bad_setting_is_named(admin, name, value):
    reply = admin.post("system/config/validate", {name: value})
    assert error_of(reply) == INVALID
    assert name in reply.json["message"]


def test_entries_follow_the_threshold_and_the_life_of_links_but_skills_stay_listed(admin):
    admin.mount("notes", "context", provider="storage")
    admin.mount("skills", "skillhub", provider="storage")
    admin.call("notes/write", path="a.txt", entry={"contentType": "text/plain", "content": "12345"})
    document = "---\nname: tidy\ndescription: Tidy up\n---\n"
    admin.call("skills/publish", files=[{"path": "SKILL.md", "content": document}])
    assert admin.call("notes/get", path="a.txt")["content"] == "12345"
    admin.configure(refThresholdBytes=4, refTtlSec=1)
    url = admin.call("notes/get", path="a.txt")["content"]["$ref"].removeprefix("https://file.example")
    eventually(lambda: admin.daemon.http("GET", url, key=None).status == 404)
    assert admin.call("skills/get", id="tidy")["content"] == document
