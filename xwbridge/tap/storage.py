"""Where files go: the data directory, the buckets, and the store on top of them."""

from xwbridge.storage.backends import LOCAL, S3
from xwbridge.storage.blobs_local import LocalBlobs
from xwbridge.storage.reserve import DiskWatch
from xwbridge.storage.s3.bucket import configured_bucket
from xwbridge.storage.s3.client import S3Client
from xwbridge.storage.workers import Workers
from xwbridge.system.storage.catalogue import Buckets
from xwbridge.system.store.capabilities import Capabilities
from xwbridge.system.store.handler import Store
from xwbridge.tap.core import Core
from xwbridge.wire.http import HttpClient
from xwbridge.wire.periodic import Periodic

FILE_THREADS = 8


class Storage:
    def __init__(self, core: Core) -> None:
        reactor, database, vault, tunables = core.reactor, core.database, core.vault, core.live.current
        self.files = Workers(reactor, "files", FILE_THREADS)
        self.blobs = LocalBlobs(self.files, core.data_dir / "blobs")
        self.http = HttpClient(reactor)  # For what only an admin can name: buckets and plugins.
        self.s3 = S3Client(reactor, self.files, self.http)
        provided = {S3: configured_bucket(self.s3, bucket)} if (bucket := core.settings.storage.s3) else {}
        self.buckets = Buckets(reactor, database, vault, self.s3, {LOCAL: self.blobs, **provided})
        self.backends = self.buckets.backends
        core.cluster.has_local_files = self.backends.active == LOCAL
        self.store = Store(reactor, database, self.backends, vault, tunables, core.clients_url)
        self.capabilities = Capabilities(
            reactor, database, vault, core.replicas, self.store.uploads, tunables
        )
        cleaning = Periodic(reactor, self.store.uploads.clean_up, at_once=True)
        core.live.watch(lambda now: cleaning.every(now.store_cleanup_interval_sec))
        core.run(DiskWatch(reactor, self.files, database, core.data_dir), self.backends, cleaning)
