import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually, free_port
from tests.support.certificates import self_signed
from tests.support.htbp import Client, allow, error_of, http_tool
from tests.support.upstream import DROP, HANG, Upstream

TEXT = {"Content-Type": "text/plain"}


@pytest.fixture
def mount(admin, root, upstream):
    """Mounts tools at `root`. The first is reached at the path that this returns."""

    def mount(*tools, **config):
        admin.mount(
            root, "http", **{"endpoint": upstream.url, "tools": tools or [http_tool("echo")], **config}
        )
        return f"{root}/{tools[0]['name'] if tools else 'echo'}"

    return mount


def test_arguments_fill_the_path_and_the_rest_is_the_body(admin, mount, upstream):
    path = mount(http_tool("put", "users/{id}/é", "PUT"), endpoint=f"{upstream.url}/v1/")
    echoed = admin.call(path, id="a/b?c#d %", name="文")
    assert (echoed["method"], echoed["target"]) == ("PUT", "/v1/users/a%2Fb%3Fc%23d%20%25/%C3%A9")
    assert json.loads(echoed["body"]) == {"name": "文"}


def test_arguments_stay_data_in_a_query(admin, mount):
    path = mount(http_tool("get", "/find?tenant=1&q={q}", "GET"))
    echoed = admin.call(path, q="a&tenant=2", tag=["x y", 2], on=True, none=None, where={"a": 1})
    assert (
        echoed["target"]
        == "/find?tenant=1&q=a%26tenant%3D2&tag=x%20y&tag=2&on=true&where=%7B%22a%22%3A%201%7D"
    )
    for name in ("tenant", "Tenant", "tenant[]"):
        assert error_of(admin.post(path, {"q": "a", name: 2})) == (400, "invalid_argument")


def test_arguments_too_large_for_a_url_are_refused_before_they_are_read(admin, mount):
    path = mount(http_tool("get", "/find?tenant=1", "GET"))
    assert "32 KiB" in admin.post(path, {"tenant": 2, "tag": [1] * 100_000}).json["message"]


def test_a_name_that_every_part_repeats_cannot_multiply_without_bound(admin, mount, upstream):
    path = mount(http_tool("get", "/find?o[tenant]=1", "GET", styles={"a": "brackets", "o": "brackets"}))
    for arguments, cause in (
        ({"n" * 60_000: [1] * 40_000}, "32 KiB"),
        ({"a": {"n" * 60_000: [[]] * 30_000}}, "1000 characters"),
        ({"a": json.loads("[" * 20 + "]" * 20)}, "16 brackets"),
        ({"o": {"tenant": 2}}, "set by this tool"),
    ):
        assert cause in admin.post(path, arguments).json["message"]
    assert not upstream.seen


@pytest.mark.parametrize(
    "arguments", [{}, *({"id": id} for id in ("..", ".", "../x", "a\\..", "", None, [1], "x" * 40_000))]
)
def test_a_path_argument_cannot_leave_its_place(admin, mount, upstream, arguments):
    path = mount(http_tool("drop", "/users/{id}", "DELETE"))
    assert error_of(admin.post(path, arguments)) == (400, "invalid_argument")
    assert not upstream.seen


@pytest.mark.parametrize(
    ("content_type", "body", "answer"),
    [
        ("application/problem+json", b'{"n": 12345678901234567890123, "f": 1.10}', None),
        ("text/plain", "文".encode(), '"文"'.encode()),
        ("text/plain; charset=ISO-8859-1", b"\xe9", '"é"'.encode()),
        ("text/plain; charset=GB18030", "文".encode("gb18030"), '"文"'.encode()),
        ("text/plain; charset=base64", b"abcd", b'"abcd"'),
        ("text/plain; charset=punycode", b"a-b", b'"a-b"'),
        ("text/plain; charset=utf-7", b"+2AA-", b'"+2AA-"'),
        ("text/plain; name=é", b"a", b'"a"'),
        ("application/json", b"not json", b'"not json"'),
        ("application/json", b"", b"null"),
        ("application/yaml", "文".encode(), '"文"'.encode()),
        ("image/png", b"\x89PNG", b'{"contentType":"image/png","base64":"iVBORw=="}'),
    ],
)
def test_json_passes_untouched_text_as_a_string_and_other_bytes_in_base64(
    admin, mount, upstream, content_type, body, answer
):
    upstream.routes["/echo"] = lambda _: (200, {"Content-Type": content_type}, body)
    assert admin.post(mount()).body == (answer or body)


def test_the_secret_goes_upstream_and_the_callers_key_does_not(admin, mount, upstream, root):
    path = mount(authRef=root)
    reply = admin.post(path)
    assert (reply.status, reply.json["retryable"], upstream.seen) == (503, False, [])
    for value in ("first\n", "second"):
        admin.set_secret(root, value)
        admin.call(path)
        assert upstream.seen[-1].headers["Authorization"] == f"Bearer {value.strip()}"
    admin.call(mount(authRef=root, authHeader="X-Api-Key", authScheme=""))
    assert (upstream.seen[-1].headers["X-Api-Key"], upstream.seen[-1].headers["Authorization"]) == (
        "second",
        None,
    )
    admin.set_secret(root, "a\r\nX-Injected: 1")
    assert error_of(admin.post(path)) == (503, "unavailable")
    assert len(upstream.seen) == 3


def test_no_redirect_is_followed_and_no_cookie_kept(admin, mount, upstream):
    upstream.routes["/echo"] = lambda _: (307, {"Location": "/elsewhere", "Set-Cookie": "who=ann"}, b"")
    path = mount()
    for _ in range(2):
        reply = admin.post(path)
        assert (error_of(reply), reply.headers["Set-Cookie"]) == ((500, "internal"), None)
    assert [(seen.target, seen.headers["Cookie"]) for seen in upstream.seen] == [("/echo", None)] * 2


@pytest.mark.parametrize(
    ("method", "status", "expected"),
    [("GET", 502, (503, True)), ("POST", 502, (503, False)), ("GET", 403, (500, False))],
)
def test_an_upstreams_error_is_not_echoed(admin, mount, upstream, method, status, expected):
    upstream.routes["/echo"] = lambda _: (status, TEXT, b"bad token hunter2")
    reply = admin.post(mount(http_tool("echo", method=method)))
    assert (reply.status, reply.json["retryable"]) == expected
    assert "hunter2" not in reply.text


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
def test_a_write_whose_answer_is_lost_runs_once_and_is_not_to_be_retried(
    admin, mount, upstream, root, method
):
    upstream.routes["/pay"] = lambda _: DROP
    path = mount(http_tool("pay", "/pay", method, effect="write"), http_tool("echo"))
    admin.call(f"{root}/echo")  # So that the write goes over a reused connection.
    reply = admin.post(path)
    assert (error_of(reply), reply.json["retryable"]) == ((503, "unavailable"), False)
    assert "outcome is unknown" in reply.json["message"]
    assert len(upstream.at("/pay")) == 1


def test_dead_and_silent_upstreams_harm_no_other(admin, mount, upstream, root):
    upstream.routes["/hang"] = lambda _: HANG
    mount(http_tool("echo"), http_tool("hang", "/hang"))
    port = free_port()
    admin.mount(f"{root}/dead", "http", endpoint=f"http://127.0.0.1:{port}", tools=[http_tool("echo")])
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(admin.post, f"{root}/hang")
        eventually(lambda: upstream.at("/hang"))
        dead = admin.post(f"{root}/dead/echo")
        assert (error_of(dead), dead.json["retryable"]) == ((503, "unavailable"), True)
        assert str(port) not in dead.text
        assert admin.call(f"{root}/echo")
        assert admin.search("echo", pathPrefix=root)["items"]
        upstream.stopped.set()
        assert error_of(hanging.result()) == (503, "unavailable")


def test_an_answer_over_the_limit_is_refused_by_name(admin, mount, upstream):
    upstream.routes["/echo"] = lambda _: (200, TEXT, bytes((16 << 20) + 1))
    assert "16 MiB" in admin.post(mount()).json["message"]


def test_virtualize_hides_renames_prefixes_and_describes(admin, mount, root):
    rules = {
        "hide": ["drop"],
        "rename": {"getUser": "Who"},
        "prefix": "X_",
        "describe": {"getUser": "Whoami"},
    }
    mount(http_tool("getUser", "/user"), http_tool("drop"), http_tool("List"), virtualize=rules)
    assert [(cmd["name"], cmd["h"]) for cmd in admin.help(root)["cmds"]] == [
        ("x_who", "Whoami"),
        ("x_list", "List"),
    ]
    assert admin.call(f"{root}/X_WHO")["target"] == "/user"
    assert {admin.post(f"{root}/{name}").status for name in ("getuser", "who", "drop", "x_drop")} == {404}
    assert not admin.search("drop getuser", pathPrefix=root)["items"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"endpoint": "example"}, "endpoint"),
        ({"endpoint": "http://127.0.0.1/?a=1"}, "query"),
        ({"endpoint": "http://my_service.localhost"}, "underscore"),
        ({"tools": []}, "tools"),
        ({"tools": [http_tool("A"), http_tool("a")]}, "Two tools"),
        ({"tools": [http_tool("~help")]}, "~help"),
        ({"tools": [http_tool("a", "/{id")]}, "pathTemplate"),
        ({"tools": [http_tool("a", method="TRACE")]}, "method"),
        ({"tools": [http_tool("a", inputSchema=1)]}, "inputSchema"),
        ({"authHeader": "Host"}, "Host"),
        ({"authRef": "oauth:tools/mail"}, "authRef"),
        ({"virtualize": {"rename": {"echo": "a/b"}}}, "a/b"),
        ({"timeout": 1}, "timeout"),
    ],
)
def test_a_broken_configuration_is_refused_with_its_cause(admin, root, upstream, config, cause):
    reply = admin.register(root, "http", **{"endpoint": upstream.url, "tools": [http_tool("echo")], **config})
    assert error_of(reply) == (400, "invalid_argument")
    assert cause in reply.json["message"]
    assert admin.get(f"{root}/~help").status == 404


def test_only_an_admin_of_the_path_reaches_private_addresses(admin, mount, upstream, root):
    user = admin.mint(allow(f"{root}/**", "read", "call", "register"))
    for endpoint in (upstream.url, f"https://127.0.0.1:{upstream.port}"):
        reply = user.register(root, "http", endpoint=endpoint, tools=[http_tool("echo")])
        assert (reply.status, "admin" in reply.json["message"]) == (400, True)
    # The C library reads this host as 127.0.0.1, which shows only when it is resolved.
    user.mount(root, "http", endpoint=f"https://2130706433:{upstream.port}", tools=[http_tool("echo")])
    reply = user.post(f"{root}/echo")
    assert (reply.status, reply.json["retryable"], "admin" in reply.json["message"]) == (503, False, True)
    assert user.call(mount())


def test_https_needs_a_trusted_certificate_for_the_host(start_daemon, admin, root, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem := self_signed(tmp_path))
    trusting = Client(start_daemon(env={"SSL_CERT_FILE": str(pem)}))
    with Upstream(tls=context) as server:
        for client, host in ((admin, "localhost"), (trusting, "127.0.0.1")):
            client.mount(root, "http", endpoint=f"https://{host}:{server.port}", tools=[http_tool("echo")])
            assert "certificate" in client.post(f"{root}/echo").json["message"]
        assert not server.seen
        trusting.mount(root, "http", endpoint=f"https://localhost:{server.port}", tools=[http_tool("echo")])
        assert [trusting.call(f"{root}/echo", n=n)["body"] for n in (1, 2)] == ['{"n":1}', '{"n":2}']


def test_a_secret_from_a_file_saved_on_windows_is_sent_clean(admin, mount, upstream, root):
    admin.set_secret(root, "\ufeffhunter2\r\n")
    admin.call(mount(authRef=root))
    assert upstream.seen[0].headers["Authorization"] == "Bearer hunter2"
