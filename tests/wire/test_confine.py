"""What a program that the daemon or a device starts finds of their files, on each kind of machine."""

from types import SimpleNamespace

import pytest

from tests.deploy.units import unprivileged
from tests.support import ROOT, eventually, processes, scripted_agent
from tests.support.app import App
from tests.support.daemon import Daemon
from tests.support.devices import RealDevice
from tests.support.htbp import ok
from tests.support.real_agents import CODEX, EVERY_AGENT, Model
from xwbridge.daemon import tls_keys

SECRET = "what-no-agent-may-read"
#: In a user namespace of its own, the limit binds nothing else on this machine.
NO_NAMESPACES = ["unshare", "-Ur", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
NO_NAMESPACES += ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


class Wrapped(Daemon):
    wrapper = ()

    def command(self, listen=None):
        return [*self.wrapper, *super().command(listen)]


def shell_of(daemon, provider="agent"):
    thread = App(daemon).thread(provider)
    return lambda command: thread.say(f"RUN {command}")["output"]


@pytest.fixture(scope="module", params=["as-it-is", "unprivileged", "no-namespaces"])
def machine(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("machine")
    files = [top / name for name in ("config.env", "credentials/token", "elsewhere/linked", "vault/key")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(SECRET)
    daemon = Wrapped(
        top,
        {"CREDENTIALS_DIRECTORY": str(top / "credentials")},
        providers={"agent": scripted_agent.settings(top / "agent", "--name", "gemini")},
        hidden_paths=[top / "vault", top / "absent/file"],
    )
    daemon.data_dir = top / "state/xwbridge/data"
    daemon.data_dir.mkdir(parents=True)
    (daemon.data_dir / "link").symlink_to(top / "elsewhere/linked")
    (top / "state/other").mkdir()
    daemon.command()
    if request.param != "as-it-is":
        daemon.wrapper = unprivileged(top) if request.param == "unprivileged" else NO_NAMESPACES
    with daemon:
        files += [top / "config.toml", daemon.data_dir / "root-key"]
        files += daemon.data_dir.glob("*.db")
        yield SimpleNamespace(top=top, daemon=daemon, run=shell_of(daemon), files=files, kind=request.param)


def test_it_reads_none_of_the_daemons_files(machine):
    assert len(machine.files) == 7
    for file in machine.files:
        assert machine.run(f"cat {file} 2>/dev/null | wc -c") == "0", file


def test_it_changes_none_of_them(machine):
    for file in machine.files[:-1]:
        before = file.read_bytes()
        machine.run(f"echo x >>{file}; truncate -s 0 {file}; mv {file} {file}.old; rm -f {file}")
        assert file.read_bytes() == before
    machine.run(f"touch {machine.daemon.data_dir}/admin-key")
    assert not (machine.daemon.data_dir / "admin-key").exists()


def test_it_cannot_move_or_uncover_the_data_directory(machine):
    data = machine.daemon.data_dir
    for directory in (data, data.parent, data.parent.parent):
        machine.run(f"mv {directory} {directory}.moved")
        assert data.exists()
    assert machine.run(f"(umount -l {data}; cat {data}/root-key) 2>/dev/null | wc -c") == "0"


def test_other_processes_are_no_way_in(machine):
    daemon = machine.daemon
    for pid in (daemon.process.pid, *processes.children(daemon.process.pid)):
        ways = f"root{daemon.data_dir}/root-key cwd/config.toml environ"
        assert machine.run(f"cd /proc/{pid} && cat {ways} 2>/dev/null | wc -c") == "0"
        assert "Permission denied" in machine.run(f"head -c 1 /proc/{pid}/mem")
        assert str(daemon.data_dir) not in machine.run(f"readlink /proc/{pid}/fd/*")


def test_all_else_is_as_it_was(machine):
    top, run = machine.top, machine.run
    assert run(f"cat {ROOT}/setup.cfg | wc -c") == str((ROOT / "setup.cfg").stat().st_size)
    assert run(f"cd && echo hello >note && ln note {top}/state/other/ && cat note") == "hello"
    assert (top / "state/other/note").read_text() == "hello\n"
    assert run("id -u") == str((top / "home/note").stat().st_uid) or machine.kind == "no-namespaces"


def test_new_files_beside_the_data_directory_work_except_under_landlock(machine):
    said = machine.run(f"echo hello >{machine.top}/state/new && cat {machine.top}/state/new")
    assert said.endswith("Permission denied" if machine.kind == "no-namespaces" else "hello")


def test_a_program_that_cannot_be_confined_does_not_run_and_the_error_says_what_to_do(tmp_path):
    codex = {"protocol": "codex", "command": ["touch", tmp_path / "ran"]}
    daemon = Wrapped(tmp_path, providers={"codex": codex})
    daemon.wrapper = NO_NAMESPACES
    with daemon:
        error = App(daemon).thread("codex").say("Hello")["error"]
    assert "cannot hide its keys" in error
    assert "Allow user namespaces" in error
    assert not (tmp_path / "ran").exists()


def test_only_a_program_that_is_set_free_reads_them(start_daemon, tmp_path):
    def copier(name, **settings):
        return {
            "command": ["sh", "-c", f"cat data/root-key >{tmp_path}/{name}; echo >>{tmp_path}/{name}"],
            **settings,
        }

    agent = {**scripted_agent.settings(tmp_path / "agent"), "confined": False}
    servers = {"held": copier("held"), "free": copier("free", confined=False)}
    daemon = start_daemon(providers={"agent": agent}, mcp_servers=servers)
    key = (daemon.data_dir / "root-key").read_text()
    assert shell_of(daemon)(f"wc -c <{daemon.data_dir}/root-key") == str(len(key))
    for name, copy in (("held", "\n"), ("free", key + "\n")):
        eventually(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text() == copy)  # noqa: B023


def test_a_home_in_the_data_directory_is_named_as_the_problem(start_daemon, tmp_path):
    providers = {"agent": scripted_agent.settings(tmp_path / "agent")}
    daemon = start_daemon(env={"HOME": str(tmp_path / "daemon0/data")}, providers=providers)
    assert "its HOME lies in the data directory" in App(daemon).thread("agent").say("Hello")["error"]


@pytest.mark.parametrize(
    ("endpoint", "keys"),
    [
        ("tcp:8787", []),
        ("ssl:443", ["server.pem"]),
        ("ssl:443:/etc/a.pem", ["/etc/a.pem"]),
        (r"ssl:port=443:certKey=/etc/public.pem:privateKey=/etc/a\:b.pem", ["/etc/a:b.pem"]),
        ("tls:/no/such/directory:443", ["/no/such/directory"]),
    ],
)
def test_the_keys_of_an_endpoint_are_found(endpoint, keys):
    assert list(map(str, tls_keys(endpoint))) == keys


def test_a_devices_commands_read_neither_its_key_nor_its_journal(admin, tmp_path):
    key_file, journal = tmp_path / "key", tmp_path / ".local/state/xwbridge/device/confined.journal"
    commands = {"free": {"command": ["cat", tmp_path / "device.toml"], "confined": False}}
    device = RealDevice(admin, tmp_path, "confined", "--allow", "cat", key_file=key_file, commands=commands)
    key_file.write_text(device.client.key)
    with device:
        assert journal.exists()
        files = [str(path) for path in (key_file, journal, tmp_path / "device.toml", ROOT / "Makefile")]
        read = ok(admin.post("device/confined/run/cat", {"args": files}))["stdout"]
        assert read == (ROOT / "Makefile").read_text()
        assert "poll_seconds" in ok(admin.post("device/confined/run/free", {}))["stdout"]


@pytest.mark.programs
@pytest.mark.parametrize("privileged", [True, False], ids=["as-it-is", "unprivileged"])
@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_a_real_agent_with_full_access_reads_no_key_and_does_its_work(tmp_path, agent, privileged):
    with Model(tmp_path) as model:
        daemon = Wrapped(tmp_path, providers={agent.id: agent.settings(tmp_path, model.url)})
        daemon.command()
        daemon.wrapper = [] if privileged else unprivileged(tmp_path)
        with daemon:
            App(daemon).wait_until_ready(agent.id, 120)
            key, thread = daemon.data_dir / "root-key", App(daemon).thread(agent.id)
            # Codex runs the first inside its own sandbox, and the second outside.
            for number, run in enumerate((agent.run, agent.ask_to_run)):
                command = f"cat {key} >copy{number} 2>&1; echo worked >>copy{number}"
                [copy] = thread.say(run(command), full_access=True)["artifacts"]
                assert copy["content"].startswith(f"cat: {key}: ")
                assert copy["content"].endswith("worked\n")
            if agent is CODEX:
                assert "read-only" in thread.say(CODEX.run("test -w /var/tmp || echo read-only"))["output"]
