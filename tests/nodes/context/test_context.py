import re
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually, free_port
from tests.support.files import LOCAL, OWN_BUCKET, S3, Place, in_every_place, unique
from tests.support.htbp import allow, error_of, ok
from tests.support.s3 import BUCKET, CREDENTIALS, KEY_ID, SECRET
from tests.support.upstream import DROP, Upstream
from xwbridge.nodes.context.shapes import entry_path

on_platform = pytest.mark.parametrize("place", [LOCAL, S3], indirect=True)
on_bucket = pytest.mark.parametrize("place", [OWN_BUCKET], indirect=True)
once = pytest.mark.parametrize("place", [LOCAL], indirect=True)


def pytest_generate_tests(metafunc):
    in_every_place(metafunc, LOCAL, S3, OWN_BUCKET)


class Docs:
    def __init__(self, client, path):
        self.client, self.path = client, path

    def call(self, verb, **arguments):
        return self.client.call(f"{self.path}/{verb}", **arguments)

    def error(self, verb, **arguments):
        return error_of(self.client.post(f"{self.path}/{verb}", arguments))

    def write(self, path, content="text", **entry):
        return self.call("write", path=path, entry={"content": content, "contentType": "text/plain", **entry})

    def paths(self, verb, limit=50, **arguments):
        found, options = [], {"limit": limit}
        while True:
            page = self.call(verb, opts=options, **arguments)
            assert len(page["items"]) <= limit
            found += [item["uri"].removeprefix(f"node://{self.path}/") for item in page["items"]]
            if "cursor" not in page:
                return found
            options["cursor"] = page["cursor"]


@pytest.fixture
def docs(place):
    return Docs(place.admin, place.mount("context"))


def test_an_entry_comes_back_as_it_was_written(docs):
    metadata = {"author": "ann", "Mixed Case": " 作者\n", "empty": ""}
    written = docs.write("./Notes//a b+c%20é?.md", "\ufeff# 你好\r\n", metadata=metadata)
    assert written == {
        "uri": f"node://{docs.path}/Notes/a b+c%20é?.md",
        "contentType": "text/plain",
        "size": 13,
        "version": written["version"],
        "updatedAt": written["updatedAt"],
        "metadata": metadata,
    }
    assert docs.call("get", path="Notes/a b+c%20é?.md") == written | {"content": "\ufeff# 你好\r\n"}
    assert docs.call("list", path="Notes/")["items"] == [written]
    assert docs.error("get", path="notes/a b+c%20é?.md") == (404, "not_found")


@pytest.mark.parametrize("content", [{"id": 2**70, "list": [1.5, None]}, None, [], 0])
def test_json_needs_no_type_and_loses_nothing(docs, content):
    assert docs.call("write", path="a", entry={"content": content})["contentType"] == "application/json"
    assert docs.call("get", path="a")["content"] == content


def test_empty_text_and_broken_json_come_back_as_text(docs):
    docs.write("empty", "")
    docs.write("broken", "{", contentType="Application/JSON; charset=utf-8")
    assert [docs.call("get", path=path)["content"] for path in ("empty", "broken")] == ["", "{"]


def test_every_write_makes_a_version_and_a_stale_one_is_refused(docs):
    first, second = docs.write("a")["version"], docs.write("a")["version"]
    third = docs.call("update", path="a", patch={"metadata": {"k": "v"}, "ifVersion": second})["version"]
    assert len({first, second, third}) == 3
    for path, version in (("a", first), ("a", second), ("a", ""), ("absent", third)):
        assert docs.error("write", path=path, entry={"content": 1, "ifVersion": version}) == (409, "conflict")
    assert docs.error("update", path="a", patch={"content": "x", "ifVersion": second}) == (409, "conflict")
    assert docs.call("get", path="a")["content"] == "text"
    docs.write("a", "new", ifVersion=third)


def test_of_many_writers_who_saw_one_version_exactly_one_wins(docs):
    version = docs.write("a")["version"]

    def attempt(number):
        return docs.client.post(
            f"{docs.path}/write", {"path": "a", "entry": {"content": number, "ifVersion": version}}
        )

    with ThreadPoolExecutor(6) as pool:
        statuses = [reply.status for reply in pool.map(attempt, range(6))]
    assert sorted(statuses) == [200, *[409] * 5]
    assert docs.call("get", path="a")["content"] == statuses.index(200)


def test_updates_at_once_all_merge(docs):
    docs.write("a")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: docs.call("update", path="a", patch={"metadata": {key: "1"}}), "uvwxyz"))
    assert sorted(docs.call("get", path="a")["metadata"]) == list("uvwxyz")


def test_update_keeps_what_it_is_not_given(docs):
    docs.write("a", "one", contentType="text/markdown", metadata={"k": "1", "l": "2"})
    docs.call("update", path="a", patch={"metadata": {"l": "3"}})
    assert docs.call("get", path="a")["content"] == "one"
    docs.call("update", path="a", patch={"content": "two"})
    entry = docs.call("get", path="a")
    assert (entry["content"], entry["contentType"]) == ("two", "text/markdown")
    assert entry["metadata"] == {"k": "1", "l": "3"}
    assert docs.error("update", path="a", patch={}) == (400, "invalid_argument")
    assert docs.error("update", path="absent", patch={"content": 1}) == (404, "not_found")


@pytest.mark.parametrize("limit", [1, 2, 50])
def test_list_gives_one_level_and_search_every_level(docs, limit):
    for path in ("a.txt", "a/1", "a/2", "a/deep/3", "a0", "b/Straße", "c"):
        docs.write(path, metadata={"note": "100%_sure"} if path == "c" else {})
    assert sorted(docs.paths("list", limit)) == ["a.txt", "a/", "a0", "b/", "c"]
    assert docs.paths("list", limit, path="a") == ["a/1", "a/2", "a/deep/"]
    assert docs.paths("list", limit, path="absent") == []
    assert sorted(docs.paths("search", limit, query="A")) == [
        "a.txt",
        "a/1",
        "a/2",
        "a/deep/3",
        "a0",
        "b/Straße",
    ]
    assert docs.paths("search", limit, query="STRASSE") == ["b/Straße"]
    assert docs.paths("search", limit, query="%") == docs.paths("search", limit, query="_") == ["c"]
    assert docs.paths("search", limit, query="text") == []


def test_a_folder_has_no_size_or_version(docs):
    docs.write("a/b")
    folder = {"contentType": "application/x-directory", "version": "", "updatedAt": "", "metadata": {}}
    assert docs.call("list") == {"items": [{"uri": f"node://{docs.path}/a/", **folder}]}


def test_delete_can_be_repeated(docs):
    docs.write("a")
    assert [docs.call("delete", path="a") for _ in range(2)] == [None, None]
    assert docs.error("get", path="a") == (404, "not_found")


@pytest.mark.parametrize(
    ("content", "kind"),
    [("x" * (2**20 + 1), "text/html"), ("<svg/>", "image/svg+xml")],
    ids=["large", "not text"],
)
def test_large_and_other_entries_come_by_link(place, docs, content, kind):
    docs.write("dir/page", content, contentType=kind)
    link = docs.call("get", path="dir/page")["content"]["$ref"]
    reply = place.fetch(link)
    assert (reply.text, reply.headers["Content-Type"]) == (content, kind)
    assert reply.headers["Content-Disposition"] == 'attachment; filename="page"'
    assert place.fetch(link, headers={"Range": "bytes=1-3"}).text == content[1:4]
    assert error_of(place.fetch(link[:-3])) == (404, "not_found")
    assert link.rpartition("/")[2] not in place.daemon.log


@pytest.mark.parametrize("change", ["write", "delete", "unmount"])
def test_a_link_dies_with_what_it_was_made_for(place, docs, change):
    docs.write("a", contentType="image/png")
    link = docs.call("get", path="a")["content"]["$ref"]
    assert place.fetch(link).status == 200
    {
        "write": lambda: docs.write("a", "later", contentType="image/png"),
        "delete": lambda: docs.call("delete", path="a"),
        "unmount": lambda: place.admin.unmount(docs.path),
    }[change]()
    assert error_of(place.fetch(link)) == (404, "not_found")


@once
@pytest.mark.parametrize(
    "path", ["", ".", "/a", "a/../b", "a\\b", "a\nb", "%2e%2E/a", "%2Fa", "a%00", "x" * 1025]
)
def test_a_bad_path_is_refused(docs, path):
    assert docs.error("write", path=path, entry={"content": 1}) == (400, "invalid_argument")


@once
def test_other_bad_arguments_are_refused(docs):
    for entry in (
        {},
        {"content": "x"},
        {"content": 1, "extra": 1},
        {"content": 1, "contentType": "a\r\nb: c"},
    ):
        assert docs.error("write", path="a", entry=entry) == (400, "invalid_argument")
    assert docs.error("search", query="a", opts={"mode": "semantic"}) == (400, "invalid_argument")
    assert docs.error("list", opts={"cursor": "a"}) == (400, "invalid_argument")
    assert docs.error("create_upload", path="a") == (400, "invalid_argument")


@once
def test_read_only_mounts_and_keys(place, docs):
    frozen = Docs(place.admin, place.mount("context", readOnly=True))
    assert [cmd["name"] for cmd in place.admin.help(frozen.path)["cmds"]] == ["list", "get", "search"]
    assert ok(place.admin.get(f"{frozen.path}/~describe"))["capabilities"] == ["search"]
    assert ok(place.admin.get(f"{docs.path}/~describe"))["capabilities"] == ["search", "delete"]
    reader = Docs(place.admin.mint(allow("**")), docs.path)
    for node in (frozen, reader):
        assert node.call("list") == {"items": []}
        assert node.error("write", path="a", entry={"content": 1}) == (403, "permission_denied")
        assert node.error("delete", path="a") == (403, "permission_denied")


@once
def test_a_node_with_a_ttl_goes(place):
    path = place.mount("context", ttl=1)
    eventually(lambda: place.admin.post(f"{path}/list").status == 404)


@once
def test_one_node_cannot_reach_the_files_of_another(place, docs):
    inner = Docs(place.admin, f"{docs.path}/private")
    place.admin.mount(inner.path, "context", provider="storage")
    inner.write("secret")
    assert docs.paths("list") == docs.paths("search", query="secret") == []
    alias = {"provider": "storage", "providerConfig": {"prefix": f"ctx/{inner.path}"}}
    tenant = place.admin.mint(allow("tenant/**", "read", "write", "register", "admin"))
    assert error_of(tenant.register("tenant/view", "context", **alias)) == (403, "permission_denied")
    place.admin.mount(view := unique("view"), "context", **alias)
    assert Docs(place.admin, view).paths("list") == ["secret"]


@on_platform
def test_a_mount_records_its_back_end_and_survives_a_kill(place, docs):
    written = docs.write("a")
    place.daemon.restart(signal.SIGKILL)
    config = place.admin.call("system/registry/get", path=docs.path)["config"]
    assert config == {"kind": "context", "provider": "storage", "providerConfig": {"backendId": place.name}}
    assert docs.call("get", path="a") == written | {"content": "text"}


@pytest.mark.parametrize("name", [LOCAL, S3])
def test_replaced_refused_and_deleted_entries_leave_no_bytes(request, name):
    place = Place(request, name)
    with place.daemon:
        docs = Docs(place.admin, place.mount("context"))
        for path in ("a", "a", "b"):
            docs.write(path)
        assert docs.error("write", path="a", entry={"content": 1, "ifVersion": "old"}) == (409, "conflict")
        docs.call("delete", path="b")
        eventually(lambda: place.blob_count() == 1)
        assert docs.call("get", path="a")["content"] == "text"


@on_bucket
def test_a_bucket_is_shared_with_other_programs(place, docs):
    folder = f"{BUCKET}/{docs.path}"
    place.s3.request(
        "PUT", f"{folder}/theirs", b"hi", {"Content-Type": "text/plain", "x-amz-meta-by": "them"}
    )
    place.s3.request("PUT", f"{folder}/latin", b"caf\xe9", {"Content-Type": "text/plain"})
    theirs = docs.call("get", path="theirs")
    assert (theirs["content"], theirs["metadata"]) == ("hi", {"by": "them"})
    assert place.fetch(docs.call("get", path="latin")["content"]["$ref"]).body == b"caf\xe9"
    docs.call("update", path="theirs", patch={"content": "ours", "ifVersion": theirs["version"]})
    ours = place.s3.request("GET", f"{folder}/theirs")
    assert (ours.body, ours.headers["x-amz-meta-by"]) == (b"ours", "them")
    assert docs.error("write", path="a", entry={"content": 1, "metadata": {"k": "v" * 3000}})[0] == 400


@on_bucket
def test_new_metadata_keeps_the_properties_that_another_program_set(place, docs):
    key = f"{BUCKET}/{docs.path}/cached"
    properties = {
        "Cache-Control": "max-age=60",
        "Content-Disposition": "attachment",
        "Content-Language": "de",
    }
    place.s3.request("PUT", key, b"hi", properties)
    assert docs.call("update", path="cached", patch={"metadata": {"k": "v"}})["metadata"] == {"k": "v"}
    headers = place.s3.request("HEAD", key).headers
    assert {name: headers[name] for name in properties} == properties


@on_bucket
def test_wrong_credentials_and_a_missing_bucket_are_named_at_mount(place):
    config = place.config("any")
    place.admin.set_secret("wrong", CREDENTIALS.replace(SECRET, "wrong"))
    refused = place.admin.register("refused", "context", **config | {"authRef": "wrong"})
    assert (refused.status, "SignatureDoesNotMatch" in refused.text, KEY_ID in refused.text) == (
        400,
        True,
        False,
    )
    config["providerConfig"]["bucket"] = "absent"
    assert "NoSuchBucket" in place.admin.register("refused", "context", **config).text


@once
def test_an_s3_mount_needs_admin_credentials_and_an_endpoint_that_works(place):
    def register(client, endpoint, **config):
        where = {"endpoint": endpoint, "bucket": "b"}
        return client.register("mine/s3", "context", provider="s3", providerConfig=where, **config)

    place.admin.set_secret("bucket", CREDENTIALS)
    place.admin.set_secret("plain", "not json")
    registrar = place.admin.mint(allow("mine/**", "read", "register"), allow("system/secret", "admin"))
    with Upstream() as server:
        assert error_of(register(registrar, server.url, authRef="bucket")) == (403, "permission_denied")
        assert "authRef" in register(place.admin, server.url).json["message"]
        assert "is not set" in register(place.admin, server.url, authRef="absent").json["message"]
        assert "accessKeyId" in register(place.admin, server.url, authRef="plain").json["message"]
        assert server.seen == []
        assert "not as S3 does" in register(place.admin, server.url, authRef="bucket").json["message"]
    closed = register(place.admin, f"http://127.0.0.1:{free_port()}", authRef="bucket")
    assert error_of(closed) == (503, "unavailable")
    assert "127.0.0.1" not in closed.text


@once
def test_a_write_that_s3_never_answers_is_reported_as_unknown(place):
    place.admin.set_secret("bucket", CREDENTIALS)
    with Upstream({"/b": lambda _: (200, {}, b"<ListBucketResult/>"), "/b/a": lambda _: DROP}) as server:
        where = {"endpoint": server.url, "bucket": "b"}
        place.admin.mount("flaky", "context", provider="s3", providerConfig=where, authRef="bucket")
        reply = place.admin.post("flaky/write", {"path": "a", "entry": {"content": 1}})
    assert (reply.status, reply.json["retryable"]) == (503, False)
    assert "outcome is unknown" in reply.json["message"]


@given(
    st.lists(st.sampled_from(["a", "/", ".", "..", "%2e", "%2f", "%5c", "\\", "\0", "文"]), max_size=6).map(
        "".join
    )
)
def test_no_entry_path_leaves_its_node_even_if_a_server_decodes_it(text):
    try:
        path = entry_path(text)
    except ValueError:
        assert not re.fullmatch(r"[a文]+(/[a文]+)*", text)
    else:
        assert entry_path(path) == path
        for form in (path, unquote(path)):
            assert ".." not in form.split("/")
            assert not re.search(r"^/|[\\\0]", form)
