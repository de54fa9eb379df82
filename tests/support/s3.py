"""A real S3 server: SeaweedFS, on loopback only."""

import http.client
import json
import subprocess
from urllib.parse import quote, urlencode

from tests.support import PROGRAMS, eventually, free_port
from tests.support.daemon import Reply
from xwbridge.storage.s3.signing import sign

KEY_ID, SECRET = "test-key-id", "test-secret-access-key"
BUCKET = "tests"
CREDENTIALS = json.dumps({"accessKeyId": KEY_ID, "secretAccessKey": SECRET})
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class SeaweedFS:
    def __init__(self, directory):
        self.directory = directory

    def __enter__(self):
        ports = {name: free_port() for name in _PORTS}
        self.port = ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "200ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 500,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [PROGRAMS / "seaweedfs/bin/weed", "server", *(f"-{k}={v}" for k, v in options.items())]
        with (self.directory / "log").open("wb") as log:
            home = {"HOME": str(self.directory)}
            self.process = subprocess.Popen(command, cwd=self.directory, env=home, stdout=log, stderr=log)
        try:
            eventually(self._stores, 90)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def _stores(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            self.request("PUT", BUCKET)
            return self.request("PUT", f"{BUCKET}/probe", b"probe").status == 200
        except OSError:
            return False

    def request(self, method, path, body=b"", headers=None, query=None):
        """What another program might do to the bucket."""
        target = f"/{quote(path)}?{urlencode(query or {})}".removesuffix("?")
        signed = sign(method, self.endpoint + target, headers or {}, "us-east-1", KEY_ID, SECRET)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, target, body, {**signed, "Connection": "close"})
        with connection.getresponse() as response:
            return Reply(response.status, response.headers, response.read())

    def count(self, prefix):
        """SeaweedFS also lists a folder for a while after it is emptied."""
        listing = self.request("GET", BUCKET, query={"list-type": 2, "prefix": prefix}).text
        assert "<ListBucketResult" in listing, listing
        return listing.count("</Key>") - listing.count("/</Key>")
