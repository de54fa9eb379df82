"""What tests/programs/packages.sh installed, run away from the checkout."""

import zipfile

import pytest

from tests.support import PROGRAMS, ROOT, scripted_agent
from tests.support.app import STREAMING, App
from tests.support.daemon import ADMIN_KEY

pytestmark = pytest.mark.programs

PACKAGES = PROGRAMS / "packages"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_daemon_serves_agents_tools_and_the_dashboard(
    start_daemon, tmp_path, monkeypatch, source
):
    monkeypatch.setattr("tests.support.daemon.TWISTD", PACKAGES / source / "bin/twistd")
    daemon = start_daemon(providers={"a": scripted_agent.settings(tmp_path / "a")})
    for transport in STREAMING:
        assert App(daemon, transport).thread("a").send("SAY installed").text == "installed"
    assert daemon.http("GET", "/~tree", key=ADMIN_KEY).status == 200
    assert daemon.http("GET", "/ui/pages/sessions/turn.js", key=None).status == 200


def test_the_wheel_holds_the_whole_package_and_one_file_of_twisteds():
    (wheel,) = (PACKAGES / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "xwbridge").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert held == {"twisted/plugins/xwbridge_plugin.py", *(str(path.relative_to(ROOT)) for path in files)}
