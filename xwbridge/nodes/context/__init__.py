"""The `context` node: files with versions and metadata, on our storage, in a bucket, or in a plugin."""
