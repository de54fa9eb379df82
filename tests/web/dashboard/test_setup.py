"""The dashboard of a daemon that cannot serve yet."""

import json

import pytest

from tests.support.daemon import Daemon
from tests.support.htbp import Client
from tests.support.operating import NewDaemon, pair, wait_until_serving
from tests.support.s3 import BUCKET, KEY_ID, SECRET

pytestmark = pytest.mark.programs

RESTART = "503|net::ERR_"


def test_the_wizard_sets_up_the_embedded_default(open_tab, tmp_path):
    with NewDaemon(tmp_path) as daemon:
        tab = open_tab(daemon, failures=f"403|{RESTART}").visit()
        tab.fill({"Pairing token": "wrong"}).press("Continue").shows("This token is wrong")
        tab.fill({"Pairing token": pair(daemon)}).press("Continue").shows("Where to keep data")
        tab.press("Continue").shows("Where to keep files").press("Continue").shows("SQLite")
        tab.fill({"Public address": "https://bridge.example.com"}).press("Set up").shows("not shown again")
        admin = Client(daemon, tab.main.locator("code").inner_text())
        tab.press("Open the dashboard").shows("Overview", "No agent is set up", "Nothing is mounted")
        assert admin.call("system/config/get")["effective"]["canonicalOrigin"] == "https://bridge.example.com"


def test_the_wizard_tests_services_and_lets_a_mistake_be_mended(open_tab, tmp_path, postgres, seaweedfs):
    url = postgres.new_database()
    bucket = {
        "Endpoint": seaweedfs.endpoint,
        "Bucket": BUCKET,
        "Access key id": KEY_ID,
        "Secret access key": SECRET,
    }
    with NewDaemon(tmp_path) as daemon:
        tab = open_tab(daemon, failures=f"400|{RESTART}").visit().fill({"Pairing token": pair(daemon)})
        tab.press("Continue").fill({"Database": "A PostgreSQL server", "PostgreSQL URL": f"{url}_absent"})
        tab.press("Continue").fill({"Files": "An S3 bucket", **bucket}).press("Continue").press("Set up")
        tab.shows("databaseUrl").press("Back").press("Back").fill({"PostgreSQL URL": url})
        tab.press("Continue").press("Continue").press("Set up").press("Open the dashboard")
        tab.follow("Settings").follow("Storage").shows(BUCKET)
        tab.follow("Maintenance").shows(url.rpartition("/")[2])


def test_a_key_backup_recovers_an_instance(open_tab, start_daemon, tmp_path):
    daemon = start_daemon()
    Client(daemon).set_secret("kept", "value")
    (backup := tmp_path / "keys.json").write_text(json.dumps(Client(daemon).call("system/keys/backup")))
    (daemon.data_dir / "root-key").unlink()

    tab = open_tab(daemon.restart(), failures=RESTART).visit().fill({"Pairing token": pair(daemon)})
    tab.press("Continue").field("Key backup").set_input_files(backup)
    tab.press("Recover").shows("Sign in").sign_in(address="secrets").shows("kept")


def test_it_comes_back_by_itself_when_the_database_does(open_tab, tmp_path, postgres):
    url = postgres.new_database()
    admit = f"ALTER DATABASE {url.rpartition('/')[2]} ALLOW_CONNECTIONS"
    postgres.execute(f"{admit} false")
    with Daemon(tmp_path, {"DATABASE_URL": url}, database={"url_env": "DATABASE_URL"}) as daemon:
        tab = open_tab(daemon, failures=RESTART).visit().shows("cannot use its database")
        postgres.execute(f"{admit} true")
        tab.shows("The first key is in")


def test_the_database_is_moved_from_the_settings(open_tab, start_daemon, postgres):
    url, daemon = postgres.new_database(), start_daemon()
    tab = open_tab(daemon, failures=RESTART).sign_in(address="settings/maintenance").shows("xwbridge.db")
    tab.press("Move the database").fill(databaseUrl=url).press("Confirm").shows("Result").press("Done")
    wait_until_serving(daemon)
    tab.page.reload()
    tab.shows(url.rpartition("/")[2], "complete")
